//! Bars of records a second: the four sinks on each target workload, on one linear scale.

use std::fmt::Write;

use anyhow::{Result, ensure};

use super::rate;
use crate::{
    contenders::Contender::{Connect, Ifnewer, Plain, Quix},
    results::Results,
    workload::{Format, TARGETS},
};

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 20.0;
const BARS_FROM: f64 = 200.0;
const LONGEST_BAR: f64 = 470.0;
const LINE: f64 = 22.0;

pub fn chart(results: &Results) -> Result<String> {
    let mut bars = Vec::new();
    for workload in TARGETS {
        for contender in [Ifnewer, Plain, Connect, Quix] {
            let rows = results
                .throughput
                .iter()
                .filter(|row| row.workload == workload && row.contender == contender);
            bars.extend(rows.filter_map(|row| Some((row, row.outcome.measured()?.rate()))));
        }
    }
    ensure!(!bars.is_empty(), "the results hold none of {}", TARGETS.join(", "));
    let fastest = bars.iter().map(|&(_, rate)| rate).fold(0.0, f64::max);

    let (mut body, mut y) = (String::new(), 52.0);
    for group in bars.chunk_by(|a, b| a.0.workload == b.0.workload) {
        let shape = group[0].0.shape;
        let schemas = if shape.format == Format::Inline { "inline" } else { "off" };
        y += 1.6 * LINE;
        writeln!(
            body,
            r#"<text x="{MARGIN}" y="{y:.0}" font-weight="600">{}-byte rows, schemas {schemas}</text>"#,
            shape.row_bytes
        )?;
        for &(row, records_per_s) in group {
            y += LINE;
            let length = LONGEST_BAR * records_per_s / fastest;
            let fill = if row.contender == Ifnewer { "#0969da" } else { "#afb8c1" };
            writeln!(
                body,
                r#"<text x="{}" y="{y:.0}" text-anchor="end">{}</text><rect x="{BARS_FROM}" y="{:.0}" width="{length:.1}" height="16" rx="2" fill="{fill}"/><text x="{:.0}" y="{y:.0}">{}</text>"#,
                BARS_FROM - 8.0,
                row.contender,
                y - 13.0,
                BARS_FROM + length + 6.0,
                rate(records_per_s),
            )?;
        }
    }
    let (height, cores) = ((y + MARGIN).round(), results.machine.cores);
    Ok(format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" rx="6" fill="#fff"/>
<text x="{MARGIN}" y="32" font-size="17" font-weight="600">Debezium updates from Kafka to Redis, records a second</text>
<text x="{MARGIN}" y="52" fill="#59636e">{cores} cores for broker, consumer and Redis together. Only ifnewer checks that a write is newer.</text>
{body}</svg>
"##
    ))
}
