//! `ifnewer resync`.

use std::fmt::Write as _;

use anyhow::{Result, bail};

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::progress::Progress;
use crate::cli::terminal::signals::shut_down_on_signal;
use crate::group::mapping_check::register_mapping;
use crate::operations::resync::differences::Differences;
use crate::operations::resync::{Resync, ResyncReport, signals_to_send};
use crate::runtime::printable;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// Only these rows, each named as in its key. By default, the whole table
    #[arg(value_name = "ID")]
    ids: Vec<String>,
}

/// Returns true if the entity is complete afterwards, and none of its keys is held.
pub(crate) fn execute(app: &App, Arguments { about, ids }: &Arguments) -> Result<bool> {
    shut_down_on_signal(app)?;
    let target = about.target(app)?;
    let (view, entity) = (target.view(), target.entity()?);
    let kafka = app.kafka(view)?;
    let Some(settings) = &view.projection.settings.resync else {
        let mut steps = String::new();
        for (key, value) in app.wait_for(signals_to_send(&kafka, view, entity, ids))? {
            write!(steps, "\n  key:   {key}\n  value: {value}")?;
        }
        bail!(
            "{0} cannot send signals; add [projections.{0}.resync] with signal_topic and \
             notification_topic. To have the rows sent without it, write this to the connector's \
             signal topic, and remove deleted rows with ifnewer prune:{steps}",
            view.projection.name
        );
    };
    let writer = &target.pipeline.writer;
    app.wait_for(register_mapping(&kafka, writer, Some(entity)))?;
    let progress = Progress::new();
    let show = |phase: &str, done, total| progress.update(phase, done, total);
    let resync = Resync { kafka: &kafka, writer, settings, entity, progress: &show };
    let report = app.wait_for(resync.run(ids))?;
    progress.clear();
    about.print(&report, text(&report)?)?;
    Ok(report.held == 0 && !report.incomplete)
}

fn text(report: &ResyncReport) -> Result<String> {
    let Differences { added, changed, removed, keys } = &report.differences;
    let mut text = String::new();
    for (key, difference) in keys {
        writeln!(text, "{difference:8}{}", printable::line(key))?;
    }
    let unnamed = added + changed + removed - keys.len() as u64;
    if unnamed > 0 {
        writeln!(text, "and {unnamed} more")?;
    }
    let scope = if report.whole_table { "in the table" } else { "found" };
    write!(
        text,
        "{} rows {scope}: {added} added, {changed} changed, {removed} removed",
        report.rows
    )?;
    if report.held > 0 || report.incomplete {
        text += "\nit is still incomplete or has held keys; ifnewer status says why";
    }
    Ok(text)
}
