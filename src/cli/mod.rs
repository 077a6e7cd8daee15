//! The command line, which a custom binary gets by calling [`main`] with its own connectors.

mod confirm;
mod demo;
mod get;
mod logging;
mod prune;
mod run;
mod signals;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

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
    /// Show what Redis holds for one id
    Get(get::Arguments),
    /// Remove the rows that a new snapshot did not bring back
    Prune(prune::Arguments),
    /// Watch repeats and a replay being refused, with no server
    Demo(demo::Arguments),
}

/// Runs the command that the process's arguments give.
pub fn main(connectors: &Connectors) -> ExitCode {
    let cli = Cli::parse();
    logging::start(matches!(cli.command, Command::Demo(_)));
    execute(cli, connectors).unwrap_or_else(|error| {
        let is_closed_pipe = error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe);
        if !is_closed_pipe {
            eprintln!("error: {error:#}");
        }
        ExitCode::FAILURE
    })
}

fn execute(cli: Cli, connectors: &Connectors) -> Result<ExitCode> {
    let app = || App::new(&Config::load(&cli.config)?, connectors);
    match &cli.command {
        Command::Run(arguments) => run::execute(&app()?, arguments),
        Command::Get(arguments) => get::execute(&app()?, arguments),
        Command::Prune(arguments) => prune::execute(&app()?, arguments),
        Command::Demo(arguments) => demo::execute(arguments),
    }
}

fn parse_time(text: &str) -> Result<jiff::Timestamp, String> {
    let time = text.parse().map_or_else(|_| text.parse(), jiff::Timestamp::from_millisecond);
    time.map_err(|_| "write a time with its offset, such as 2027-01-02T15:04:05Z, or milliseconds since the epoch".into())
}
