//! Records, topics, a Redis and the binary, for one test.

mod application;
mod capture;
mod history;
mod product;
mod records;
mod topic;

pub use crate::support::{Proxy, Redis};
pub use application::{Application, await_rev, rev};
pub use capture::Capture;
pub use history::History;
pub use product::{Product, Rows};
pub use records::{Line, Table, UNCHANGED, now_ms};
pub use topic::{TIMEOUT, Topic};

#[track_caller]
pub fn assert_mentions(output: &str, parts: &[&str]) {
    for part in parts {
        assert!(output.contains(part), "no {part:?} in:\n{output}");
    }
}

/// The arguments of the last `ifnewer COMMAND …` that `output` advises.
#[track_caller]
pub fn advised_command<'a>(output: &'a str, command: &str) -> Vec<&'a str> {
    let start = output.rfind(&format!("ifnewer {command} "));
    let advice = &output[start.unwrap_or_else(|| panic!("no {command} in:\n{output}"))..];
    advice.split([';', '\n']).next().unwrap().split(' ').skip(1).collect()
}
