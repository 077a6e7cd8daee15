//! The benchmark. `scripts/bench` builds it, starts the servers and runs it; it needs Linux.
//!
//! A [`workload`] is loaded into a topic by the [`generator`]. Each of the [`contenders`] then
//! projects it into Redis as a child process while we [`measure`] it from outside.

mod contenders;
mod generator;
mod measure;
mod process;
mod report;
mod results;
mod servers;
mod step;
mod suite;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Parser;

use contenders::Contender;
use results::Results;

/// Measures ifnewer and other Kafka-to-Redis sinks on the same broker, topics and Redis.
///
/// scripts/bench also takes --lint, which checks the Python and Java contenders, and
/// --use-running, which uses the servers in KAFKA_BROKERS, REDIS_URL and REDIS_CLUSTER_URL instead
/// of starting its own. Those must be on this machine, and both Redis servers are flushed.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Cli {
    #[command(flatten)]
    options: suite::Options,
    /// Print the figures as JSON instead of tables
    #[arg(long)]
    json: bool,
    /// Print the tables of a saved run; measure nothing
    #[arg(long, value_name = "FILE", exclusive = true)]
    markdown: Option<PathBuf>,
    /// Print the chart of a saved run as SVG; measure nothing
    #[arg(long, value_name = "FILE", exclusive = true)]
    chart: Option<PathBuf>,
    /// Be the child process of a contender written in Rust
    #[arg(long, hide = true, requires = "job")]
    child: Option<Contender>,
    #[arg(long, hide = true)]
    job: Option<String>,
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    if let (Some(contender), Some(job)) = (cli.child, &cli.job) {
        return contender.run_here(&serde_json::from_str(job)?);
    }
    if let Some(file) = &cli.markdown {
        print!("{}", report::markdown(&Results::load(file)?));
    } else if let Some(file) = &cli.chart {
        print!("{}", report::chart(&Results::load(file)?)?);
    } else {
        let results = suite::run(&cli.options)?;
        if cli.json {
            println!("{}", serde_json::to_string_pretty(&results)?);
        } else {
            print!("{}", report::markdown(&results));
        }
        ensure!(results.all_right(), "some runs failed or left a wrong state");
    }
    Ok(())
}
