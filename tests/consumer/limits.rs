//! The limits of docs/guarantees.md, with the process held to little memory and processor time.

use std::process::Command;

use serde_json::json;

use crate::rig::{Line, Product, Table, assert_mentions};
use crate::support::Process;

/// `producer` is a shell command that prints the records.
fn run_capped(product: &Product, producer: &str, mebibytes: usize) -> Process {
    product.write("ifnewer.toml", product.config());
    let script = format!(
        "ulimit -d {}; ulimit -t 60; {producer} | \"$0\" run --from-file /dev/stdin",
        mebibytes << 10
    );
    let mut shell = Command::new("sh");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_ifnewer")]).current_dir(product.folder.path());
    Process::spawn(&mut shell, "")
}

fn events() -> Product {
    Product::with(
        "[projections.item]\ntopics = 'items'\nconnector = 'events'\nnamespace = 'shop'\non_error = 'skip'",
    )
}

#[test]
fn records_at_the_limits_are_written_and_those_past_them_are_bad() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let bits = json!({ "type": "bytes", "name": "io.debezium.data.Bits", "parameters": { "length": "150000" } });
    // As text, 15 GB.
    let inflating =
        json!({ "schema": { "type": "array", "items": bits }, "payload": vec![""; 100_000] });
    let longest_id = "k".repeat(16 << 10);
    let records = [
        Line::new(&longest_id, 1),
        Line::new(longest_id.clone() + "k", 1),
        Line::new("deep", nested(120)),
        Line::new("deeper", nested(121)),
        Line::new("deepest", nested(1_000_000)),
        Line::new("inflating", inflating),
        Line::new("last", 1),
    ];
    let lines =
        (0..).zip(records).map(|(offset, line)| Line { topic: "items".into(), offset, ..line });
    let product = events();
    product.write("records", lines.map(|line| json!(line).to_string() + "\n").collect::<String>());
    let output = run_capped(&product, "cat records", 1024).finish();
    assert_mentions(&output, &["16 KiB", "120 levels", "would grow", "3 written", "4 bad"]);
    assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["deep", &longest_id, "last"]);
}

#[test]
fn many_small_records_that_each_grow_are_not_held_at_once() {
    let bits = json!({ "type": "bytes", "name": "io.debezium.data.Bits", "parameters": { "length": "150000" } });
    // As text, 3 MB each.
    let value = json!({ "schema": { "type": "array", "items": bits }, "payload": vec![""; 20] });
    let product = events();
    let line = |offset| Line { topic: "items".into(), offset, ..Line::new("k", &value) };
    product
        .write("records", String::from_iter((0..150).map(|at| format!("{}\n", json!(line(at))))));
    assert_mentions(&run_capped(&product, "cat records", 384).finish(), &["150 records", "0 bad"]);
}

#[test]
fn large_stored_rows_are_merged_and_swept_a_few_at_a_time() {
    let (product, mut table) = (Product::on("items", ""), Table::new(1));
    let mut put_all = |body: &str| {
        (0..300).fold(&mut table, |table, id| table.put_with(id, json!({ "body": body })));
    };
    put_all("small");
    put_all("__debezium_unavailable_value");
    let lines = (0..).zip(table.truncate().news());
    let lines = lines.map(|(offset, line)| Line { topic: "items".into(), offset, ..line });
    product.write("records", String::from_iter(lines.map(|line| format!("{}\n", json!(line)))));
    run_capped(&product, "head -300 records", 384).finish();
    let grow = "for _, key in ipairs(redis.call('KEYS', 'shop:*')) do
        redis.call('SET', key, (redis.call('GET', key):gsub('small', ('x'):rep(1e6)))) end";
    product.redis.run::<()>(&["EVAL", grow, "0"]);
    let output = run_capped(&product, "head -600 records", 384).finish();
    assert_mentions(&output, &["300 written"]);
    assert_mentions(&run_capped(&product, "cat records", 384).finish(), &["removed 300 rows"]);
}

#[test]
fn a_record_or_a_line_that_is_too_long_is_refused() {
    let product = events();
    let record = r#"{
        printf '{"topic":"items","partition":0,"offset":0,"key":"k","payload":"'
        head -c 67108864 /dev/zero | tr '\0' 1
        echo '"}'
    }"#;
    assert_mentions(&run_capped(&product, record, 1024).finish(), &["64 MiB", "1 bad"]);
    assert_mentions(&run_capped(&product, "cat /dev/zero", 1024).fail(), &["line 1", "256 MiB"]);
}
