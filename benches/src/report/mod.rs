//! Presents results: Markdown tables that also read well in a terminal, and one chart.

mod chart;
mod tables;
mod targets;

pub use chart::chart;
pub use tables::markdown;

/// A rounded number with commas between its thousands.
fn grouped(number: f64) -> String {
    let mut text = format!("{number:.0}");
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// A rate, without digits that would differ in every run.
fn rate(records_per_s: f64) -> String {
    let step = if records_per_s < 100_000.0 { 100.0 } else { 1000.0 };
    grouped((records_per_s / step).round() * step)
}
