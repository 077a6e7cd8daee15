//! `ifnewer preview`.

use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Result, bail};
use ifnewer_store::Store;
use serde::Serialize;
use serde_json::value::RawValue;

use super::About;
use crate::kafka::{Pace, Ranges, Survey};
use crate::pipeline::{Fate, Verdict};
use crate::{App, file};

#[derive(clap::Args)]
pub(super) struct Arguments {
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

/// Runs the real pipeline into memory. All is well if no record is bad.
pub(super) fn execute(app: App, Arguments { about, limit, from_file }: &Arguments) -> Result<bool> {
    let (mut app, (witness, verdicts)) = (app.with_store(Store::memory()), mpsc::channel());
    app.witness = Some(witness);
    let target = app.target(&about.name)?;
    let job = &target.job;
    if let Some(path) = from_file {
        if let Some(topic) = file::consume(path, job, *limit)? {
            bail!(
                "{} has records of {topic}, but none of this projection's topics",
                path.display()
            );
        }
    } else {
        let survey = Survey::take(app.kafka()?, job, target.entity.as_deref())?;
        let ranges = Ranges::whole(app.kafka()?, job, &survey.stretches)?;
        job.with_feed(|feed| ranges.feed(feed, &Pace { limit: *limit, ..Pace::default() }))?;
    }

    for Verdict { topic, key, value, origin, fate } in verdicts.try_iter() {
        let (action, value) = match fate {
            Fate::Written => ("put", Some(RawValue::from_string(value)?)),
            Fate::Deleted | Fate::Renewed => ("delete", None),
            Fate::Stale(_) => ("stale", None),
        };
        let line = Line {
            topic,
            partition: origin.log().partition(),
            offset: origin.offset(),
            action,
            key,
            value,
        };
        let text = format!(
            "{}:{}  {action:6}  {}  {}",
            line.partition,
            line.offset,
            line.key,
            line.value.as_deref().map_or("", RawValue::get)
        );
        about.print(&line, text.trim_end())?;
    }
    tracing::info!("nothing was written; {}", job.tally.summary());
    Ok(job.tally.summary().bad == 0)
}
