//! `ifnewer prune`.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::About;
use super::confirm::confirm;
use crate::App;
use crate::job::Job;
use crate::kafka::Survey;
use crate::pipeline::Sweeper;

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    about: About,
    /// Remove the rows whose last record has an earlier Kafka timestamp (RFC 3339, or epoch ms)
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    before: Timestamp,
    /// Do not ask Kafka whether the consumers have caught up, as after --from-file
    #[arg(long)]
    offline: bool,
    /// Do not ask before removing
    #[arg(long)]
    yes: bool,
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let time = text.parse().map_or_else(|_| text.parse(), Timestamp::from_millisecond);
    time.map_err(|_| "write a time with its offset, such as 2027-01-02T15:04:05Z, or milliseconds since the epoch")
}

pub(super) fn execute(
    app: &App,
    Arguments { about, before, offline, yes }: &Arguments,
) -> Result<bool> {
    ensure!(
        *before <= Timestamp::now(),
        "--before {before} is in the future, and would remove rows yet to come"
    );
    let target = about.target(app)?;
    let (keyspaces, mut tombstone_ttl) =
        (target.keyspaces()?, target.job.projection.settings.tombstone_ttl(None));
    if let (Ok(kafka), false) = (app.kafka(), offline) {
        // Until the consumers have written the whole snapshot, its rows would be taken for missing ones.
        let survey = Survey::take(kafka, &target.job, target.entity.as_deref())?;
        let behind = survey.await_consumers()?;
        ensure!(
            behind == 0,
            "the consumers are {behind} records behind; let ifnewer run catch up, then prune again"
        );
        tombstone_ttl =
            survey.topics().map(|topic| topic.tombstone_ttl()).max().unwrap_or(tombstone_ttl);
    }

    let sweep = |is_dry_run| {
        let job = Job { is_dry_run, ..target.job.clone() };
        let prune = |keyspace| {
            app.runtime.block_on(
                Sweeper::new(&job, keyspace, tombstone_ttl).prune(before.as_millisecond()),
            )
        };
        keyspaces.iter().map(prune).sum::<Result<u64>>()
    };
    if !yes {
        confirm(&format!(
            "remove {} rows of {} that last changed before {before}",
            sweep(true)?,
            about.name
        ))?;
    }
    let removed = sweep(false)?;
    about
        .print(&serde_json::json!({ "removed": removed }), format_args!("removed {removed} rows"))
        .map(|()| true)
}
