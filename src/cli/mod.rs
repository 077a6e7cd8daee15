//! The command line, which a custom binary gets by calling [`main`] with its own connectors.

mod check;
mod confirm;
mod dead_letters;
mod demo;
mod get;
mod http;
mod keys;
mod logging;
mod migrate;
mod pace;
mod preview;
mod progress;
mod prune;
mod removal;
mod replay;
mod run;
mod signals;
mod skip;
mod status;
mod table;
mod verify;

use std::fmt::Display;
use std::io::{ErrorKind, Write as _};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory as _, Parser, Subcommand};
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use crate::app::Target;
use crate::config::LogFormat;
use crate::outage::PATIENCE;
use crate::projection::generations;
use crate::{App, Config, Connectors};

/// Keeps a Redis view of Kafka topics, writing a key only if the change is newer.
#[derive(Parser)]
#[command(name = "ifnewer", version)]
struct Cli {
    /// The configuration, in TOML or YAML
    #[arg(short, long, global = true, value_name = "FILE")]
    #[arg(env = "IFNEWER_CONFIG", default_value = "ifnewer.toml")]
    config: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Consume every projection's topics into Redis
    Run(run::Arguments),
    /// Test the configuration, the servers and some records, and say how to mend what fails
    Check(check::Arguments),
    /// Show the state and the lag of every partition
    Status(status::Arguments),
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
    /// Show how far the move to a new key version has come, or retire an old one
    Migrate(migrate::Arguments),
    /// Count the keys and memory of each namespace, entity and key version
    Keys(keys::Arguments),
    /// Pass over one bad record, and let its partition go on
    Skip(skip::Arguments),
    /// List or retry the records in the dead-letter topic
    #[command(subcommand)]
    DeadLetters(dead_letters::Command),
    /// Watch repeats and a replay being refused, with no server
    Demo(demo::Arguments),
    /// Print the JSON Schema of the configuration
    Schema,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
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
        app.reach_redis(Some(PATIENCE))?;
        app.runtime.block_on(generations::learn(&target.job, &app.writer_of(&target.job)))?;
        Ok(target)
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
    let result = execute(&cli, connectors);
    logging::summarise();
    let is_success = result.unwrap_or_else(|error| {
        if error
            .downcast_ref::<std::io::Error>()
            .is_none_or(|error| error.kind() != ErrorKind::BrokenPipe)
        {
            logging::fail(&error);
        }
        false
    });
    if is_success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Says whether all was well.
fn execute(cli: &Cli, connectors: &Connectors) -> Result<bool> {
    let config = |level| {
        Config::load(&cli.config)
            .inspect(|config| logging::start(config.settings.log.format, level))
    };
    let app = || App::new(&config(LevelFilter::INFO)?, connectors);
    match &cli.command {
        Command::Run(arguments) => http::around(&config(LevelFilter::INFO)?, connectors, |app| {
            run::execute(app, arguments)
        }),
        // These two put what they find in their reports.
        Command::Check(arguments) => {
            check::execute(config(LevelFilter::ERROR), connectors, arguments)
        }
        Command::Status(arguments) => {
            status::execute(&App::new(&config(LevelFilter::ERROR)?, connectors)?, arguments)
        }
        Command::Preview(arguments) => preview::execute(app()?, arguments),
        Command::Get(arguments) => get::execute(&app()?, arguments),
        Command::Replay(arguments) => replay::execute(&app()?, arguments),
        Command::Verify(arguments) => verify::execute(&app()?, arguments),
        Command::Adopt(arguments) => verify::execute_adopt(&app()?, arguments),
        Command::Prune(arguments) => prune::execute(&app()?, arguments),
        Command::Evict(arguments) => removal::evict(&app()?, arguments),
        Command::Purge(arguments) => removal::purge(&app()?, arguments),
        Command::Migrate(arguments) => migrate::execute(&app()?, arguments),
        Command::Keys(arguments) => keys::execute(&app()?, arguments),
        Command::Skip(arguments) => skip::execute(&app()?, arguments),
        Command::DeadLetters(command) => dead_letters::execute(&app()?, command),
        Command::Demo(arguments) => {
            logging::start(LogFormat::Text, LevelFilter::WARN);
            demo::execute(arguments)
        }
        Command::Completions { shell } => {
            // It would panic at a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "ifnewer", &mut script);
            Ok(std::io::stdout().write_all(&script).map(|()| true)?)
        }
        Command::Schema => {
            Ok(writeln!(std::io::stdout(), "{:#}", Config::json_schema()).map(|()| true)?)
        }
    }
}
