//! `ifnewer dead-letters`.

use anyhow::Result;
use serde_json::json;

use super::About;
use super::signals::shut_down_on_signal;
use crate::App;
use crate::kafka::{DeadLetter, DeadLetters};
use crate::retry::retry;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show where each came from, and why it is bad
    List(About),
    /// Send them through the guard again, under their original positions
    Retry(About),
}

/// A retry is well if no letter is refused or still bad.
pub(super) fn execute(app: &App, command: &Command) -> Result<bool> {
    shut_down_on_signal(app)?;
    match command {
        Command::List(about) => {
            DeadLetters::read(app.kafka()?, &app.target(&about.name)?.job, |letter| {
                let DeadLetter { record, cause, .. } = &letter;
                let data = json!({ "topic": record.topic, "partition": record.partition, "offset": record.offset, "timestamp_ms": record.ts, "cause": cause });
                about.print(&data, format_args!("{}: {cause}", place(&letter)))
            })?;
            Ok(true)
        }
        Command::Retry(about) => {
            let (job, mut refused) = (about.target(app)?.job, 0);
            retry(app.kafka()?, &job, |letter, why| {
                refused += 1;
                tracing::warn!("{} is refused: {why}", place(letter));
            })?;
            let (summary, mut data) = (job.tally.summary(), json!(job.tally.summary()));
            data["refused"] = refused.into();
            about
                .print(&data, format_args!("{summary}; {refused} refused"))
                .map(|()| refused == 0 && summary.bad == 0)
        }
    }
}

fn place(DeadLetter { record, .. }: &DeadLetter) -> String {
    format!("topic {} partition {} offset {}", record.topic, record.partition, record.offset)
}
