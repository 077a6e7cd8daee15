//! The arguments of the commands that are about one projection.

use std::fmt::Display;
use std::io::Write;

use anyhow::Result;
use serde::Serialize;

use crate::app::App;
use crate::app::target::Target;
use crate::runtime::printable;
use crate::runtime::retry::PATIENCE;
use crate::view::key_versions;

/// What the commands about one projection have in common.
#[derive(clap::Args)]
pub(crate) struct About {
    /// The projection, or NAME.ENTITY where it covers many tables
    pub name: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl About {
    /// Finds the projection, waits for Redis, and loads the projection's key versions.
    pub(crate) fn target(&self, app: &App) -> Result<Target> {
        let target = app.target(&self.name)?;
        app.reach_redis(Some(PATIENCE))?;
        app.wait_for(key_versions::learn(
            target.view(),
            &app.writer_of(&target.view().projection),
        ))?;
        app.check_owner(&target)?;
        Ok(target)
    }

    /// Prints one line, or one report, in the form that was asked for.
    pub(crate) fn print(&self, data: &impl Serialize, text: impl Display) -> Result<()> {
        let line = if self.json {
            printable::json(&serde_json::to_string(data)?)
        } else {
            printable::lines(text)
        };
        Ok(writeln!(std::io::stdout(), "{line}")?)
    }
}
