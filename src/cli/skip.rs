//! `ifnewer skip`.

use anyhow::{Context as _, Result, bail, ensure};
use ifnewer_connectors::{Connector, Record};
use serde_json::json;

use super::About;
use super::confirm::confirm;
use crate::App;
use crate::job::Job;
use crate::kafka::{Ranges, Survey};
use crate::pipeline::{Incoming as _, Partition, Pass};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    about: About,
    /// The record's topic, if the projection has several
    #[arg(long)]
    topic: Option<String>,
    #[arg(long)]
    partition: i32,
    #[arg(long)]
    offset: u64,
    /// Do not ask before skipping
    #[arg(long)]
    yes: bool,
}

pub(super) fn execute(
    app: &App,
    Arguments { about, topic, partition: number, offset, yes }: &Arguments,
) -> Result<bool> {
    let target = about.target(app)?;
    let (job, kafka) = (&target.job, app.kafka()?);
    let survey = Survey::take(kafka, job, target.entity.as_deref())?;
    let named = survey.stretches.iter().filter(|stretch| {
        stretch.number == *number && topic.as_ref().is_none_or(|topic| *topic == stretch.topic.name)
    });
    let stretch = match named.collect::<Vec<_>>()[..] {
        [stretch] => stretch,
        [] => bail!("{} reads no such topic or partition", about.name),
        _ => bail!("{} reads several topics; give --topic", about.name),
    };
    let range = *offset..offset.saturating_add(1);
    let (partition, mut record) = (stretch.reading(&range, Pass::Whole), None);
    ensure!(
        stretch.committed.is_none_or(|committed| committed <= *offset)
            || stretch.memo.as_ref().is_some_and(|memo| memo.is_backfilling()),
        "the group has passed offset {offset} of {partition} already"
    );
    if (stretch.earliest..stretch.end).contains(offset) {
        Ranges::new(kafka, job, [(stretch, range, Pass::Whole)])?.for_each(|found| {
            record = Some(found);
            Ok(())
        })?;
    }
    let record = record.with_context(|| format!("{partition} has no record at offset {offset}"))?;

    let keys = keys_of(job, &partition, record.record(&partition))?;
    let outdated = match &keys[..] {
        [] => "a key that the record does not name clearly".into(),
        keys => keys.join(" and "),
    };
    if !yes {
        confirm(&format!("pass over {partition} offset {offset}, and leave outdated {outdated}"))?;
    }
    app.runtime.block_on(job.notes().allow_skip(&partition, *offset))?;
    let text = format!(
        "{partition} will pass over offset {offset} if it is bad; that leaves outdated {outdated}"
    );
    about.print(&json!({ "topic": stretch.topic.name, "partition": number, "offset": offset, "outdated": keys }), text).map(|()| true)
}

/// If the whole record cannot be read, its key may still be, as that of a null value.
fn keys_of(job: &Job, partition: &Partition, record: Record<'_>) -> Result<Vec<String>> {
    let (mut connector, mut keys): (Box<dyn Connector>, _) =
        ((job.projection.connector)()?, Vec::new());
    for record in [record, Record { value: None, ..record }] {
        let _ = connector.decode(&record, &mut |change| {
            for keyspace in partition.topic.keyspaces.iter().filter(|_| !change.id.is_empty()) {
                let mut key = String::new();
                keys.extend(
                    job.projection.push_key(keyspace, change.id, &mut key).ok().map(|()| key),
                );
            }
        });
        if !keys.is_empty() {
            return Ok(keys);
        }
    }
    // The version may be in the value. Then the record's key is all there is to show.
    Ok(record
        .key
        .map(|key| format!("the row with the record key {}", key.escape_ascii()))
        .into_iter()
        .collect())
}
