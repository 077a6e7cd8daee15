//! Every folder of `tests/cases`, through the binary.

use std::collections::BTreeSet;
use std::fs::read_to_string;
use std::path::Path;

use serde_json::Value;

use crate::rig::{Line, Product, Rows};

#[test]
fn every_case_ends_with_its_rows_or_is_refused_by_name() {
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases");
    let folders = cases.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let folders: BTreeSet<_> = folders.filter(|path| path.is_dir()).collect();
    assert!(!folders.is_empty());
    for folder in folders {
        run_case(&folder);
    }
}

fn run_case(folder: &Path) {
    let (name, records) = (folder.display(), folder.join("records.jsonl"));
    let mut product = Product::with("");
    let url = product.redis.url();
    let arguments = ["run", "--from-file", records.to_str().unwrap()];
    let mut run =
        product.set("REDIS__URL", url).start_with(folder.join("ifnewer.toml"), &arguments);
    let (status, output) = (run.await_end(), run.output());

    let mut expected: Rows =
        serde_json::from_str(&read_to_string(folder.join("expected.json")).unwrap()).unwrap();
    expected.retain(|_, row| !row.is_null());
    let rows = Product::rows_of(product.redis.strings("pub:*"), "");
    if status.success() {
        assert_eq!(rows, expected, "{name}");
        return;
    }
    let Ok(word) = read_to_string(folder.join("refusal.txt")) else { panic!("{name}: {output}") };
    assert_eq!(status.code(), Some(1), "{name}: {output}");
    // The folder's own name may hold the word.
    let message = output.replace(&name.to_string(), "").to_lowercase();
    assert!(message.contains(word.trim()), "{name}: {output}");
    let earlier = early_rows(&records);
    for (key, row) in &rows {
        let is_own_key = row.get("id").is_none_or(|id| key.ends_with(&format!(":{id}")));
        let is_late = is_own_key && earlier.contains(row);
        assert!(expected.get(key) == Some(row) || is_late, "{name}: {key} holds {row}");
    }
}

/// The rows that a key may hold before a refusal: those of inserts, and the values of events.
fn early_rows(records: &Path) -> Vec<Value> {
    let mut rows = Vec::new();
    for line in read_to_string(records).unwrap().lines() {
        let value = serde_json::from_str::<Line>(line).unwrap().value();
        if value["op"] == "c" {
            rows.push(value["after"].clone());
        } else if ["op", "data", "after"].iter().all(|name| value.get(name).is_none()) {
            rows.push(value);
        }
    }
    rows
}
