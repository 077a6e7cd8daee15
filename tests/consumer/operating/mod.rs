//! What an operator sees and calls: metrics, probes, admin calls, status, check, logs and the chart.

mod admin;
mod chart;
mod check;
mod direct_writes;
mod isolation;
mod logging;
mod metrics;
mod probes;
mod prometheus;
mod status;
mod status_key;

use std::collections::BTreeMap;

use serde_json::Value;

use crate::rig::{Line, Product, Table};
use crate::support::{Process, eventually, unique};

/// A table whose changes happen now.
fn fresh_table(partitions: i32) -> Table {
    let mut table = Table::new(partitions);
    table.clock_ms = crate::rig::now_ms();
    table
}

fn garbage(partition: i32) -> Line {
    Line { partition, ..Line::new(r#"{"id":999}"#, "garbage") }
}

/// That protocol refuses the timeouts that the rig sets.
fn run_with_newer_protocol(product: &Product) -> Process {
    let config = product.config();
    let timeouts = config.lines().find(|line| line.starts_with("properties")).unwrap();
    let config = config.replace(timeouts, "properties.group.protocol = 'consumer'");
    product.start_with(product.write(&(unique("config") + ".toml"), config), &["run"])
}

/// The last line of an output.
fn last_json(output: &str) -> Value {
    let line = output.lines().last().unwrap_or_default();
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {output}"))
}

/// The status and the body. An error is a request that got no answer.
fn try_request(method: &str, url: &str, token: Option<&str>) -> Result<(u16, String), String> {
    let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build();
    let mut request = ureq::http::Request::builder().method(method).uri(url);
    if let Some(token) = token {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let response = config.new_agent().run(request.body(()).unwrap());
    let mut response = response.map_err(|error| error.to_string())?;
    Ok((response.status().as_u16(), response.body_mut().read_to_string().unwrap()))
}

/// `ifnewer run` with a port.
struct Served {
    process: Process,
    address: String,
}

impl Served {
    fn start(product: &mut Product) -> Self {
        Self::start_by(product, |product| product.start(&["run"]))
    }

    fn start_by(product: &mut Product, run: fn(&Product) -> Process) -> Self {
        let process = run(product.set("HTTP__LISTEN", "127.0.0.1:0"));
        process.await_output("listening on");
        let output = process.output();
        let rest = output.split_once("listening on http://").unwrap().1;
        Self { address: rest.split(['\n', '"']).next().unwrap().into(), process }
    }

    fn request(&self, method: &str, path: &str, token: Option<&str>) -> (u16, String) {
        try_request(method, &format!("http://{}{path}", self.address), token).unwrap()
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.request("GET", path, None)
    }

    fn await_answer(&self, path: &str, status: u16, words: &str) {
        eventually(|| {
            let answer = self.get(path);
            (answer.0 == status && answer.1.contains(words))
                .then_some(())
                .ok_or(format!("{answer:?}"))
        });
    }

    /// Each series as it is written, less the prefix of its name.
    fn series(&self) -> BTreeMap<String, f64> {
        let text = self.get("/metrics").1;
        let lines = text.lines().filter_map(|line| line.strip_prefix("ifnewer_")?.rsplit_once(' '));
        lines.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
    }

    /// The sum of the series of `name` that have all of `labels`, if there are any.
    fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let is_it = |series: &str| {
            series.starts_with(&format!("{name}{{"))
                && labels
                    .iter()
                    .all(|(label, value)| series.contains(&format!("{label}=\"{value}\"")))
        };
        let found = self.series().into_iter().filter(|(series, _)| is_it(series));
        found.map(|(_, value)| value).reduce(|a, b| a + b)
    }

    fn await_sum(&self, name: &str, labels: &[(&str, &str)], is_right: impl Fn(f64) -> bool) {
        eventually(|| {
            let sum = self.sum(name, labels);
            sum.filter(|&sum| is_right(sum)).ok_or(format!("{name} {labels:?} is {sum:?}"))
        });
    }

    fn await_partitions(&self, state: &str, count: u8) {
        self.await_sum("partitions", &[("state", state)], |sum| sum == f64::from(count));
    }
}
