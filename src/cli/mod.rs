//! The command line, which a custom binary gets by calling [`main`] with its own connectors.

mod confirm;
mod dead_letters;
mod demo;
mod get;
mod logging;
mod preview;
mod progress;
mod prune;
mod removal;
mod replay;
mod run;
mod signals;
mod skip;
mod verify;

use std::fmt::Display;
use std::io::{ErrorKind, Write as _};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use serde::Serialize;

use crate::app::Target;
use crate::outage::PATIENCE;
use crate::{App, Config, Connectors};

/// Keeps a Redis view of Kafka topics, writing a key only if the change is newer.
#[derive(Parser)]
#[command(name = "ifnewer", version)]
struct Cli {
    /// The configuration, in TOML or YAML
    #[arg(short, long, global = true, value_name = "FILE", default_value = "ifnewer.toml")]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Consume every projection's topics into Redis
    Run(run::Arguments),
    /// Show what the first records would become, and write nothing
    Preview(preview::Arguments),
    /// Show what Redis holds for one id, and which record wrote it
    Get(get::Arguments),
    /// Read a projection's topics again, beside its live consumers
    Replay(replay::Arguments),
    /// Compare Redis with what the topics imply
    Verify(verify::Arguments),
    /// Take over the keys that another sink wrote
    Adopt(verify::AdoptArguments),
    /// Remove the rows that a new snapshot did not bring back
    Prune(prune::Arguments),
    /// Drop cached values everywhere, and keep their versions
    Evict(removal::Arguments),
    /// Remove keys with their versions, so that any write is accepted
    Purge(removal::PurgeArguments),
    /// Pass over one bad record, and let its partition go on
    Skip(skip::Arguments),
    /// List or retry the records in the dead-letter topic
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// Watch repeats and a replay being refused, with no server
    Demo(demo::Arguments),
    /// Print the JSON Schema of the configuration
    Schema,
}

/// What the commands about one projection have in common.
#[derive(clap::Args)]
struct About {
    /// The projection, or NAME.ENTITY where it covers many tables
    name: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl About {
    /// The projection, once Redis has answered.
    fn target(&self, app: &App) -> Result<Target> {
        let target = app.target(&self.name)?;
        app.reach_redis(Some(PATIENCE)).map(|()| target)
    }

    /// Prints one line, or one report, in the form that was asked for.
    fn print(&self, data: &impl Serialize, text: impl Display) -> Result<()> {
        let line = if self.json { serde_json::to_string(data)? } else { text.to_string() };
        Ok(writeln!(std::io::stdout(), "{line}")?)
    }
}

/// Runs the command that the process's arguments give.
pub fn main(connectors: &Connectors) -> ExitCode {
    let cli = Cli::parse();
    logging::start(matches!(cli.command, Command::Demo(_)));
    let is_success = execute(&cli, connectors).unwrap_or_else(|error| {
        if error
            .downcast_ref::<std::io::Error>()
            .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe)
        {
            eprintln!("error: {error:#}");
        }
        false
    });
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Says whether all was well.
fn execute(cli: &Cli, connectors: &Connectors) -> Result<bool> {
    let app = || App::new(&Config::load(&cli.config)?, connectors);
    match &cli.command {
        Command::Run(arguments) => run::execute(&app()?, arguments),
        Command::Preview(arguments) => preview::execute(app()?, arguments),
        Command::Get(arguments) => get::execute(&app()?, arguments),
        Command::Replay(arguments) => replay::execute(&app()?, arguments),
        Command::Verify(arguments) => verify::execute(&app()?, arguments),
        Command::Adopt(arguments) => verify::execute_adopt(&app()?, arguments),
        Command::Prune(arguments) => prune::execute(&app()?, arguments),
        Command::Evict(arguments) => removal::evict(&app()?, arguments),
        Command::Purge(arguments) => removal::purge(&app()?, arguments),
        Command::Skip(arguments) => skip::execute(&app()?, arguments),
        Command::DeadLetters(command) => dead_letters::execute(&app()?, command),
        Command::Demo(arguments) => demo::execute(arguments),
        Command::Schema => {
            Ok(writeln!(std::io::stdout(), "{:#}", Config::json_schema()).map(|()| true)?)
        }
    }
}
