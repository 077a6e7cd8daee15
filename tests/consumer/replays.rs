//! Old records come again, and no reader can tell.

use serde_json::{Value, json};

use crate::rig::{History, Product, Table, Topic, assert_mentions};
use crate::support::wait_for;

/// A consumed topic whose deleted rows' tombstones have all expired.
fn with_expired_tombstones() -> (Topic, Table, Product, History) {
    let (topic, mut table) = (Topic::new(3), Table::new(3));
    // Long enough that a row and its delete never share a batch.
    let padding = json!({ "text": "x".repeat(2000) });
    (0..3000).fold(&mut table, |table, id| table.put_with(id, padding.clone()));
    topic.send(&(0..3000).step_by(10).fold(&mut table, Table::delete).put(10).put(11).news());
    let product = Product::on(&topic.name, "replay_window = '200ms'\ntombstone_ttl = '300ms'");
    let history = History::record(&product.redis);
    product.until_end().finish();
    wait_for("the tombstones to expire", || {
        product.redis.run::<Vec<String>>(&["KEYS", "shop:*"]).len() == table.rows.len()
    });
    (topic, table, product, history)
}

fn summary(output: &str) -> Value {
    serde_json::from_str(output.lines().find(|line| line.starts_with('{')).unwrap()).unwrap()
}

#[test]
fn a_replay_beside_live_traffic_mends_and_revives_nothing() {
    let (topic, mut table, product, history) = with_expired_tombstones();
    let _live = product.start(&["run"]);
    wait_for("the consumer", || topic.members(&product.item_group()) == 1);
    product.redis.run::<()>(&["DEL", "shop:item:v1:7"]);

    let mut interrupted = product.start(&["replay", "item", "--rate", "500"]);
    interrupted.await_output("rows:");
    topic.send(&table.put_all(100..200).delete(101).news());
    interrupted.signal("INT");
    assert_mentions(&interrupted.fail(), &["interrupted"]);
    product.start(&["replay", "item"]).finish();

    product.await_rows(&table.rows);
    assert_eq!(topic.members(&product.item_group()), 1);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_reset_of_the_groups_offsets_or_a_new_group_revives_nothing() {
    for is_new_group in [false, true] {
        let (topic, table, mut product, history) = with_expired_tombstones();
        if is_new_group {
            product.rerun();
        } else {
            topic.reset(&product.item_group(), 0);
            assert_mentions(&product.until_end().finish(), &["3602 records"]);
        }
        assert!(product.rows() == table.rows);
        topic.await_committed(&product.item_group());
        history.assert_only_forward(&product.redis, Product::PREFIX);
    }
}

#[test]
fn a_replay_has_a_start_a_dry_run_and_an_end_at_the_group() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    topic.send(&table.put_all(0..10).delete(0).news());
    assert_mentions(&product.start(&["replay", "item"]).fail(), &["no offsets"]);
    product.until_end().finish();
    let (consumed, committed) = (table.rows.clone(), topic.committed(&product.item_group()));
    topic.send(&table.put(10).news());
    product.redis.run::<()>(&["FLUSHALL"]);
    let replay = |more: &[&str]| {
        summary(&product.start(&[&["replay", "item", "--json"], more].concat()).finish())
    };

    assert_eq!(replay(&["--dry-run"])["records"], 12);
    assert_eq!(product.redis.run::<u64>(&["DBSIZE"]), 0);
    assert_eq!(replay(&["--from", "1:4"])["written"], 1);
    let time = jiff::Timestamp::from_millisecond(table.log[6].ts).unwrap().to_string();
    let since = replay(&["--from", &time]);
    assert_eq!([&since["written"], &since["deleted"], &since["stale"]], [3, 1, 2]);
    assert_eq!(replay(&[])["written"], 5);
    assert_eq!((product.rows(), topic.committed(&product.item_group())), (consumed, committed));
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_replay_from_the_middle_merges_nothing_onto_a_key_that_missed_a_record() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put_with(1, json!({ "body": "old" })).news());
    product.until_end().finish();
    let old: String = product.redis.run(&["GET", "shop:item:v1:1"]);
    topic.send(
        &table
            .put_with(1, json!({ "body": "new" }))
            .put_with(1, json!({ "body": "__debezium_unavailable_value" }))
            .news(),
    );
    product.until_end().finish();

    product.redis.run::<()>(&["SET", "shop:item:v1:1", &old]);
    assert_mentions(
        &product.start(&["replay", "item", "--from", "0:2"]).finish(),
        &["may have missed"],
    );
    assert_eq!(product.rows()["1"]["rev"], 1);
    product.start(&["replay", "item"]).finish();
    assert_eq!(product.rows(), table.rows);
}
