//! `ifnewer prune`.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::confirm::confirm;
use crate::cli::terminal::progress::Progress;
use crate::operations::prune::{Prune, PrunePlan};
use crate::pipeline::write::row_writer::RowWriter;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// Remove the rows whose last record has an earlier Kafka timestamp (RFC 3339, or epoch ms)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    before: Timestamp,
    /// Do not ask Kafka whether the consumers have caught up, as after --from-file
    #[arg(long)]
    offline: bool,
    /// Also remove the rows whose records since that time are bad
    #[arg(long)]
    accept_bad: bool,
    /// Go on even if the last snapshot seems to have begun before that time
    #[arg(long)]
    force: bool,
    /// Do not ask before removing
    #[arg(long)]
    yes: bool,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let time = text.parse().map_or_else(|_| text.parse(), Timestamp::from_millisecond);
    time.map_err(|_| {
        "write a time with its offset, such as 2027-01-02T15:04:05Z, or milliseconds since the \
         epoch"
    })
}

pub(crate) fn execute(
    app: &App,
    Arguments { about, before, offline, accept_bad, force, yes }: &Arguments,
) -> Result<bool> {
    ensure!(
        *before <= Timestamp::now(),
        "--before {before} is in the future, and would remove rows yet to come"
    );
    let target = about.target(app)?;
    let progress = Progress::new();
    let prune = Prune {
        pipeline: &target.pipeline,
        entity: target.entity()?,
        before: *before,
        accepts_bad: *accept_bad,
        is_forced: *force,
        progress: &|pass, done, total| progress.update(pass, done, total),
    };
    let plan = match app.kafka(target.view()) {
        Ok(kafka) if !offline => app.wait_for(prune.plan(&kafka))?,
        _ => PrunePlan::Time,
    };
    progress.clear();
    if !yes {
        let rows = app.wait_for(prune.sweep(&plan, &RowWriter::dry_run(target.view())))?;
        confirm(&format!(
            "remove {rows} rows of {} that last changed before {before}",
            about.name
        ))?;
    }
    let removed = app.wait_for(prune.sweep(&plan, &target.pipeline.writer))?;
    about
        .print(&serde_json::json!({ "removed": removed }), format_args!("removed {removed} rows"))
        .map(|()| true)
}
