//! `ifnewer run`.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::app::App;
use crate::cli::terminal::signals::shut_down_on_signal;
use crate::consumer::Until;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Exit once everything present at the start is written
    #[arg(long)]
    until_end: bool,
    /// Read `kcat -J` lines from this file instead of Kafka, and exit at its end
    #[arg(long, value_name = "FILE")]
    from_file: Option<PathBuf>,
    /// Print the final counts as JSON
    #[arg(long)]
    json: bool,
}

pub(crate) fn execute(app: &App, arguments: &Arguments) -> Result<bool> {
    shut_down_on_signal(app)?;
    let summary = match &arguments.from_file {
        Some(file) => app.run_file(file)?,
        None => app.run(if arguments.until_end { Until::End } else { Until::Shutdown })?,
    };
    if arguments.json {
        println!("{}", serde_json::to_string(&summary)?);
    }
    if arguments.until_end || arguments.from_file.is_some() {
        ensure!(
            summary.stopped == 0,
            "{} of the partitions stopped before their end",
            summary.stopped
        );
        app.shutdown.check()?;
        ensure!(summary.held_keys == 0, "{} of the keys are held", summary.held_keys);
        ensure!(summary.incomplete == 0, "{} of the entities are incomplete", summary.incomplete);
    }
    Ok(true)
}
