//! The command line, which a custom binary gets by calling [`main`] with its own connectors.

mod about;
mod commands;
mod http;
mod scan_rate;
mod terminal;

use std::io::{ErrorKind, Write as _};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory as _, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

use self::commands::{
    check, dead_letters, demo, get, held, keys, migrate, preview, prune, removal, replay, resync,
    run, skip, status, verify,
};
use self::terminal::logging;
use crate::app::App;
use crate::config::Config;
use crate::config::operating::LogFormat;
use crate::projection::connectors::Connectors;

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
    /// List the keys that lack a record which could not be applied
    Held(held::Arguments),
    /// Read a projection's topics again, beside its live consumers
    Replay(replay::Arguments),
    /// Compare Redis with what the topics imply
    Verify(verify::Arguments),
    /// Take over the keys that another sink wrote
    Adopt(verify::AdoptArguments),
    /// Have the source send rows again, mend Redis with them, and report what differed
    Resync(resync::Arguments),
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

/// Runs the command, and returns whether it succeeded.
fn execute(cli: &Cli, connectors: &Connectors) -> Result<bool> {
    let config = |level| {
        let config = Config::load(&cli.config)?;
        logging::start(config.settings.log.format, level);
        anyhow::Ok(config)
    };
    let app = || anyhow::Ok(App::new(&config(LevelFilter::INFO)?, connectors)?);
    match &cli.command {
        Command::Run(arguments) => http::around(&config(LevelFilter::INFO)?, connectors, |app| {
            run::execute(app, arguments)
        }),
        // These two commands log only errors, because they put what they find in their reports.
        Command::Check(arguments) => {
            check::execute(config(LevelFilter::ERROR), connectors, arguments)
        }
        Command::Status(arguments) => {
            status::execute(&App::new(&config(LevelFilter::ERROR)?, connectors)?, arguments)
        }
        Command::Preview(arguments) => preview::execute(app()?, arguments),
        Command::Get(arguments) => get::execute(&app()?, arguments),
        Command::Held(arguments) => held::execute(&app()?, arguments),
        Command::Replay(arguments) => replay::execute(&app()?, arguments),
        Command::Verify(arguments) => verify::execute(&app()?, arguments),
        Command::Adopt(arguments) => verify::execute_adopt(&app()?, arguments),
        Command::Resync(arguments) => resync::execute(&app()?, arguments),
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
            // `generate` would panic at a closed pipe, so it writes to a buffer.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "ifnewer", &mut script);
            Ok(std::io::stdout().write_all(&script).map(|()| true)?)
        }
        Command::Schema => {
            Ok(writeln!(std::io::stdout(), "{:#}", Config::json_schema()).map(|()| true)?)
        }
    }
}
