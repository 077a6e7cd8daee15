//! `ifnewer evict` and `ifnewer purge`.

use anyhow::Result;

use super::About;
use super::confirm::confirm;
use crate::App;
use crate::removal::{Action, Removal};

#[derive(clap::Args)]
pub(super) struct Arguments {
    #[command(flatten)]
    about: About,
    /// The ids. A composite one is written as in its key, such as berlin:7
    #[arg(required = true, allow_negative_numbers = true, value_name = "ID")]
    ids: Vec<String>,
}

#[derive(clap::Args)]
pub(super) struct PurgeArguments {
    #[command(flatten)]
    arguments: Arguments,
    /// Do not ask before removing
    #[arg(long)]
    yes: bool,
}

pub(super) fn evict(app: &App, arguments: &Arguments) -> Result<bool> {
    execute(app, arguments, Action::Evict, false)
}

pub(super) fn purge(app: &App, PurgeArguments { arguments, yes }: &PurgeArguments) -> Result<bool> {
    execute(app, arguments, Action::Purge, !yes)
}

fn execute(
    app: &App,
    Arguments { about, ids }: &Arguments,
    action: Action,
    asks: bool,
) -> Result<bool> {
    let removal = Removal::new(&about.target(app)?, action, ids)?;
    if asks {
        confirm(&format!(
            "remove {} with the versions that refuse older writes",
            removal.keys.join(", ")
        ))?;
    }
    let report = app.runtime.block_on(removal.run())?;
    about.print(&report, &report).map(|()| true)
}
