//! `verify`, `verify --repair` and `adopt`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use crate::rig::{
    History, Line, Product, Table, Topic, UNCHANGED, advised_command, assert_mentions,
};

#[test]
fn each_kind_of_difference_is_listed_and_repaired() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    let key = |id: i32| format!("shop:item:v1:{id}");
    topic.send(
        &table
            .put_all(20..25)
            .truncate()
            .put_all(0..8)
            .put_with(1, json!({ "body": "long" }))
            .news(),
    );
    product.until_end().finish();
    let old: Vec<String> = product.redis.run(&["MGET", &key(2), &key(3), &key(4)]);
    topic.send(&table.put_with(1, json!({ "body": UNCHANGED })).put(2).delete(3).delete(7).news());
    product.until_end().finish();
    assert_mentions(&product.start(&["verify", "item"]).finish(), &["13 keys: 0 missing"]);

    product.redis.run::<()>(&["DEL", &key(1), &key(6), &key(7)]);
    product.redis.run::<()>(&[
        "MSET",
        &key(2),
        &old[0],
        &key(3),
        &old[1],
        &key(4),
        &old[2].replace("rev", "ver"),
        &key(5),
        "mine",
        &key(99),
        &old[0],
    ]);
    product.redis.run::<()>(&["HSET", &key(6), "a", "b"]);
    let output = product.start(&["verify", "item"]).fail();
    for (difference, id) in [
        ("missing  ", 1),
        ("outdated ", 2),
        ("undeleted", 3),
        ("altered  ", 4),
        ("altered  ", 5),
        ("missing  ", 6),
    ] {
        assert_mentions(&output, &[&format!("{difference}  {}\n", key(id))]);
    }
    let unchecked = "1 stored rows were not checked";
    assert_mentions(
        &product.start(&["verify", "item", "--repair"]).fail(),
        &["6 repaired", unchecked],
    );
    assert_mentions(
        &product.start(&["verify", "item"]).fail(),
        &["0 missing, 0 outdated", unchecked],
    );
    let mut rows = product.rows();
    assert!(rows.remove("99").is_some(), "a key that the topic does not mention stays");
    assert_eq!(rows, table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_flushed_redis_is_rebuilt_in_every_layout() {
    for layout in ["entry", "string", "hash"] {
        let (topic, mut table) = (Topic::new(2), Table::new(2));
        let product = Product::on(&topic.name, &format!("layout = '{layout}'"));
        topic.send(
            &table
                .put_all(0..50)
                .truncate()
                .put_all(40..300)
                .put_with(41, json!({ "a": null, "b": [1] }))
                .delete(42)
                .news(),
        );
        product.until_end().finish();
        product.redis.run::<()>(&["FLUSHALL"]);
        let report: Value = serde_json::from_str(
            product.start(&["verify", "item", "--json"]).fail().lines().last().unwrap(),
        )
        .unwrap();
        assert_eq!(
            (&report["missing"], report["differences"].as_array().unwrap().len()),
            (&json!(259), 259)
        );
        product.start(&["verify", "item", "--repair"]).finish();
        product.start(&["verify", "item"]).finish();
        assert_eq!(product.redis.run::<Vec<String>>(&["KEYS", "shop:*"]).len(), 259, "{layout}");
    }
}

#[test]
fn live_traffic_raises_no_alarm_and_is_never_undone() {
    let (topic, mut table, is_done) = (Topic::new(3), Table::new(3), AtomicBool::new(false));
    let product = Product::on(&topic.name, "");
    let (history, _live) = (History::record(&product.redis), product.start(&["run"]));
    topic.send(&table.put_all(0..200).news());
    let outputs = std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (0..2000).take_while(|_| !is_done.load(Relaxed)) {
                topic.send(&table.put_all(0..30).delete(round % 30).news());
                if round % 100 == 99 {
                    topic.send(&table.truncate().news());
                }
            }
        });
        let outputs =
            [&["verify", "item"][..], &["verify", "item", "--repair"], &["verify", "item"]]
                .map(|command| product.start(command).finish());
        is_done.store(true, Relaxed);
        outputs
    });
    for output in outputs {
        assert_mentions(&output, &["0 missing, 0 outdated, 0 altered, 0 undeleted"]);
    }
    product.await_rows(&table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_new_filter_is_noticed_and_applied_by_repair() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    topic.send(
        &table.put_with(1, json!({ "pin": "1234" })).put_with(2, json!({ "pin": "1" })).news(),
    );
    assert!(!product.until_end().finish().contains("--repair"));
    product.set("PROJECTIONS__ITEM__MASK", "pin").set("PROJECTIONS__ITEM__FILTER", "id == 1");
    assert_mentions(
        &product.until_end().finish(),
        &["mapping has changed", "ifnewer verify item --repair"],
    );
    assert_mentions(
        &product.start(&["verify", "item", "--repair"]).finish(),
        &["0 altered, 1 undeleted"],
    );
    assert_eq!(json!(product.rows()), json!({ "1": { "id": 1, "rev": 1, "pin": "***" } }));
    assert!(!product.until_end().finish().contains("--repair"));
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_value_that_the_topic_no_longer_implies_is_left_alone() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(
        &table
            .put(2)
            .put_with(1, json!({ "body": "long" }))
            .put_with(1, json!({ "body": UNCHANGED }))
            .news(),
    );
    product.until_end().finish();
    topic.expire_before(0, 2);
    assert_mentions(
        &product.start(&["verify", "item", "--repair"]).fail(),
        &["0 repaired", "1 keys were not checked"],
    );
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn adopt_gives_each_key_its_last_change_only() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let product = Product::on(&topic.name, "layout = 'string'");
    let key = |id: &str| format!("shop:item:v1:{id}");
    let long = json!({ "body": "x".repeat(2000) });
    topic.send(&table.put_with(0, long.clone()).news());
    topic.expire_before(0, 1);
    topic.send(
        &(0..3000)
            .fold(&mut table, |table, step| table.put_with(1 + step % 5, long.clone()))
            .news(),
    );
    for (id, row) in &table.rows {
        product.redis.run::<()>(&["SET", &key(id), &row.to_string()]);
    }
    topic.send(&table.put(1).delete(2).news());

    let history = History::record(&product.redis);
    assert_mentions(&product.start(&["adopt", "item"]).fail(), &["--yes"]);
    assert_mentions(
        &product.start(&["adopt", "item", "--yes"]).finish(),
        &["5 of the topic's 5 keys", "1 others"],
    );
    let writes = history.finish(&product.redis, Product::PREFIX);
    assert_eq!(
        writes.values().map(Vec::len).collect::<Vec<_>>(),
        [1; 5],
        "each live key is written once"
    );
    assert_mentions(&product.start(&["adopt", "item", "--yes"]).fail(), &["already"]);

    topic.send(&table.put_with(0, json!({ "body": UNCHANGED })).news());
    assert_mentions(&product.until_end().finish(), &["1 records"]);
    for id in 0..6 {
        let row: Option<String> = product.redis.run(&["GET", &key(&id.to_string())]);
        assert_eq!(
            row.map(|row| serde_json::from_str::<Value>(&row).unwrap()).as_ref(),
            table.rows.get(&id.to_string())
        );
    }
}

#[test]
fn get_explains_which_record_wrote_a_key() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let product = Product::on(&topic.name, "version = 'rev'");
    let lines: Vec<Line> = table.put_all(0..4).delete(2).news();
    topic.send(&lines);
    product.until_end().finish();
    let (record, time) = (
        format!("topic {} partition 1 offset 1", topic.name),
        jiff::Timestamp::from_millisecond(lines[3].ts).unwrap(),
    );
    assert_mentions(
        &product.start(&["get", "item", "3"]).finish(),
        &[&record, &time.to_string(), "lsn 9007199254740996", "[4]", "never"],
    );
    assert_mentions(
        &product.start(&["get", "item", "2"]).fail(),
        &["deleted", "partition 0 offset 2", "in 14days"],
    );
}

#[test]
fn repair_leaves_a_fold_that_began_in_an_earlier_topic() {
    let mut topic = Topic::new(1);
    let mut product = Product::on(&topic.name, "patch = true");
    product.set("PROJECTIONS__ITEM__CONNECTOR", "events");
    for patch in [json!({ "a": 1 }), json!({ "b": 2 })] {
        topic.recreate();
        topic.send(&[Line::new("k", patch)]);
        product.until_end().finish();
    }
    assert_mentions(
        &product.start(&["verify", "item", "--repair"]).fail(),
        &["1 keys were not checked"],
    );
    assert_eq!(product.rows()["k"], json!({ "a": 1, "b": 2 }));
}

#[test]
fn adopt_refuses_a_topic_with_bad_records() {
    let topic = Topic::new(1);
    let product = Product::on(&topic.name, "");
    topic.send(
        &[Table::new(1).put(1).news(), vec![Line::new(json!({ "id": 1 }), "garbage")]].concat(),
    );
    assert_mentions(
        &product.start(&["adopt", "item", "--yes"]).fail(),
        &["1 records are bad", "--accept-bad"],
    );
    assert!(product.rows().is_empty());
    product.start(&["adopt", "item", "--yes", "--accept-bad"]).finish();
}

#[test]
fn the_advice_for_another_programs_key_works() {
    for adopts in [false, true] {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let product = Product::on(&topic.name, "on_error = 'skip'");
        product.redis.run::<()>(&["SET", "shop:item:v1:1", "mine"]);
        topic.send(&table.put_all(0..3).news());
        let output = product.until_end().fail();
        assert_mentions(&output, &["\"shop:item:v1:1\"", "delete it"]);
        assert!(!output.contains("on_error"), "{output}");
        if adopts {
            product.start(&advised_command(&output, "adopt")).finish();
        } else {
            product.redis.run::<()>(&["DEL", "shop:item:v1:1"]);
        }
        let _consumer = product.start(&["run"]);
        product.await_rows(&table.rows);
        product.await_state("live");
    }
}
