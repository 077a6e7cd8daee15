//! `ifnewer evict` and `ifnewer purge`.

use anyhow::Result;

use crate::app::App;
use crate::cli::about::About;
use crate::cli::terminal::confirm::confirm;
use crate::operations::removal::{Removal, RemovalKind};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// The ids. A composite one is written as in its key, such as berlin:7
    #[arg(required = true, allow_negative_numbers = true, value_name = "ID")]
    ids: Vec<String>,
}

#[derive(clap::Args)]
pub(crate) struct PurgeArguments {
    #[command(flatten)]
    arguments: Arguments,
    /// Do not ask before removing
    #[arg(long)]
    yes: bool,
}

pub(crate) fn evict(app: &App, arguments: &Arguments) -> Result<bool> {
    execute(app, arguments, RemovalKind::Evict, false)
}

pub(crate) fn purge(app: &App, PurgeArguments { arguments, yes }: &PurgeArguments) -> Result<bool> {
    execute(app, arguments, RemovalKind::Purge, !yes)
}

fn execute(
    app: &App,
    Arguments { about, ids }: &Arguments,
    action: RemovalKind,
    asks: bool,
) -> Result<bool> {
    let target = about.target(app)?;
    let removal = Removal::new(&target.pipeline.writer, target.entity()?, action, ids)?;
    if asks {
        confirm(&format!(
            "remove {} with the versions that refuse older writes",
            removal.keys.join(", ")
        ))?;
    }
    let report = app.runtime.block_on(removal.run())?;
    about.print(&report, &report).map(|()| true)
}
