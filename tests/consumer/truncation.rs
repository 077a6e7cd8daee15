//! TRUNCATE and `prune`.

use serde_json::json;

use crate::rig::{
    Capture, History, Line, Product, Table, Topic, advised_command, assert_mentions, now_ms,
};
use crate::support::wait_for;

#[test]
fn the_capture_is_right_after_every_record_and_replayed() {
    let (capture, product) = (Capture::load("postgres-truncate"), Product::on("items", ""));
    for end in 1..=capture.lines.len() {
        product.run_file(&capture.lines[..end]).finish();
        assert_eq!(product.rows().is_empty(), capture.lines[end - 1].key.is_none(), "after {end}");
    }
    product.run_file(&capture.lines).finish();
    assert_eq!(product.rows(), capture.expected);
}

#[test]
fn a_truncate_removes_its_rows_without_a_log_and_a_repair_removes_those_that_were_left() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    product.environment.push(("RUST_LOG".into(), "off".into()));
    topic.send(&table.put_all(0..3).news());
    product.until_end().finish();
    let key = format!("{}0", Product::PREFIX);
    let row: String = product.redis.run(&["GET", &key]);
    topic.send(&table.truncate().put(3).news());
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);

    product.redis.run::<()>(&["SET", &key, &row]);
    product.start(&["verify", "item", "--repair"]).finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn partitions_that_lag_or_lead_the_truncate_are_right() {
    let (topic, mut table) = (Topic::new(4), Table::new(4));
    let product = Product::on(&topic.name, "");
    let _consumers = [product.start(&["run"]), product.start(&["run"])];
    wait_for("two members", || topic.members(&product.item_group()) == 2);
    let history = History::record(&product.redis);
    let lines = table.put_all(0..3000).snapshot().put_all(0..100).truncate().put_all(50..60).news();
    for partition in [1, 0, 2, 3] {
        topic.send(
            &lines.iter().filter(|line| line.partition == partition).cloned().collect::<Vec<_>>(),
        );
        topic.await_committed(&product.item_group());
    }
    assert_eq!(product.rows(), table.rows);

    let truncate = lines.iter().find(|line| line.key.is_none()).unwrap();
    topic.send(&[Line { partition: 3, ts: truncate.ts + 500, ..truncate.clone() }]);
    topic.await_committed(&product.item_group());
    assert_eq!(product.rows(), table.rows, "a repeated TRUNCATE moves nothing");
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_sweep_that_was_cut_short_is_resumed() {
    let (product, mut table) = (Product::on("items", ""), Table::new(1));
    product.run_file(&table.put_all(0..10).log).finish();
    product.redis.run::<()>(&["ACL", "SETUSER", "default", "-scan"]);
    assert_mentions(&product.run_file(&table.truncate().log).fail(), &["NOPERM"]);
    product.redis.run::<()>(&["ACL", "SETUSER", "default", "+scan"]);
    product.run_file(&[table.log[0].clone(), table.log[10].clone()]).finish();
    assert!(product.rows().is_empty());
}

#[test]
fn the_log_names_the_prune_that_mends_a_gap() {
    let (capture, topic) = (Capture::load("postgres-resnapshot-gap-delete"), Topic::new(1));
    let mut product = Product::on(&topic.name, "");
    // The capture's own times may lie anywhere, and prune refuses the future.
    let shift = Table::new(1).clock_ms - capture.lines[0].ts;
    let lines: Vec<_> =
        capture.lines.iter().map(|line| Line { ts: line.ts + shift, ..line.clone() }).collect();
    topic.send(&lines[..11]);
    assert!(!product.until_end().finish().contains("prune"));
    topic.send(&lines[11..]);
    let output = product.until_end().finish();
    let command = output.split_once("run: ifnewer ").unwrap().1.lines().next().unwrap();
    let command: Vec<_> = command.split(' ').collect();

    assert_mentions(&product.start(&command).fail(), &["remove 1 rows", "--yes"]);
    assert!(product.rows().contains_key("5"));
    assert_mentions(
        &product.start(&[&command[..], &["--yes"]].concat()).finish(),
        &["removed 1 rows"],
    );
    assert_eq!(product.rows(), capture.expected);

    product.redis.run::<()>(&["DEL", "shop:item:v1:5"]);
    product.rerun();
    assert_eq!(
        product.rows(),
        capture.expected,
        "a replay revives nothing, even with the tombstone gone"
    );
}

#[test]
fn prune_waits_for_the_consumers() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put_all(0..3).news());
    product.until_end().finish();
    let before = (table.clock_ms + 1).to_string();
    table.rows.remove("1");
    topic.send(&table.snapshot().news());
    let prune = ["prune", "item", "--before", &before, "--yes"];
    assert_mentions(&product.start(&prune).fail(), &["2 records behind"]);
    assert_eq!(product.rows().len(), 3);
    product.until_end().finish();
    product.start(&prune).finish();
    assert_eq!(product.rows(), table.rows);
}

/// The same records as those of the table `items` in another schema.
fn in_schema(schema: &str, lines: Vec<Line>) -> Vec<Line> {
    let source = format!(r#""schema":"{schema}","table""#);
    let moved = |line: Line| Line {
        payload: line.payload.as_ref().map(|payload| payload.replace(r#""table""#, &source)),
        ..line
    };
    lines.into_iter().map(moved).collect()
}

#[test]
fn a_truncate_of_one_routed_table_is_refused_also_after_a_restart() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    for (schema, id) in [("b", 2), ("a", 1)] {
        topic.send(&in_schema(schema, table.put(id).news()));
        product.until_end().finish();
    }
    let (both, kept) = (table.rows.clone(), table.rows["2"].clone());
    topic.send(&in_schema("a", table.truncate().news()));
    let output = product.until_end().fail();
    assert_mentions(&output, &["TRUNCATE", "a.items", "b.items", "ifnewer prune"]);
    product.start(&["verify", "item", "--repair"]).await_end();
    assert_eq!(product.rows(), both);

    product.start(&advised_command(&output, "skip")).finish();
    table.rows.insert("2".into(), kept);
    let before = (table.clock_ms + 1).to_string();
    topic.send(&in_schema("b", table.snapshot().news()));
    assert_mentions(&product.until_end().fail(), &["a TRUNCATE could not be applied"]);
    product.start(&["prune", "item", "--before", &before, "--yes"]).finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn a_truncate_spares_a_routed_table_whose_partition_lags() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let product = Product::on(&topic.name, "");
    let lagging = in_schema("b", table.put(1).news());
    topic.send(&in_schema("a", table.put(2).truncate().news()));
    product.until_end().finish();
    topic.send(&lagging);
    product.until_end().finish();
    assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["1"]);
}

#[test]
fn a_second_truncate_of_the_same_instant_counts_without_a_position() {
    let event = |op: &str, id: i32, partition: i32, ts: i64| {
        let source =
            json!({ "connector": "mysql", "table": "items", "ts_ms": 1_790_000_000_000_i64 });
        let after = (op != "t").then(|| json!({ "id": id }));
        let line =
            Line::new(id, json!({ "before": null, "after": after, "source": source, "op": op }));
        Line { key: line.key.clone().filter(|_| op != "t"), partition, ts, ..line }
    };
    let lines =
        [("c", 1, 0), ("t", 0, 0), ("c", 2, 0), ("c", 3, 1), ("t", 0, 0), ("c", 4, 1), ("c", 5, 0)];
    let lines: Vec<_> =
        (1..).zip(lines).map(|(ts, (op, id, partition))| event(op, id, partition, ts)).collect();
    let product = Product::on("items", "");
    for end in (1..=lines.len()).chain([lines.len()]) {
        product.run_file(&lines[..end]).finish();
    }
    assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["4", "5"]);
}

#[test]
fn prune_keeps_unchanged_rows_whose_version_is_a_column() {
    for (layout, is_offline) in [("entry", false), ("hash", true)] {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let product = Product::on(&topic.name, &format!("version = 'rev'\nlayout = '{layout}'"));
        topic.send(&table.put_all(0..5).news());
        product.until_end().finish();
        let before = (table.clock_ms + 1).to_string();
        table.rows.remove("1");
        // This row is lower than the stored one, as after a restore of the database.
        table.rows.get_mut("3").unwrap()["rev"] = 1.into();
        topic.send(&table.snapshot().news());
        product.until_end().finish();
        let mut prune = vec!["prune", "item", "--before", &before, "--yes"];
        prune.extend(is_offline.then_some("--offline"));
        assert_mentions(&product.start(&prune).finish(), &["removed 1 rows"]);

        let assert_rows = |when: &str| {
            let has_row = |id: &&str| product.start(&["get", "item", id]).await_end().success();
            let ids: Vec<_> = ["0", "1", "2", "3", "4"].into_iter().filter(has_row).collect();
            assert_eq!(ids, ["0", "2", "3", "4"], "{layout}, {when}");
            product.start(&["verify", "item"]).finish();
        };
        assert_rows("after prune");
        product.start(&["replay", "item"]).finish();
        assert_rows("after a replay");
        product.until_end().finish();
        product.redis.run::<()>(&["FLUSHALL"]);
        product.until_end().finish();
        assert_rows("after a rebuild");
    }
}

#[test]
fn prune_keeps_events_that_were_sent_again_with_their_versions() {
    let topic = Topic::new(1);
    let mut product = Product::on(&topic.name, "version = 'rev'");
    product.set("PROJECTIONS__ITEM__CONNECTOR", "events");
    let event = |id: &str, ts| Line { ts, ..Line::new(id, json!({ "rev": 7 })) };
    let before = now_ms() - 1000;
    topic.send(&[event("gone", before - 1), event("kept", before - 1)]);
    product.until_end().finish();
    topic.send(&[event("kept", before)]);
    product.until_end().finish();
    product.start(&["prune", "item", "--before", &before.to_string(), "--yes"]).finish();
    assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["kept"]);
}

#[test]
fn prune_refuses_a_snapshot_with_bad_records() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "on_error = 'skip'");
    topic.send(&table.put_all(0..2).news());
    let before = (table.clock_ms + 1).to_string();
    let mut snapshot = table.snapshot().news();
    snapshot[0].payload = Some("garbled".into());
    topic.send(&snapshot);
    product.until_end().finish();
    let output = product.start(&["prune", "item", "--before", &before, "--yes"]).fail();
    assert_mentions(&output, &["1 rows have come back", "--accept-bad"]);
    assert_eq!(product.rows(), table.rows);

    let later = (table.clock_ms + 1).to_string();
    topic.send(&table.snapshot().news());
    product.until_end().finish();
    product.start(&["prune", "item", "--before", &later, "--yes"]).finish();
    assert_eq!(product.rows(), table.rows);
}
