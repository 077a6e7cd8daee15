//! `ifnewer dead-letters`.

use anyhow::Result;
use serde_json::json;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::signals::shut_down_on_signal;
use crate::kafka::dead_letter::DeadLetter;
use crate::operations::dead_letters::{read_letters, retry_letters};
use crate::runtime::printable;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Show where each came from, and why it is bad
    List(About),
    /// Send them through the guard again, under their original positions
    Retry(About),
}

/// Returns false if a retry leaves a letter that is refused or still bad.
pub(crate) fn execute(app: &App, command: &Command) -> Result<bool> {
    match command {
        Command::List(about) => {
            shut_down_on_signal(app)?;
            let target = app.target(&about.name)?;
            let kafka = app.kafka(target.view())?;
            app.wait_for(read_letters(&kafka, &target.view().projection, async |letter| {
                let DeadLetter { record, cause, .. } = &letter;
                let data = json!({
                    "topic": record.topic,
                    "partition": record.partition,
                    "offset": record.offset,
                    "timestamp_ms": record.ts,
                    "cause": cause,
                });
                about.print(&data, printable::line(format_args!("{}: {cause}", place(&letter))))
            }))?;
            Ok(true)
        }
        Command::Retry(about) => {
            let pipeline = about.target(app)?.pipeline;
            let mut refused = 0;
            shut_down_on_signal(app)?;
            let kafka = app.kafka(pipeline.view())?;
            app.wait_for(retry_letters(&kafka, &pipeline, |letter, why| {
                refused += 1;
                tracing::warn!("{} is refused: {why}", place(letter));
            }))?;
            let summary = pipeline.tally.summary();
            let mut data = json!(summary);
            data["refused"] = refused.into();
            about
                .print(&data, format_args!("{summary}; {refused} refused"))
                .map(|()| refused == 0 && summary.bad + summary.held == 0)
        }
    }
}

fn place(DeadLetter { record, .. }: &DeadLetter) -> String {
    format!("topic {} partition {} offset {}", record.topic, record.partition, record.offset)
}
