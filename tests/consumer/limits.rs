//! The limits of docs/guarantees.md, with the process held to little memory and processor time.

use std::process::Command;

use rdkafka::producer::BaseProducer;
use serde_json::{Value, json};

use crate::rig::{Line, Product, Table, Topic, assert_mentions};
use crate::support::{Process, wait_for};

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

/// Waits for its end, and returns its output. Its resident memory must stay under `mebibytes`.
#[track_caller]
fn finish_within(mut process: Process, mebibytes: u64) -> String {
    let mut peak_kib = 0;
    wait_for("the end of the process", || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()));
        let status = status.unwrap_or_default();
        if let Some(line) = status.lines().find(|line| line.starts_with("VmHWM:")) {
            peak_kib = line.split_whitespace().nth(1).unwrap().parse().unwrap();
        }
        process.status().is_some()
    });
    let output = process.output();
    assert!(peak_kib >> 10 < mebibytes, "it took {} MiB: {output:.1000}", peak_kib >> 10);
    output
}

#[test]
fn large_records_that_are_compressed_well_are_fetched_a_few_at_a_time() {
    for (codec, partitions, count, bytes) in [("lz4", 16, 240, 1 << 20), ("zstd", 1, 24, 10 << 20)]
    {
        let topic = Topic::new(partitions);
        let producer: BaseProducer =
            Topic::client(&[("compression.type", codec), ("message.max.bytes", "11000000")]);
        let mut table = Table::new(partitions);
        topic.send_with(&producer, &table.put_all(0..20).news());
        // A bad record takes as much memory to fetch as a row, and no time to decode.
        let mut large = Line::new(json!({ "id": 99 }), "x".repeat(bytes));
        for number in 0..count {
            large.partition = number % partitions;
            topic.send_with(&producer, std::slice::from_ref(&large));
        }

        let product = Product::on(&topic.name, "on_error = 'skip'");
        let run = |command: &[&str]| finish_within(product.start(command), 200);
        assert_mentions(&run(&["check"]), &["records are bad"]);
        assert_mentions(&run(&["status"]), &["no consumer"]);
        assert_mentions(&run(&["run", "--until-end"]), &[&format!("{count} bad")]);
        assert_eq!(product.rows(), table.rows);
    }
}

#[test]
fn small_rows_do_not_make_the_next_reads_of_large_ones_larger() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let unchanged = json!({ "body": "__debezium_unavailable_value" });
    for id in 0..300 {
        table.put_with(id, json!({ "body": "small" }));
    }
    topic.send(&table.put_with(999, json!({ "body": "x" })).news());
    let mut consumer = product.start(&["run"]);
    for _ in 0..15 {
        topic.send(&table.put_with(999, unchanged.clone()).news());
        product.await_rows(&table.rows);
    }
    let grow = "for _, key in ipairs(redis.call('KEYS', 'shop:*')) do
        redis.call('SET', key, (redis.call('GET', key):gsub('small', ('x'):rep(1e6)))) end";
    product.redis.run::<()>(&["EVAL", grow, "0"]);
    for id in 0..300 {
        table.put_with(id, unchanged.clone());
    }
    topic.send(&table.news());
    topic.await_committed(&product.item_group());
    consumer.signal("TERM");
    assert_mentions(&finish_within(consumer, 200), &["616 written"]);

    assert_mentions(&finish_within(product.start(&["verify", "item"]), 200), &["300 altered"]);
    product.set("PROJECTIONS__ITEM__MASK", "body");
    assert_mentions(&finish_within(product.until_end(), 200), &["applied to 301 rows"]);
}

#[test]
fn a_preview_holds_few_large_rows_and_still_merges_onto_each() {
    let (product, mut table) = (Product::on("items", ""), Table::new(1));
    for id in 0..40 {
        table.put_with(id, json!({ "body": format!("{id:02}").repeat(500_000) }));
    }
    let merged = [0, 20, 39, 20];
    for id in merged {
        table.put_with(id, json!({ "body": "__debezium_unavailable_value" }));
    }
    let lines = (0..).zip(table.news());
    let lines = lines.map(|(offset, line)| Line { topic: "items".into(), offset, ..line });
    product.write("records", String::from_iter(lines.map(|line| format!("{}\n", json!(line)))));
    let preview =
        product.start(&["preview", "item", "-n", "99", "--json", "--from-file", "records"]);
    let output = finish_within(preview, 100);
    for (line, id) in output.lines().skip(40).zip(merged) {
        let line: Value = serde_json::from_str(line).unwrap();
        assert!(line["value"]["body"] == table.rows[&id.to_string()]["body"], "row {id}");
    }
    assert_mentions(output.lines().last().unwrap(), &["44 written"]);
}

#[test]
fn a_fetch_size_below_that_of_a_row_reads_and_dead_letters_it() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let large = "x".repeat(200_000);
    topic.send(&table.put_all(0..50).put_with(1, json!({ "body": large })).news());
    topic.send(&[Line::new(json!({ "id": 99 }), large)]);
    let mut product = Product::on(&topic.name, "on_error = 'dead-letter'");
    product.set("KAFKA__PROPERTIES__FETCH_MAX_BYTES", 65536);
    product.set("KAFKA__PROPERTIES__MESSAGE_MAX_BYTES", 65536);
    assert_mentions(&product.until_end().finish(), &["was dead-lettered"]);
    assert!(product.rows() == table.rows);
}
