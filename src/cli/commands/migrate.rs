//! `ifnewer migrate`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use humantime::format_duration;
use ifnewer_connectors::Span;
use ifnewer_store::metadata::Usage;
use serde_json::json;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::scan_rate::ScanRate;
use crate::cli::terminal::confirm::confirm;
use crate::cli::terminal::table::table;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::operations::migration::retire::Retirement;
use crate::operations::migration::status::{MigrationStatus, Phase};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// Count the reads and writes of this last stretch of time, at most an hour
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    window: Duration,
    /// Remove this key version
    #[arg(long, value_name = "VERSION")]
    retire: Option<u32>,
    /// Let its keys expire within this time, instead of removing them at once
    #[arg(long, value_name = "DURATION", requires = "retire", value_parser = duration)]
    expire: Option<Duration>,
    /// Retire it although it may still be needed
    #[arg(long, requires = "retire")]
    force: bool,
    /// Do not ask before removing
    #[arg(long, requires = "retire")]
    yes: bool,
    #[command(flatten)]
    pace: ScanRate,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    Span::try_from(text.to_owned()).map(|span| span.0)
}

pub(crate) fn execute(app: &App, arguments: &Arguments) -> Result<bool> {
    let Arguments { about, window, expire, .. } = arguments;
    ensure!(*window <= Usage::KEPT, "--window: reads are counted for an hour");
    let target = about.target(app)?;
    let view = target.view();
    let projection = &view.projection;
    let name = &about.name;
    ensure!(*name == projection.name, "migrate takes a whole projection, as key_version does");
    ensure!(
        projection.identity.template.is_none(),
        "the keys of {name} follow a template, which has no version"
    );
    let topic_snapshot = match app.kafka(view) {
        Ok(kafka) => Some(app.wait_for(TopicSnapshot::take(&kafka, view, None))?),
        Err(_) => None,
    };
    let topics = topic_snapshot.iter().flat_map(TopicSnapshot::topics).map(|topic| &topic.name);
    let entities: BTreeSet<_> = topics
        .chain(projection.topics.names())
        .map(|topic| projection.identity.entity_of(topic))
        .collect();
    let keyspaces = entities.iter().map(|entity| view.newest_keyspace(entity));
    let keyspaces = keyspaces.collect::<Result<Vec<_>>>()?;
    ensure!(!keyspaces.is_empty(), "the entities of {name} are unknown without [kafka]");
    let status = app.runtime.block_on(MigrationStatus::take(
        view,
        topic_snapshot.as_ref(),
        &keyspaces,
        *window,
    ))?;
    let Some(version) = arguments.retire else {
        return about.print(&status, describe(&status, *window)).map(|()| true);
    };

    ensure!(
        version != status.newest,
        "v{version} is still written, and is the newest in key_version; set another first"
    );
    let mut own = Vec::new();
    for keyspace in keyspaces.iter().map(|it| it.with_version(version)) {
        match app.other_writer(view, &keyspace)? {
            Some(other) => {
                tracing::warn!("{}* is left alone, as {other} writes it", keyspace.prefix())
            }
            None => own.push(keyspace),
        }
    }
    let keyspaces = own;
    ensure!(!keyspaces.is_empty(), "v{version} is still written by another projection");
    let old = status.versions.get(&version);
    let objections = match old {
        Some(_) => status.objections(version),
        None => vec![format!("nothing is known of v{version}")],
    };
    ensure!(
        arguments.force || objections.is_empty(),
        "v{version} is not retired without --force:\n- {}",
        objections.join("\n- ")
    );
    let when = expire.map_or_else(|| "now".into(), |it| format!("within {}", format_duration(it)));
    if !arguments.yes {
        let prefixes: Vec<_> = keyspaces.iter().map(|it| format!("{}*", it.prefix())).collect();
        confirm(&format!("remove {} {when}", prefixes.join(", ")))?;
    }
    let is_written = old.is_some_and(|old| old.is_written && (old.is_retiring || !old.is_retired));
    let retirement =
        Retirement { writer: &target.pipeline.writer, keyspaces, expire: *expire, is_written };
    let count = arguments.pace.walk(app, "retiring", async |walk| retirement.run(walk).await);
    let count = count.context("some keys may be left; run it again")?;
    let done = if expire.is_some() { format!("will expire {when}") } else { "were removed".into() };
    about
        .print(
            &json!({ "retired": version, "keys": count }),
            format!("v{version} is retired; {count} keys {done}"),
        )
        .map(|()| true)
}

fn describe(status: &MigrationStatus, window: Duration) -> String {
    let rows = status.versions.iter().map(|(number, it)| {
        let state = match (it.is_retired, it.is_written) {
            (true, _) if it.is_retiring => "retiring",
            (true, _) => "retired",
            (false, true) => "written",
            (false, false) => "deletes only",
        };
        let Usage { hits, fallbacks, misses, writes } = it.usage;
        let [hits, fallbacks, misses, writes] =
            [hits, fallbacks, misses, writes].map(|it| it.to_string());
        [format!("v{number}"), state.into(), hits, fallbacks, misses, writes]
    });
    let percent = |share: Option<f64>| {
        share.map_or_else(
            || "unknown".into(),
            |share| format!("{:.1}%", (1000.0 * share).floor() / 10.0),
        )
    };
    format!(
        "phase          {}\nbackfill       {} of v{}\nfallback rate  {} in the last \
         {}\n\n{}\n\nnext: {}",
        match status.phase {
            Phase::DualWrite => "dual write",
            Phase::DualRead => "dual read",
            Phase::Retiring => "retiring",
            Phase::Done => "done",
        },
        percent(status.backfill),
        status.newest,
        percent(status.fallback_rate),
        format_duration(window),
        table(["VERSION", "STATE", "HITS", "FALLBACKS", "MISSES", "LIBRARY WRITES"], rows),
        status.next
    )
}
