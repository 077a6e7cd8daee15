//! The figures of a run, as `--json` prints them and the results file holds them.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{contenders::Contender, workload::Shape};

#[derive(Serialize, Deserialize)]
pub struct Results {
    pub machine: Machine,
    pub throughput: Vec<Throughput>,
    pub latency: Vec<(Contender, Outcome<Latency>)>,
    pub commands: Vec<(String, Outcome<Vec<Timed>>)>,
    pub comparisons: Vec<(String, Outcome<Vec<Figure>>)>,
}

/// One subject's median in one measure. The first of a measure is its baseline.
#[derive(Serialize, Deserialize)]
pub struct Figure {
    pub measure: String,
    pub subject: String,
    pub value: f64,
    pub unit: String,
}

/// A command, or one phase of it.
#[derive(Serialize, Deserialize)]
pub struct Timed {
    pub name: String,
    pub records: u32,
    pub records_per_s: f64,
    pub peak_rss_mb: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub cpu: String,
    pub cores: usize,
    pub redis_version: String,
}

/// A contender that fails or leaves a wrong state, even once, has no figures.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome<T> {
    Measured(T),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Throughput {
    pub workload: String,
    pub contender: Contender,
    pub shape: Shape,
    #[serde(flatten)]
    pub outcome: Outcome<Runs>,
}

/// At least one.
#[derive(Serialize, Deserialize)]
pub struct Runs(pub Vec<Run>);

/// The steady state of one pass. CPU is in microseconds a record.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub records_per_s: f64,
    /// Records a second in each quarter.
    pub windows: Vec<f64>,
    pub timed_records: u32,
    /// Too few records came apart from the warm-up, and the topic's second half was timed instead.
    pub includes_warm_up: bool,
    pub consumer_us: f64,
    pub redis_us: f64,
    pub broker_us: f64,
    /// Over the whole pass, as are `scripts`.
    pub peak_rss_mb: f64,
    pub scripts: Option<Scripts>,
}

#[derive(Serialize, Deserialize)]
pub struct Scripts {
    pub calls: u64,
    pub mean_ms: f64,
    pub long_calls: u64,
    /// Absent if no call was long enough for the slow log.
    pub longest_ms: Option<f64>,
}

#[derive(Serialize, Deserialize)]
pub struct Latency {
    pub loaded: Phase,
    pub idle: Phase,
    /// Of one core, while no record arrives.
    pub idle_cpu_percent: f64,
    pub idle_redis_percent: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Phase {
    pub records_per_s: f64,
    pub samples: usize,
    pub from_send: Percentiles,
    pub from_ack: Percentiles,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50_ms: f64,
    pub p99_ms: f64,
}

impl Results {
    pub fn load(file: &Path) -> Result<Self> {
        let json = fs::read(file).with_context(|| format!("reading {}", file.display()))?;
        Ok(serde_json::from_slice(&json)?)
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        fs::write(file, json).with_context(|| format!("writing {}", file.display()))
    }

    pub fn all_right(&self) -> bool {
        self.throughput.iter().all(|row| row.outcome.measured().is_some())
            && self.commands.iter().all(|(_, outcome)| outcome.measured().is_some())
            && self.comparisons.iter().all(|(_, outcome)| outcome.measured().is_some())
            && self.latency.iter().all(|(_, outcome)| outcome.measured().is_some())
    }

    pub fn figure(&self, measure: &str, subject: &str) -> Option<f64> {
        let mut figures = self.comparisons.iter().filter_map(|(_, it)| it.measured()).flatten();
        Some(figures.find(|figure| figure.measure == measure && figure.subject == subject)?.value)
    }

    pub fn runs(&self, workload: &str, contender: Contender) -> Option<&Runs> {
        let mut rows = self.throughput.iter();
        rows.find(|row| row.workload == workload && row.contender == contender)?.outcome.measured()
    }
}

impl<T> Outcome<T> {
    pub fn measured(&self) -> Option<&T> {
        match self {
            Self::Measured(figures) => Some(figures),
            Self::Failed(_) => None,
        }
    }
}

impl Runs {
    pub fn median(&self, figure: impl Fn(&Run) -> f64) -> f64 {
        median(self.0.iter().map(figure).collect())
    }

    /// The ratio of each run to the run of `other` in the same turn, or to its only one.
    pub fn ratios(&self, other: &Self, figure: impl Fn(&Run) -> f64) -> Vec<f64> {
        self.0
            .iter()
            .zip(other.0.iter().cycle())
            .map(|(own, other)| figure(own) / figure(other))
            .collect()
    }

    pub fn rate(&self) -> f64 {
        self.median(|run| run.records_per_s)
    }

    /// The lowest and highest rate: of the runs, or of the windows of a single run.
    pub fn spread(&self) -> (f64, f64) {
        let rates = match &self.0[..] {
            [run] => run.windows.clone(),
            runs => runs.iter().map(|run| run.records_per_s).collect(),
        };
        rates
            .iter()
            .fold((f64::INFINITY, 0.0), |(low, high), &rate| (low.min(rate), high.max(rate)))
    }

    pub fn peak_rss_mb(&self) -> f64 {
        self.0.iter().map(|run| run.peak_rss_mb).fold(0.0, f64::max)
    }

    /// The script calls of all runs together.
    pub fn scripts(&self) -> Option<Scripts> {
        let each = || self.0.iter().filter_map(|run| run.scripts.as_ref());
        let calls: u64 = each().map(|run| run.calls).sum();
        (calls > 0).then(|| Scripts {
            calls,
            mean_ms: each().map(|run| run.mean_ms * run.calls as f64).sum::<f64>() / calls as f64,
            long_calls: each().map(|run| run.long_calls).sum(),
            longest_ms: each().filter_map(|run| run.longest_ms).reduce(f64::max),
        })
    }
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}
