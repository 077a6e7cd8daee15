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

use crate::app::App;
use crate::config::Config;
use crate::consumer::Until;
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::pipeline::resolve::key_state::ChangeOutcome;
use crate::pipeline::summary::Summary;
use crate::pipeline::tally::ChangeReport;
use crate::projection::connectors::Connectors;

const RECORDS: &str = include_str!("demo.jsonl");
const TOPIC: &str = "shop.public.items";
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Write to this Redis, under `ifnewer-demo:`, instead of memory
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
}

pub(crate) fn execute(arguments: &Arguments) -> Result<bool> {
    let producer: BaseProducer = ClientConfig::new().set("test.mock.num.brokers", "1").create()?;
    let broker = producer.client().mock_cluster().context("no embedded broker")?;
    broker.create_topic(TOPIC, 1, 1)?;
    for line in RECORDS.lines() {
        let OwnedRecord { key, payload, .. } = serde_json::from_str(line)?;
        producer
            .send(BaseRecord {
                key: key.as_deref(),
                payload: payload.as_deref(),
                ..BaseRecord::to(TOPIC)
            })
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
    let (first, _, reports) = pass(&broker.bootstrap_servers(), "live", &store)?;
    show(&mut out, &reports)?;

    let (second, replay, again) = pass(&broker.bootstrap_servers(), "replay", &store)?;
    writeln!(out, "\nA new consumer group replays the whole topic.\n  {replay}")?;
    let stale =
        again.iter().filter(|report| matches!(report.outcome, ChangeOutcome::Stale(_))).count();
    writeln!(
        out,
        "  {stale} of {} changes were refused: each key already holds that offset or a later \
         one.\n",
        again.len()
    )?;

    let mut keys: Vec<_> = reports.iter().map(|report| report.key.as_str()).collect();
    keys.sort_unstable();
    keys.dedup();
    for (key, row) in keys.iter().zip(first.runtime.block_on(store.get_versioned(&keys))?) {
        writeln!(out, "{key}  {}", row?.as_ref().map_or("(deleted)", |row| &row.value))?;
    }
    drop(second);
    Ok(true)
}

/// Consumes the topic with one group. It returns the app too, because the store's connection lives
/// in the app's runtime.
fn pass(brokers: &str, group: &str, store: &Store) -> Result<(App, Summary, Vec<ChangeReport>)> {
    let (app, reports) = app(brokers, group, store)?;
    let summary = app.run(Until::End)?;
    Ok((app, summary, reports.try_iter().collect()))
}

fn app(brokers: &str, group: &str, store: &Store) -> Result<(App, mpsc::Receiver<ChangeReport>)> {
    let config = Config::from_toml(&format!(
        r#"kafka.brokers = "{brokers}"
        kafka.group = "{group}"
        kafka.properties = {{ "fetch.wait.max.ms" = 10 }}
        redis.url = "redis://unused"
        [projections.item]
        topics = ["{TOPIC}"]
        connector = "debezium"
        namespace = "ifnewer-demo""#
    ))?;
    let mut app = App::new(&config, &Connectors::default())?.with_store(store.clone());
    let (observer, reports) = mpsc::channel();
    app.observer = Some(observer);
    Ok((app, reports))
}

/// Prints the table of changes. A run of written rows takes one line, so that the table fits on one
/// screen.
fn show(out: &mut impl Write, reports: &[ChangeReport]) -> Result<()> {
    writeln!(out, "offset  id  result   change")?;
    for run in reports
        .chunk_by(|a, b| a.outcome == ChangeOutcome::Written && b.outcome == ChangeOutcome::Written)
    {
        let ChangeReport { key, value, origin, outcome, .. } = &run[run.len() - 1];
        let id = key.rsplit(':').next().unwrap_or(key);
        let change = if value.is_empty() { "delete" } else { value };
        let (result, note) = match outcome {
            ChangeOutcome::Written if run.len() > 1 => {
                ("written", format!("and the {} before it", run.len() - 1))
            }
            ChangeOutcome::Written => ("written", String::new()),
            ChangeOutcome::Deleted | ChangeOutcome::Renewed => {
                ("deleted", "leaves a tombstone".into())
            }
            ChangeOutcome::Stale(Version::Change(held)) if origin.is_repeat_before(held) => {
                ("REFUSED", format!("a repeat, older than offset {}", held.offset()))
            }
            ChangeOutcome::Stale(_) | ChangeOutcome::Restated | ChangeOutcome::Held(_) => {
                ("REFUSED", "the key holds a later record".into())
            }
        };
        writeln!(
            out,
            "{}",
            format!("{:>6}  {id:>2}  {result}  {change:<42}{note}", origin.offset()).trim_end()
        )?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::view::partition::{Partition, Pass};
    use crate::view::topic::Topic;

    /// Writes the demo's records, and waits for the store after each offset that is a boundary. The
    /// second result is the demo's table, which is empty without an observer.
    fn run(has_observer: bool, is_boundary: impl Fn(u64) -> bool) -> Result<(Summary, String)> {
        let (mut app, reports) = app("unused", "live", &Store::memory())?;
        if !has_observer {
            app.observer = None;
        }
        let pipeline = app.pipeline(&app.projections[0]);
        let topic = Topic::new(pipeline.view(), TOPIC, TOPIC.into(), None)?;
        let partition = Partition::new(topic, 0, 0, Pass::Whole);
        app.wait_for(async {
            let mut feed = pipeline.feed()?;
            for line in RECORDS.lines() {
                let record: OwnedRecord = serde_json::from_str(line)?;
                let offset = record.offset;
                feed.push(partition.clone(), record, line.len());
                if is_boundary(offset) {
                    feed.settle().await?;
                }
            }
            feed.finish().await
        })?;
        let mut table = Vec::new();
        show(&mut table, &reports.try_iter().collect::<Vec<_>>())?;
        Ok((pipeline.tally.summary(), String::from_utf8(table)?))
    }

    #[test]
    fn the_table_and_the_summary_are_the_same_wherever_a_batch_ends() {
        let (summary, table) = run(true, |_| true).unwrap();
        assert!(summary.stale > 0 && table.contains("REFUSED"), "{table}");
        let count = RECORDS.lines().count() as u64;
        for first in 0..count {
            assert_eq!(run(true, |offset| offset == first).unwrap().1, table, "{first}");
            for second in first..count {
                let (counted, _) = run(false, |offset| [first, second].contains(&offset)).unwrap();
                assert_eq!(counted, summary, "batches end after {first} and {second}");
            }
        }
    }
}
