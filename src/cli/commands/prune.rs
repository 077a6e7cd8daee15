//! `ifnewer prune`.

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::confirm::confirm;
use crate::cli::terminal::progress::Progress;
use crate::group::mapping_check::register_mapping;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::operations::prune::mark_rows_that_came_back;
use crate::pipeline::write::row_writer::RowWriter;
use crate::pipeline::write::sweep::Sweeper;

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
    Arguments { about, before, offline, accept_bad, yes }: &Arguments,
) -> Result<bool> {
    ensure!(
        *before <= Timestamp::now(),
        "--before {before} is in the future, and would remove rows yet to come"
    );
    let target = about.target(app)?;
    let keyspaces = target.keyspaces()?;
    let mut tombstone_ttl = target.view().projection.settings.tombstone_ttl(None);
    if !offline && let Ok(kafka) = &app.kafka(target.view()) {
        app.wait_for(register_mapping(kafka, &target.pipeline.writer, target.entity.as_deref()))?;
        // Until the consumers have written the whole snapshot, its rows would be taken for missing
        // ones.
        let topic_snapshot =
            app.wait_for(TopicSnapshot::take(kafka, target.view(), target.entity.as_deref()))?;
        let behind = app.wait_for(topic_snapshot.await_consumers())?;
        ensure!(
            behind == 0,
            "the consumers are {behind} records behind; let ifnewer run catch up, then prune again"
        );
        if topic_snapshot.partition_ranges.iter().any(|range| range.committed.is_some()) {
            let progress = Progress::new();
            let show = |pass: &str, done, total| progress.update(pass, done, total);
            let entity = target.entity.as_deref();
            let bad = app.wait_for(mark_rows_that_came_back(
                kafka,
                &target.pipeline,
                entity,
                *before,
                &show,
            ))?;
            ensure!(
                *accept_bad || bad == 0,
                "{bad} rows have come back since {before}, but their records are bad, so nothing \
                 was removed. Mend the cause and prune again, or take another snapshot and give \
                 its time, or give --accept-bad to remove these rows too"
            );
        }
        tombstone_ttl = topic_snapshot
            .topics()
            .map(|topic| topic.tombstone_ttl())
            .max()
            .unwrap_or(tombstone_ttl);
    }

    let sweep = |writer: &RowWriter| {
        let prune = |keyspace| {
            app.runtime.block_on(
                Sweeper::new(writer, keyspace, tombstone_ttl).prune(before.as_millisecond()),
            )
        };
        keyspaces.iter().map(prune).sum::<Result<u64>>()
    };
    if !yes {
        confirm(&format!(
            "remove {} rows of {} that last changed before {before}",
            sweep(&RowWriter::dry_run(target.view()))?,
            about.name
        ))?;
    }
    let removed = sweep(&target.pipeline.writer)?;
    about
        .print(&serde_json::json!({ "removed": removed }), format_args!("removed {removed} rows"))
        .map(|()| true)
}
