//! `ifnewer skip`.

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::json;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::confirm::confirm;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::ranges::RangeReader;
use crate::operations::came_back::{ids_of, key_of};
use crate::pipeline::decode::Incoming;
use crate::runtime::printable;
use crate::view::partition::Pass;

#[derive(clap::Args)]
pub(crate) struct Arguments {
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

pub(crate) fn execute(
    app: &App,
    Arguments { about, topic, partition: number, offset, yes }: &Arguments,
) -> Result<bool> {
    let target = about.target(app)?;
    let view = target.view();
    let kafka = &app.kafka(view)?;
    let topic_snapshot =
        app.wait_for(TopicSnapshot::take(kafka, view, target.entity.as_deref()))?;
    let named = topic_snapshot.partition_ranges.iter().filter(|partition_range| {
        partition_range.number == *number
            && topic.as_ref().is_none_or(|topic| *topic == partition_range.topic.name)
    });
    let partition_range = match named.collect::<Vec<_>>()[..] {
        [partition_range] => partition_range,
        [] => bail!("{} reads no such topic or partition", about.name),
        _ => bail!("{} reads several topics; give --topic", about.name),
    };
    let range = *offset..offset.saturating_add(1);
    let partition = partition_range.reading(&range, Pass::Whole);
    let mut record = None;
    ensure!(
        partition_range.committed.is_none_or(|committed| committed <= *offset)
            || partition_range.recovery.as_ref().is_some_and(|recovery| recovery.is_backfilling()),
        "the group has passed offset {offset} of {partition} already"
    );
    if (partition_range.earliest..partition_range.end).contains(offset) {
        let ranges = RangeReader::new(kafka, [(partition_range, range, Pass::Whole)])?;
        record = app.wait_for(ranges.cursor()?.next_record())?;
    }
    let record = record.with_context(|| format!("{partition} has no record at offset {offset}"))?;

    let mut connector = (view.projection.connector)()?;
    let ids = ids_of(&view.projection, &mut *connector, record.record(&partition));
    let mut keys = Vec::new();
    for id in ids.ok().flatten().unwrap_or_default() {
        let written = partition.topic.written();
        keys.extend(written.filter_map(|(keyspace, _)| key_of(&view.projection, keyspace, &id)));
    }
    // The version may be in the value. Then the record's key is all there is to show.
    if let Some(key) = record.key.as_ref().filter(|_| keys.is_empty()) {
        keys.push(format!("the row with the record key {}", key.escape_ascii()));
    }
    let outdated = match &keys[..] {
        [] => "a key that the record does not name clearly".into(),
        keys => printable::line(keys.join(" and ")),
    };
    if !yes {
        confirm(&format!("pass over {partition} offset {offset}, and leave outdated {outdated}"))?;
    }
    app.runtime.block_on(view.metadata().allow_skip(&partition, *offset))?;
    let text = format!(
        "{partition} will pass over offset {offset} if it is bad; that leaves outdated {outdated}"
    );
    let data = json!({
        "topic": partition_range.topic.name,
        "partition": number,
        "offset": offset,
        "outdated": keys,
    });
    about.print(&data, text).map(|()| true)
}
