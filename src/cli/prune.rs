//! `ifnewer prune`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::confirm::confirm;
use crate::App;
use crate::app::Target;
use crate::kafka::{Catalog, persist};
use crate::outage::PATIENCE;
use crate::pipeline::prune;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The projection, or NAME.ENTITY where it covers many tables
    name: String,
    /// Remove the rows whose last record has an earlier Kafka timestamp (RFC 3339, or epoch ms)
    #[arg(long, value_name = "TIME", value_parser = super::parse_time)]
    before: Timestamp,
    /// Do not ask Kafka whether the consumers have caught up, as after --from-file
    #[arg(long)]
    offline: bool,
    /// Do not ask before removing
    #[arg(long)]
    yes: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(app: &App, arguments: &Arguments) -> Result<ExitCode> {
    let (target, before) = (app.target(&arguments.name)?, arguments.before);
    ensure!(
        before <= Timestamp::now(),
        "--before {before} is in the future, and would remove rows yet to come"
    );
    app.reach_redis(Some(PATIENCE))?;
    let kept = if arguments.offline || app.kafka().is_err() {
        None
    } else {
        check_caught_up(app, &target)?
    };

    let sweep = |tombstone_ttl| {
        target.keyspaces.iter().try_fold(0, |removed, keyspace| {
            let more = app.runtime.block_on(prune(
                &app.store,
                keyspace,
                before.as_millisecond(),
                tombstone_ttl,
            ))?;
            anyhow::Ok(removed + more)
        })
    };
    if !arguments.yes {
        confirm(&format!(
            "remove {} rows of {} that last changed before {before}",
            sweep(None)?,
            arguments.name
        ))?;
    }
    let removed = sweep(Some(target.projection.tombstone_ttl(kept)))?;
    if arguments.json {
        println!("{}", serde_json::json!({ "removed": removed }));
    } else {
        println!("removed {removed} rows");
    }
    Ok(ExitCode::SUCCESS)
}

/// Until the consumers have written the whole snapshot, its rows would be taken for missing ones.
/// Gives the longest that the entity's topics keep a record.
fn check_caught_up(app: &App, target: &Target) -> Result<Option<Duration>> {
    let (projection, shutdown) = (&target.projection, &app.shutdown);
    let catalog = Catalog::new(app.kafka()?, &projection.name)?;
    let mut topics = persist(shutdown, Some(PATIENCE), || catalog.topics(&projection.topics))?;
    topics.retain(|topic, _| {
        projection.claim(topic).is_ok_and(|keyspaces| keyspaces == target.keyspaces)
    });
    let ends = persist(shutdown, Some(PATIENCE), || catalog.ends(&topics))?;
    let deadline = std::time::Instant::now() + PATIENCE;
    loop {
        let behind = persist(shutdown, Some(PATIENCE), || catalog.behind(&ends, &topics))?;
        if behind == 0 {
            return Ok(topics.values().map(|facts| facts.kept).max().flatten());
        }
        ensure!(
            std::time::Instant::now() < deadline,
            "the consumers are {behind} records behind; let ifnewer run catch up, then prune again"
        );
        shutdown.wait(Duration::from_millis(250));
    }
}
