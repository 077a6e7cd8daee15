//! `ifnewer keys`.

use std::io::Write as _;

use anyhow::Result;
use indicatif::HumanBytes;
use serde::Serialize;

use crate::app::App;
use crate::cli::scan_rate::ScanRate;
use crate::cli::terminal::table::table;
use crate::operations::inventory::{Family, Inventory, Stock};
use crate::runtime::printable;
use crate::runtime::retry::PATIENCE;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only this namespace
    namespace: Option<String>,
    /// How many of the biggest keys to name for each key version
    #[arg(long, value_name = "N", default_value_t = 3)]
    top: usize,
    #[command(flatten)]
    pace: ScanRate,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    family: Family,
    #[serde(flatten)]
    stock: Stock,
}

pub(crate) fn execute(
    app: &App,
    Arguments { namespace, top, pace, json }: &Arguments,
) -> Result<bool> {
    app.reach_redis(Some(PATIENCE))?;
    let projections: Vec<_> = app.views().map(|view| view.projection.clone()).collect();
    let inventory =
        Inventory { projections: &projections, namespace: namespace.as_deref(), top: *top };
    let stocks = pace.walk(app, "counting", async |walk| inventory.take(walk).await)?;
    let lines: Vec<_> = stocks.into_iter().map(|(family, stock)| Line { family, stock }).collect();
    let text =
        if *json { printable::json(&serde_json::to_string(&lines)?) } else { describe(&lines) };
    Ok(writeln!(std::io::stdout(), "{text}").map(|()| true)?)
}

fn describe(lines: &[Line]) -> String {
    let rows = lines.iter().map(|Line { family, stock }| {
        let attribute = family.attribute.as_ref().map(|name| format!(" ({name})"));
        let big =
            stock.biggest.iter().map(|big| format!("{} ({})", big.key, HumanBytes(big.bytes)));
        [
            family.namespace.clone(),
            family.entity.clone() + &attribute.unwrap_or_default(),
            family.key_version.map_or_else(|| "-".into(), |version| format!("v{version}")),
            stock.live.to_string(),
            stock.tombstones.to_string(),
            HumanBytes(stock.bytes).to_string(),
            big.collect::<Vec<_>>().join(", "),
        ]
    });
    table(["NAMESPACE", "ENTITY", "VERSION", "LIVE", "TOMBSTONES", "MEMORY", "BIGGEST"], rows)
}
