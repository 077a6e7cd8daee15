//! `--from-file`, `get` and `demo`.

use serde_json::{Value, json};

use crate::rig::{Capture, Line, Product, Table, assert_mentions};

fn text(lines: &[Line]) -> String {
    lines.iter().map(|line| serde_json::to_string(line).unwrap() + "\n").collect()
}

#[test]
fn a_file_saved_on_windows_reads_the_same_without_kafka() {
    let capture = Capture::load("postgres-composite-key");
    let windows = format!("\u{feff}{}\r\n", text(&capture.lines).replace('\n', "\r\n"));
    for bytes in
        [windows.clone().into_bytes(), windows.encode_utf16().flat_map(u16::to_le_bytes).collect()]
    {
        let product = Product::on(&capture.lines[0].topic, "");
        let config = product.write(
            "offline.toml",
            format!("redis.url = '{}'\n{}", product.redis.url(), product.tables),
        );
        product.write("records", bytes);
        product.start_with(config, &["run", "--from-file", "records"]).finish();
        assert_eq!(product.rows(), capture.expected);
    }
}

#[test]
fn a_broken_line_or_the_wrong_topic_is_named() {
    let capture = Capture::load("postgres-basic");
    let product = Product::on(&capture.lines[0].topic, "");
    product.write(
        "cut",
        text(&capture.lines[..2]) + r#"{"topic":"x","partition":0,"offset":1,"key":"1"}"#,
    );
    assert_mentions(
        &product.start(&["run", "--from-file", "cut"]).fail(),
        &["cut", "line 3", "payload"],
    );
    assert_eq!(product.rows().len(), 2);
    assert_mentions(&product.run_file(&capture.lines).fail(), &["items", "no projection"]);
}

#[test]
fn json_that_is_not_one_record_a_line_gets_the_command_that_mends_it() {
    let (product, lines) = (Product::on("items", ""), Table::new(1).put(1).news());
    for (text, fix) in [
        (serde_json::to_string(&lines), "jq -c '.[]'"),
        (serde_json::to_string_pretty(&lines[0]), "jq -c ."),
    ] {
        product.write("dump", text.unwrap());
        assert_mentions(&product.start(&["run", "--from-file", "dump"]).fail(), &["line 1", fix]);
    }
}

#[test]
fn get_shows_a_row_or_exits_with_one() {
    let product = Product::on("items", "");
    let mut lines = Table::new(1).put_all(1..3).delete(2).news();
    lines[0].key = Some(r#"{"a":"x:y","b":-7}"#.into());
    product.run_file(&lines).finish();
    let report: Value =
        serde_json::from_str(&product.start(&["get", "item", "x:y", "-7", "--json"]).finish())
            .unwrap();
    assert_eq!(
        (&report["key"], &report["value"]),
        (&json!("shop:item:v1:x%3Ay:-7"), &json!({ "id": 1, "rev": 1 }))
    );
    assert_mentions(&product.start(&["get", "item", "2"]).fail(), &["deleted"]);
    assert_mentions(&product.start(&["get", "item", "3"]).fail(), &["absent"]);
    assert_mentions(&product.start(&["get", "itme", "3"]).fail(), &["did you mean \"item\""]);
}

#[test]
fn the_demo_fits_a_screen_and_ends_as_its_database_did() {
    let product = Product::with("");
    let on_redis = product.start(&["demo", "--redis", &product.redis.url()]);
    let output = product.start(&["demo"]).finish();
    assert_mentions(&output, &["REFUSED", "a repeat", "0 written"]);
    assert!(
        output.lines().count() <= 30 && output.lines().all(|line| line.len() <= 100),
        "{output}"
    );
    assert_eq!(on_redis.finish(), output);
    assert_eq!(
        product.rows_at("ifnewer-demo:item:v1:"),
        Capture::load("postgres-redelivery").expected
    );
}
