//! `on_error`, `skip` and `dead-letters`.

use serde_json::json;

use crate::rig::{History, Line, Product, Table, Topic, UNCHANGED, assert_mentions};
use crate::support::{unique, wait_for};

#[test]
fn skip_resumes_a_running_consumer_and_names_the_key() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    let consumer = product.start(&["run"]);
    topic.send(&table.put_with(0, json!({ "body": "old" })).news());
    let outdated = table.rows["0"].clone();
    topic.send(&[Line::new(json!({ "id": 0 }), "garbage")]);
    consumer.await_output("is stopped");
    topic.send(&table.put_with(0, json!({ "body": UNCHANGED })).put_all(1..3).news());
    wait_for("the other partition", || product.rows().contains_key("1"));
    assert!(!product.rows().contains_key("2"));

    let output = consumer.output();
    let command: Vec<_> = output
        .split_once("with: ifnewer ")
        .unwrap()
        .1
        .split_once(';')
        .unwrap()
        .0
        .split(' ')
        .collect();
    assert_mentions(&product.start(&command).finish(), &["outdated shop:item:v1:0"]);
    topic.await_committed(&product.item_group());
    assert_eq!(
        (&product.rows()["0"], &product.rows()["2"]),
        (&outdated, &table.rows["2"]),
        "nothing is merged onto it"
    );
    topic.send(
        &table
            .put_with(0, json!({ "body": "new" }))
            .put_with(0, json!({ "body": UNCHANGED }))
            .news(),
    );
    product.await_rows(&table.rows);
    assert_mentions(&product.start(&command).fail(), &["passed offset 1"]);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_replay_merges_nothing_between_two_bad_records() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let (product, garbage) = (
        Product::on(&topic.name, "on_error = 'skip'"),
        vec![Line::new(json!({ "id": 1 }), "garbage")],
    );
    let history = History::record(&product.redis);
    let whole = table.put_with(1, json!({ "body": "old" })).news();
    topic.send(
        &[whole, garbage.clone(), table.put_with(1, json!({ "body": UNCHANGED })).news(), garbage]
            .concat(),
    );
    product.until_end().fail();
    product.start(&["replay", "item"]).finish();
    assert_eq!(product.rows()["1"]["rev"], 1);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn on_error_skip_counts_and_logs() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "on_error = 'skip'");
    let history = History::record(&product.redis);
    let keyless = Line { key: None, ..Table::new(1).put(5).log[0].clone() };
    let lines = table.put(1).put(1).news();
    topic.send(
        &[lines.clone(), vec![keyless], vec![Line::new(3, "{"); 100], lines, table.put(2).news()]
            .concat(),
    );
    let output = product.until_end().finish();
    assert_mentions(&output, &["offset 2 is bad", "no key", "1 stale, 0 passed over, 101 bad"]);
    assert!(output.lines().count() < 30);
    assert_eq!(product.rows(), table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_dead_letter_is_the_original_and_its_retry_undoes_nothing() {
    let (topic, letters, mut table) = (Topic::new(2), Topic::new(1), Table::new(2));
    let settings = format!("on_error = 'dead-letter'\ndead_letter_topic = '{}'\n", letters.name);
    let mut product = Product::on(&topic.name, &format!("{settings}types = {{ day = 'Date' }}"));
    let history = History::record(&product.redis);
    let word = json!({ "day": "today" });
    let mut lines = table
        .put_with(1, word.clone())
        .put_with(3, word.clone())
        .put_with(5, word)
        .put(3)
        .delete(5)
        .news();
    lines[0].headers = vec!["trace".into(), "abc".into()];
    topic.send(&lines);
    product.until_end().finish();

    let letter = &letters.read()[0];
    assert_eq!((&letter.key, &letter.payload), (&lines[0].key, &lines[0].payload));
    let headers = [
        "trace",
        "abc",
        "__connect.errors.topic",
        &topic.name,
        "__connect.errors.partition",
        "1",
        "__connect.errors.offset",
        "0",
    ];
    assert_eq!(letter.headers[..8], headers);
    let list = product.start(&["dead-letters", "list", "item"]).finish();
    assert_mentions(&list, &["partition 1 offset 2", "column \"day\""]);
    assert_mentions(&product.start(&["dead-letters", "retry", "item"]).fail(), &["3 bad"]);

    product.tables = product.tables.replace("types = { day = 'Date' }", "");
    assert_mentions(
        &product.start(&["dead-letters", "retry", "item"]).finish(),
        &["1 written, 0 deleted, 2 stale"],
    );
    assert_eq!((product.rows(), letters.read().len()), (table.rows, 3));
    product.start(&["verify", "item"]).finish();
    history.assert_only_forward(&product.redis, Product::PREFIX);

    product
        .set("PROJECTIONS__ITEM__REPLAY_WINDOW", "1m")
        .set("PROJECTIONS__ITEM__TOMBSTONE_TTL", "1m");
    assert_mentions(
        &product.start(&["dead-letters", "retry", "item"]).fail(),
        &["older than the tombstones", "3 refused"],
    );
}

#[test]
fn a_record_found_bad_only_in_redis_is_dead_lettered_to_a_new_topic() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "on_error = 'dead-letter'\nversion = 'rev'");
    assert_eq!(product.start(&["dead-letters", "list", "item"]).finish(), "");
    let mut lines = table.put(1).put(1).delete(1).put(2).news();
    let mut delete = lines[2].value();
    delete["before"]["rev"] = 1.into();
    lines[2].payload = Some(delete.to_string());
    topic.send(&lines);
    product.until_end().finish();
    assert_mentions(
        &product.start(&["dead-letters", "list", "item", "--json"]).finish(),
        &["\"offset\":2", "REPLICA IDENTITY FULL"],
    );
    assert_eq!(product.rows().into_keys().collect::<Vec<_>>(), ["1", "2"]);
}

#[test]
fn the_offset_stays_if_the_letter_cannot_be_written() {
    let (topic, letters) =
        (Topic::new(1), Topic::named(&unique("letters"), 1, &[("max.message.bytes", "100")]));
    let product = Product::on(
        &topic.name,
        &format!("on_error = 'dead-letter'\ndead_letter_topic = '{}'", letters.name),
    );
    topic.send(&[Table::new(1).put(1).news(), vec![Line::new(2, "garbage")]].concat());
    assert_mentions(
        &product.until_end().fail(),
        &["offset 1", "cannot be written to the dead-letter topic"],
    );
    assert_eq!(topic.committed(&product.item_group()), [1]);
}

#[test]
fn a_record_that_was_dead_lettered_twice_is_listed_and_retried_once() {
    let (topic, letters, mut table) = (Topic::new(1), Topic::new(1), Table::new(1));
    let settings = format!("on_error = 'dead-letter'\ndead_letter_topic = '{}'\n", letters.name);
    let mut product = Product::on(&topic.name, &format!("{settings}types = {{ day = 'Date' }}"));
    let word = json!({ "day": "today" });
    topic.send(&table.put_with(1, word.clone()).put_with(2, word).news());
    product.until_end().finish();
    product.redis.run::<()>(&["FLUSHALL"]);
    product.until_end().finish();
    assert_eq!(letters.read().len(), 4);

    assert_eq!(product.start(&["dead-letters", "list", "item"]).finish().lines().count(), 2);
    product.tables = product.tables.replace("types = { day = 'Date' }", "");
    let retry = product.start(&["dead-letters", "retry", "item"]).finish();
    assert_mentions(&retry, &["2 records: 2 written, 0 deleted, 0 stale"]);
    assert_eq!(product.rows(), table.rows);
}
