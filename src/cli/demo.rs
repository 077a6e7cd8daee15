//! `ifnewer demo`: the real pipeline on librdkafka's embedded broker.
//!
//! `demo.jsonl` is what Debezium sent for a PostgreSQL table. The connector was killed on the way,
//! and sent a dozen changes again.

use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::{Store, Version};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _};

use crate::pipeline::{Fate, Owned, Verdict};
use crate::{App, Config, Connectors, Summary, Until};

const TOPIC: &str = "shop.public.items";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Write to this Redis, under `ifnewer-demo:`, instead of memory
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

pub(super) fn execute(arguments: &Arguments) -> Result<bool> {
    let producer: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create()?;
    let broker = producer.client().mock_cluster().context("no embedded broker")?;
    broker.create_topic(TOPIC, 1, 1)?;
    for line in include_str!("demo.jsonl").lines() {
        let Owned { key, payload, .. } = serde_json::from_str(line)?;
        let (key, payload) = (key.as_deref(), payload.as_deref());
        producer
            .send(BaseRecord { key, payload, ..BaseRecord::to(TOPIC) })
            .map_err(|(error, _)| error)?;
    }
    producer.flush(PATIENCE)?;

    let store =
        arguments.redis.as_deref().map(Store::redis).transpose()?.unwrap_or_else(Store::memory);
    let mut out = std::io::stdout().lock();
    writeln!(
        out,
        "Debezium follows a PostgreSQL table, is killed, and sends its last changes again.\n"
    )?;
    let (first, _, verdicts) = pass(&broker.bootstrap_servers(), "live", &store)?;
    show(&mut out, &verdicts)?;

    let (second, replay, again) = pass(&broker.bootstrap_servers(), "replay", &store)?;
    writeln!(out, "\nA new consumer group replays the whole topic.\n  {replay}")?;
    let stale = again.iter().filter(|verdict| matches!(verdict.fate, Fate::Stale(_))).count();
    writeln!(
        out,
        "  {stale} of {} changes were refused: each key already holds that offset or a later one.\n",
        again.len()
    )?;

    let mut keys: Vec<_> = verdicts.iter().map(|verdict| verdict.key.as_str()).collect();
    keys.sort_unstable();
    keys.dedup();
    for (key, row) in keys.iter().zip(first.runtime.block_on(store.get_versioned(&keys))?) {
        writeln!(out, "{key}  {}", row?.as_ref().map_or("(deleted)", |row| &row.value))?;
    }
    drop(second);
    Ok(true)
}

/// The app comes back too, because the store's connection lives in its runtime.
fn pass(brokers: &str, group: &str, store: &Store) -> Result<(App, Summary, Vec<Verdict>)> {
    let config = Config::from_toml(&format!(
        r#"kafka = {{ brokers = "{brokers}", group = "{group}", properties = {{ "fetch.wait.max.ms" = 10 }} }}
        redis.url = "redis://unused"
        projections.item = {{ topics = ["{TOPIC}"], connector = "debezium", namespace = "ifnewer-demo" }}"#
    ))?;
    let mut app = App::new(&config, &Connectors::default())?.with_store(store.clone());
    let (witness, verdicts) = mpsc::channel();
    app.witness = Some(witness);
    let summary = app.run(Until::End)?;
    Ok((app, summary, verdicts.try_iter().collect()))
}

/// Runs of written rows are cut short, to keep to one screen.
fn show(out: &mut impl Write, verdicts: &[Verdict]) -> Result<()> {
    writeln!(out, "offset  id  result   change")?;
    for run in verdicts.chunk_by(|a, b| a.fate == Fate::Written && b.fate == Fate::Written) {
        let Verdict { key, value, origin, fate, .. } = &run[run.len() - 1];
        let id = key.rsplit(':').next().unwrap_or(key);
        let change = if value.is_empty() { "delete" } else { value };
        let (result, note) = match fate {
            Fate::Written if run.len() > 1 => {
                ("written", format!("and the {} before it", run.len() - 1))
            }
            Fate::Written => ("written", String::new()),
            Fate::Deleted | Fate::Renewed => ("deleted", "leaves a tombstone".into()),
            Fate::Stale(Version::Change(held)) if origin.is_repeat_before(held) => {
                ("REFUSED", format!("a repeat, older than offset {}", held.offset()))
            }
            Fate::Stale(_) => ("REFUSED", "the key holds a later record".into()),
        };
        writeln!(
            out,
            "{}",
            format!("{:>6}  {id:>2}  {result}  {change:<42}{note}", origin.offset()).trim_end()
        )?;
    }
    Ok(())
}
