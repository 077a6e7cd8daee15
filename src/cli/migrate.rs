//! `ifnewer migrate`.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use humantime::format_duration;
use ifnewer_connectors::Span;
use ifnewer_store::Usage;
use serde_json::json;

use super::About;
use super::confirm::confirm;
use super::pace::Pace;
use super::table::table;
use crate::App;
use crate::kafka::Survey;
use crate::migration::{Phase, Retirement, Standing};

#[derive(clap::Args)]
pub(super) struct Arguments {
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
    pace: Pace,
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    Span::try_from(text.to_owned()).map(|span| span.0)
}

pub(super) fn execute(app: &App, arguments: &Arguments) -> Result<bool> {
    let Arguments { about, window, expire, .. } = arguments;
    ensure!(*window <= Usage::KEPT, "--window: reads are counted for an hour");
    let job = &about.target(app)?.job;
    let (projection, name) = (&job.projection, &about.name);
    ensure!(*name == projection.name, "migrate takes a whole projection, as key_version does");
    ensure!(
        projection.template.is_none(),
        "the keys of {name} follow a template, which has no version"
    );
    let survey = app.kafka().ok().map(|kafka| Survey::take(kafka, job, None)).transpose()?;
    let topics = survey.iter().flat_map(Survey::topics).map(|topic| &topic.name);
    let entities: BTreeSet<_> =
        topics.chain(projection.topics.names()).map(|topic| projection.entity_of(topic)).collect();
    let keyspaces = entities.iter().map(|entity| projection.newest_keyspace(entity));
    let keyspaces = keyspaces.collect::<Result<Vec<_>>>()?;
    ensure!(!keyspaces.is_empty(), "the entities of {name} are unknown without [kafka]");
    let standing =
        app.runtime.block_on(Standing::take(job, survey.as_ref(), &keyspaces, *window))?;
    let Some(version) = arguments.retire else {
        return about.print(&standing, describe(&standing, *window)).map(|()| true);
    };

    ensure!(
        version != standing.newest,
        "v{version} is still written, and is the newest in key_version; set another first"
    );
    let keyspaces: Vec<_> = keyspaces.iter().map(|it| it.with_version(version)).collect();
    ensure!(
        !projection.is_anothers(&keyspaces[0]),
        "v{version} is still written by another projection"
    );
    let old = standing.versions.get(&version);
    let objections = match old {
        Some(_) => standing.objections(version),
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
    let is_written = old.is_some_and(|old| old.is_written && !old.is_retired);
    let retirement = Retirement { job, keyspaces, expire: *expire, is_written };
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

fn describe(standing: &Standing, window: Duration) -> String {
    let rows = standing.versions.iter().map(|(number, it)| {
        let state = match (it.is_retired, it.is_written) {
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
        "phase          {}\nbackfill       {} of v{}\nfallback rate  {} in the last {}\n\n{}\n\nnext: {}",
        match standing.phase {
            Phase::DualWrite => "dual write",
            Phase::DualRead => "dual read",
            Phase::Done => "done",
        },
        percent(standing.backfill),
        standing.newest,
        percent(standing.fallback_rate),
        format_duration(window),
        table(["VERSION", "STATE", "HITS", "FALLBACKS", "MISSES", "LIBRARY WRITES"], rows),
        standing.next
    )
}
