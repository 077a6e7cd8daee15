//! `ifnewer check`.

use std::cell::RefCell;
use std::io::Write as _;

use anyhow::Result;
use ifnewer_connectors::Registry;
use serde_json::json;

use crate::app::App;
use crate::config::Config;
use crate::operations::check::{Finding, Findings, Level, Servers};
use crate::projection::connectors::Connectors;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Check the configuration alone, and contact no server
    #[arg(long)]
    offline: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Returns true if no check has failed.
pub(crate) fn execute(
    config: Result<Config>,
    connectors: &Connectors,
    arguments: &Arguments,
) -> Result<bool> {
    let all = RefCell::new(Vec::new());
    let sink = |finding: Finding| {
        if !arguments.json {
            // If the output is closed, writing the last line reports that.
            let _ = writeln!(std::io::stdout(), "{}", text(&finding));
        }
        all.borrow_mut().push(finding);
    };
    let findings = Findings::new(&sink);
    match config.and_then(|config| Ok((App::new(&config, connectors)?, config))) {
        Err(error) => findings.fail(error, "correct that; docs/configuration.md has every setting"),
        Ok((app, config)) => {
            let names: Vec<_> = app.views().map(|view| view.projection.name.as_str()).collect();
            findings.ok(format_args!("it is valid, and projects {}", names.join(", ")));
            if !arguments.offline {
                let registry = Registry::new(&config.settings.registry).unwrap_or_default();
                let servers = Servers { store: &app.store, registry, kafka: app.client_factory() };
                app.runtime.block_on(servers.check(&app.views().collect::<Vec<_>>(), findings));
            }
        }
    }

    let all = all.into_inner();
    let [failures, warnings] = [Level::Failure, Level::Warning]
        .map(|level| all.iter().filter(|finding| finding.level == level).count());
    let last = if arguments.json {
        json!({ "failures": failures, "warnings": warnings, "findings": all }).to_string()
    } else {
        format!("\nfailures: {failures}, warnings: {warnings}")
    };
    writeln!(std::io::stdout(), "{last}")?;
    Ok(failures == 0)
}

fn text(Finding { level, check, projection, message, fix }: &Finding) -> String {
    let level = match level {
        Level::Ok => "ok",
        Level::Warning => "WARN",
        Level::Failure => "FAIL",
    };
    let projection = projection.as_ref().map(|name| format!("{name}: ")).unwrap_or_default();
    let fix = fix.as_ref().map(|fix| format!("\n{:19}fix: {fix}", "")).unwrap_or_default();
    format!("{level:6}{check:13}{projection}{message}{fix}")
}
