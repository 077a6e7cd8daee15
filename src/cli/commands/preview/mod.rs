//! `ifnewer preview`.

mod shelf;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};

use anyhow::{Result, bail};
use ifnewer_store::Store;
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::sync::Semaphore;

use self::shelf::Shelf;
use crate::app::App;
use crate::cli::about::About;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::ranges::{Pace, RangeReader};
use crate::operations::file;
use crate::pipeline::Pipeline;
use crate::pipeline::feed::PendingChunks;
use crate::pipeline::resolve::batch::merged_keys;
use crate::pipeline::resolve::key_state::ChangeOutcome;
use crate::pipeline::tally::ChangeReport;
use crate::pipeline::write::scheduler::write_all;
use crate::runtime::printable;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// How many records to read
    #[arg(long, short = 'n', default_value_t = 10, value_name = "N")]
    limit: u64,
    /// Read `kcat -J` lines from this file instead of Kafka
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
}

#[derive(Serialize)]
struct Line {
    topic: String,
    partition: u32,
    offset: u64,
    action: &'static str,
    key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
}

/// Runs the real pipeline into memory. Returns true if no record is bad.
pub(crate) fn execute(app: App, Arguments { about, limit, from_file }: &Arguments) -> Result<bool> {
    let mut app = app.with_store(Store::memory());
    let (observer, reports) = mpsc::channel();
    app.observer = Some(observer);
    let target = app.target(&about.name)?;
    let pipeline = &target.pipeline;
    let about = About { name: about.name.clone(), json: about.json };
    let sink = |pending_chunks| write_and_print(pipeline.clone(), pending_chunks, reports, about);
    if let Some(path) = from_file {
        let other_topic = app.wait_for(async {
            file::read_into(pipeline.feed_to(sink)?, path, pipeline, *limit, &app.shutdown).await
        })?;
        if let Some(topic) = other_topic {
            bail!(
                "{} has records of {topic}, but none of this projection's topics",
                path.display()
            );
        }
    } else {
        let kafka = app.kafka(pipeline.view())?;
        let topic_snapshot =
            app.wait_for(TopicSnapshot::take(&kafka, pipeline.view(), target.entity.as_deref()))?;
        let ranges = RangeReader::whole(&kafka, &topic_snapshot.partition_ranges)?;
        ranges.trust_order();
        let pace = Pace { limit: *limit, ..Pace::default() };
        app.wait_for(async { ranges.feed(pipeline.feed_to(sink)?, &pace).await })?;
    }
    tracing::info!("nothing was written; {}", pipeline.tally.summary());
    let summary = pipeline.tally.summary();
    Ok(summary.bad + summary.held == 0)
}

/// Passes each record on to the writer and prints what became of it, so that rows do not pile up.
async fn write_and_print(
    pipeline: Pipeline,
    mut pending_chunks: PendingChunks,
    reports: mpsc::Receiver<ChangeReport>,
    about: About,
) -> Result<()> {
    let (writer, passed_on) = tokio::sync::mpsc::unbounded_channel();
    let mut shelf = Shelf::new(pipeline.writer.clone());
    let printing = async move {
        let turn = Arc::new(Semaphore::new(1));
        while let Some((chunk, _window)) = pending_chunks.recv().await {
            for key in merged_keys(&chunk) {
                shelf.bring_back(key).await?;
            }
            // The writer gives the permit back once the record is written.
            let _ = writer.send((chunk, turn.clone().acquire_owned().await?));
            drop(turn.acquire().await?);
            while let Ok(report) = reports.try_recv() {
                let key = report.key.clone();
                print(&about, report)?;
                shelf.put_away(&key).await?;
            }
        }
        Ok(())
    };
    tokio::try_join!(write_all(pipeline, passed_on), printing).map(drop)
}

fn print(
    about: &About,
    ChangeReport { topic, key, value, origin, outcome }: ChangeReport,
) -> Result<()> {
    let (action, value) = match outcome {
        ChangeOutcome::Written => ("put", Some(RawValue::from_string(value)?)),
        ChangeOutcome::Deleted | ChangeOutcome::Renewed => ("delete", None),
        ChangeOutcome::Stale(_) | ChangeOutcome::Restated => ("stale", None),
        ChangeOutcome::Held(_) => ("held", None),
    };
    let partition = origin.log().partition();
    let offset = origin.offset();
    let mut text = format!("{partition}:{offset}  {action:6}  {}", printable::line(&key));
    if let Some(value) = &value {
        text += "  ";
        text += &printable::json(value.get());
    }
    about.print(&Line { topic, partition, offset, action, key, value }, text)
}
