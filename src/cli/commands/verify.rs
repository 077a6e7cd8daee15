//! `ifnewer verify` and `ifnewer adopt`.

use std::fmt::Write as _;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::confirm::confirm;
use crate::cli::terminal::progress::Progress;
use crate::cli::terminal::signals::shut_down_on_signal;
use crate::operations::audit::adopt::adopt;
use crate::operations::audit::{Audit, AuditCounts};
use crate::pipeline::write::row_writer::RowWriter;

/// How many keys the JSON report lists. The plain one lists all.
const LISTED: usize = 10_000;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// Mend the differences
    #[arg(long)]
    repair: bool,
}

#[derive(clap::Args)]
pub(crate) struct AdoptArguments {
    #[command(flatten)]
    about: About,
    /// Go ahead although some records are bad, and pass over them
    #[arg(long)]
    accept_bad: bool,
    /// Do not ask before overwriting
    #[arg(long)]
    yes: bool,
}

/// Returns true if everything was checked, and no difference is left.
pub(crate) fn execute(app: &App, Arguments { about, repair }: &Arguments) -> Result<bool> {
    shut_down_on_signal(app)?;
    let target = about.target(app)?;
    let progress = Progress::new();
    let mut listed = Vec::new();
    let kafka = app.kafka(target.view())?;
    let mut pipeline = target.pipeline.clone();
    if !repair {
        pipeline.writer = RowWriter::dry_run(target.view());
    }
    let mut report = |difference, key: &str| {
        let line = json!({ "difference": difference, "key": key });
        if !about.json {
            progress.aside(|| {
                about.print(
                    &line,
                    format_args!(
                        "{:9}  {}",
                        line["difference"].as_str().unwrap_or_default(),
                        key.escape_debug()
                    ),
                )
            })?;
        } else if listed.len() < LISTED {
            listed.push(line);
        }
        Ok(())
    };
    let show = |phase: &str, done, total| progress.update(phase, done, total);
    let mut audit =
        Audit { kafka: &kafka, pipeline: &pipeline, progress: &show, report: &mut report };
    let (findings, problems) = app.wait_for(audit.verify(target.entity.as_deref()))?;
    drop(progress);

    let mut data = json!(findings);
    data["differences"] = listed.into();
    data["problems"] = json!(problems);
    let mut lines = vec![describe(&findings, *repair)?];
    lines.extend(problems.iter().cloned());
    about.print(&data, lines.join("\n"))?;
    Ok(findings.differences() == findings.repaired && findings.is_complete() && problems.is_empty())
}

fn describe(findings: &AuditCounts, is_repair: bool) -> Result<String> {
    let AuditCounts {
        keys,
        missing,
        outdated,
        altered,
        undeleted,
        repaired,
        unknown,
        bad_records,
        unmentioned,
        behind,
        ..
    } = findings;
    let mut text = format!(
        "{keys} keys: {missing} missing, {outdated} outdated, {altered} altered, {undeleted} \
         undeleted"
    );
    if is_repair {
        write!(text, "; {repaired} repaired")?;
    }
    for (count, what) in [
        (
            unknown,
            "keys were not checked, as the topic lacks records that their values were built on",
        ),
        (unmentioned, "stored rows were not checked, as the topic no longer mentions them"),
        (bad_records, "records are bad, and were left out"),
        (behind, "records have not been consumed, and no consumer is making progress"),
    ] {
        if *count > 0 {
            write!(text, "\n{count} {what}")?;
        }
    }
    Ok(text)
}

pub(crate) fn execute_adopt(
    app: &App,
    AdoptArguments { about, accept_bad, yes }: &AdoptArguments,
) -> Result<bool> {
    let target = about.target(app)?;
    ensure!(
        about.name == target.view().projection.name,
        "adopt takes a whole projection, as it moves its group"
    );
    if !yes {
        confirm(&format!(
            "overwrite the keys of {}, whatever wrote them; the other sink must be stopped",
            about.name
        ))?;
    }
    shut_down_on_signal(app)?;
    let progress = Progress::new();
    let show = |phase: &str, done, total| progress.update(phase, done, total);
    let (findings, others) = app.wait_for(adopt(
        &mut Audit {
            kafka: &app.kafka(target.view())?,
            pipeline: &target.pipeline,
            progress: &show,
            report: &mut |_, _| Ok(()),
        },
        *accept_bad,
    ))?;
    drop(progress);

    let AuditCounts { keys, repaired, unknown, bad_records, .. } = findings;
    let data = json!({
        "keys": keys,
        "written": repaired,
        "kept": others,
        "unknown": unknown,
        "bad_records": bad_records,
    });
    let text = format!(
        "{repaired} of the topic's {keys} keys were written and {unknown} cannot be worked out, \
         {others} others keep their values, and {bad_records} records are bad; ifnewer run goes \
         on from here"
    );
    about.print(&data, text).map(|()| findings.differences() == repaired)
}
