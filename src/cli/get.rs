//! `ifnewer get`.

use std::io::Write as _;
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use ifnewer_store::IdBuilder;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::App;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// The projection, or NAME.ENTITY where it covers many tables
    name: String,
    /// The id, or the parts of a composite one
    #[arg(required = true, allow_negative_numbers = true)]
    id: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report {
    key: String,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    version: Option<String>,
}

/// Exits with 1 if there is no row.
pub(super) fn execute(app: &App, arguments: &Arguments) -> Result<ExitCode> {
    let target = app.target(&arguments.name)?;
    let mut id = IdBuilder::default();
    arguments.id.iter().fold(&mut id, |id, part| id.push(part));
    let key = target.keyspaces.last().context("no key version")?.key(id.as_str());
    let entry = app
        .runtime
        .block_on(app.store.entries(&[&key]))?
        .remove(0)
        .with_context(|| format!("the key {key}"))?;

    let version = entry.as_ref().map(|entry| entry.version.to_string());
    let state = entry
        .as_ref()
        .map_or("absent", |entry| if entry.value.is_some() { "live" } else { "deleted" });
    let value = entry.and_then(|entry| entry.value).map(RawValue::from_string).transpose()?;
    let report = Report { key, state, value, version };
    let mut out = std::io::stdout().lock();
    if arguments.json {
        writeln!(out, "{}", serde_json::to_string(&report)?)?;
    } else {
        writeln!(out, "key      {}\nstate    {}", report.key, report.state)?;
        if let Some(value) = &report.value {
            writeln!(out, "value    {value}")?;
        }
    }
    Ok(if report.value.is_some() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
