//! Moving from one key version to the next: backfill, deletes, `migrate` and retiring.

use ifnewer::store::{Client, Keyspace, Migration};
use serde_json::{Value, json};

use crate::rig::{
    History, Product, Rows, Table, Topic, UNCHANGED, advised_command, assert_mentions,
};
use crate::support::{eventually, wait_for};

const V2: &str = "shop:item:v2:";
const RENAMED: &str = "versions.2.rename = { rev = 'revision' }";

pub fn renamed(rows: &Rows) -> Rows {
    let mut rows = rows.clone();
    for row in rows.values_mut() {
        row["revision"] = row.as_object_mut().unwrap().remove("rev").unwrap();
    }
    rows
}

impl Product {
    pub fn write_versions(&mut self, versions: &str) -> &mut Self {
        self.set("PROJECTIONS__ITEM__KEY_VERSION", versions)
    }

    pub fn standing(&self) -> Value {
        let output = self.start(&["migrate", "item", "--json", "--window", "1s"]).finish();
        serde_json::from_str(output.lines().last().unwrap()).unwrap()
    }

    fn retire(&self, more: &[&str]) -> crate::support::Process {
        self.start(&[&["migrate", "item", "--window", "1s", "--retire", "1"], more].concat())
    }
}

#[test]
fn migrate_guides_through_each_phase_and_refuses_to_retire_early() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let mut product = Product::on(&topic.name, RENAMED);
    topic.send(&table.put_all(0..40).delete(3).news());
    product.until_end().finish();
    assert_eq!(product.standing()["phase"], "done");
    assert_mentions(&product.retire(&["--yes", "--force"]).fail(), &["is the newest"]);

    let refusal = product.write_versions("1,2").retire(&["--yes"]).fail();
    assert_mentions(
        &refusal,
        &["backfill of v2 is unfinished", "still written", "rate is unknown"],
    );
    let output = product.until_end().finish();
    assert!(!output.contains("mapping has changed") && output.contains(" 0 records"), "{output}");
    assert_eq!((product.rows(), product.rows_at(V2)), (table.rows.clone(), renamed(&table.rows)));
    let text = product.start(&["migrate", "item"]).finish();
    assert_mentions(&text, &["dual write", "100.0% of v2", "next: v1 is still written"]);

    // The consumers' commits count, as well as the configuration.
    assert_mentions(&product.write_versions("2").retire(&["--yes"]).fail(), &["still written"]);
    let mut consumer = product.start(&["run"]);
    wait_for("dual read", || product.standing()["phase"] == "dual-read");

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = Client::redis(&product.redis.url()).unwrap();
    let declare =
        |version| client.store::<i64, Value>(Keyspace::new("shop", "item", version).unwrap());
    let reader = declare(2).migrating(Migration::dual_read(1, |old: Value| old));
    let reader = runtime.block_on(reader.build()).unwrap().blocking();
    // The consumer would restore the row before the reader has missed it.
    consumer.signal("STOP");
    product.redis.run::<()>(&["DEL", "shop:item:v2:1"]);
    assert_eq!(reader.get_all(&[1, 2]).unwrap().iter().flatten().count(), 2);
    consumer.signal("CONT");
    wait_for("the readers' report", || product.standing()["fallback_rate"] == 0.5);
    assert_mentions(&product.retire(&["--yes"]).fail(), &["50.0%", "above 5%"]);

    eventually(|| {
        // An invalidation makes each read count.
        topic.send(&table.put_all(4..40).news());
        reader.get_all(&Vec::from_iter(4..40)).unwrap();
        let next = product.standing()["next"].take();
        (next == "run: ifnewer migrate item --retire 1").then_some(()).ok_or(next.to_string())
    });
    assert_mentions(&product.retire(&[]).fail(), &["shop:item:v1:*", "--yes"]);
    assert_mentions(&product.retire(&["--yes"]).finish(), &["40 keys were removed"]);
    assert_eq!(product.standing()["phase"], "done");
    assert!(
        runtime.block_on(declare(1).build()).is_err_and(|it| it.to_string().contains("retired"))
    );
    assert_mentions(&product.write_versions("1").until_end().fail(), &["key_version is retired"]);
}

#[test]
fn removals_reach_a_version_that_is_no_longer_written_oldest_first_until_it_is_retired() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "filter = '!has(row.hidden)'");
    topic.send(&table.put_all(0..5).news());
    product.until_end().finish();
    let consumer = product.write_versions("2").start(&["run"]);
    product.await_rows_at(V2, &table.rows);

    let mut old = table.rows.clone();
    let mut monitor = product.redis.connect().unwrap();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();
    topic.send(&table.delete(0).put_with(1, json!({ "hidden": true })).put(2).put(9).news());
    old.retain(|id, _| !["0", "1"].contains(&id.as_str()));
    table.rows.remove("1");
    product.await_rows_at(V2, &table.rows);
    assert_eq!(product.rows(), old);
    let lines = std::iter::repeat_with(|| format!("{:?}", monitor.recv_response().unwrap()));
    let first =
        lines.filter(|line| line.contains("SET")).find(|line| line.contains("\"shop:item:v"));
    assert_mentions(&first.unwrap(), &["shop:item:v1:0"]);

    topic.send(&table.truncate().put(7).news());
    product.await_rows_at(V2, &table.rows);
    assert_eq!(product.rows(), Rows::new());

    product.retire(&["--force", "--yes"]).finish();
    consumer.await_output("key version 1 is retired");
    topic.send(&table.delete(7).news());
    product.await_rows_at(V2, &table.rows);
    assert_eq!(product.redis.run::<Vec<String>>(&["KEYS", "shop:item:v1:*"]), [""; 0]);
}

#[test]
fn an_interrupted_retirement_is_unfinished_until_it_is_run_again() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    topic.send(&table.put_all(0..3000).news());
    product.until_end().finish();
    product.write_versions("2").until_end().finish();
    let mut retiring = product.retire(&["--force", "--yes", "--rate", "10"]);
    wait_for("the first removals", || product.rows().len() < 3000);
    retiring.kill();
    assert!(!product.rows().is_empty());
    assert_eq!(product.standing()["phase"], "retiring");

    let report = product.start(&["migrate", "item"]).finish();
    product.start(&[advised_command(&report, "migrate"), vec!["--yes"]].concat()).finish();
    assert!(product.rows().is_empty());
    assert_eq!(product.standing()["phase"], "done");
}

#[test]
fn a_version_of_another_layout_is_left_alone() {
    let (mut product, mut table) = (Product::on("items", ""), Table::new(1));
    product.run_file(&table.put_all(0..3).log).finish();
    let old = product.rows();
    product.write_versions("2").set("PROJECTIONS__ITEM__LAYOUT", "hash");
    assert_mentions(
        &product.run_file(&table.delete(1).log).finish(),
        &["another layout", "--retire 1"],
    );
    assert_eq!(product.rows(), old);
}

#[test]
fn merges_and_live_changes_go_on_through_a_backfill_and_its_restart() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    let mut product = Product::on(&topic.name, RENAMED);
    let mut change = |ids: std::ops::Range<i32>, body: &str| {
        topic.send(
            &ids.fold(&mut table, |table, id| table.put_with(id, json!({ "body": body }))).news(),
        );
    };
    change(0..4000, "large");
    product.until_end().finish();
    let mut consumer = product.write_versions("1,2").start(&["run"]);
    consumer.await_output("backfilling");
    change(3000..4000, UNCHANGED);
    consumer.kill();

    let consumer = product.start(&["run"]);
    let mut round = 0;
    wait_for("the backfill", || {
        round = (round + 50) % 4000;
        change(round..round + 50, UNCHANGED);
        consumer.output().contains("is finished") || product.standing()["backfill"] == 1.0
    });
    change(0..4000, UNCHANGED);
    product.await_rows(&table.rows);
    product.await_rows_at(V2, &renamed(&table.rows));
    assert!(!consumer.output().contains("is bad"), "{}", consumer.output());
}

#[test]
fn where_the_topic_does_not_reach_back_rows_come_from_the_old_keys() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mapping = "versions.1.rename = { rev = 'r' }\nversions.3.drop = ['r']";
    let mut product = Product::on(&topic.name, &format!("{RENAMED}\n{mapping}"));
    table.put_with(0, json!({ "body": "large" })).put_all(1..10).delete(2);
    topic.send(&table.put_with(0, json!({ "body": UNCHANGED })).put(11).news());
    product.until_end().finish();
    topic.expire_before(0, 12);
    let output = product.write_versions("1,2").until_end().finish();
    assert!(!output.contains("incomplete"), "{output}");
    assert_eq!(product.rows_at(V2), renamed(&table.rows));
    let version = |key| {
        serde_json::from_str::<Value>(&product.redis.run::<String>(&["GET", key])).unwrap()["version"].take()
    };
    assert_eq!(version("shop:item:v2:5"), version("shop:item:v1:5"));
}

#[test]
fn what_neither_the_topic_nor_the_old_keys_have_is_reported() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "versions.1.drop = ['rev']");
    topic.send(&table.put_all(0..6).news());
    product.until_end().finish();
    topic.expire_before(0, 4);
    let output = product.write_versions("1,2").until_end().fail();
    assert_mentions(&output, &["cannot be filled from shop:item:v1:*", "item is incomplete"]);
    assert!(product.rows_at(V2).keys().eq(["4", "5"]));
    assert_mentions(&product.retire(&["--yes"]).fail(), &["lacks rows"]);
}

#[test]
fn a_backfill_shows_no_deleted_or_pruned_row_and_is_healed_if_redis_forgets_it() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    topic.send(&table.put(0).news());
    let pruned = (table.clock_ms + 1).to_string();
    topic.send(&table.put_all(1..20).put_all(1..20).delete(5).news());
    product.until_end().finish();
    product.start(&["prune", "item", "--before", &pruned, "--yes"]).finish();
    table.rows.remove("0");
    product.redis.run::<()>(&["SAVE"]);

    for _ in 0..2 {
        let history = History::record(&product.redis);
        product.write_versions("1,2").until_end().finish();
        assert_eq!(product.rows_at(V2), table.rows);
        let writes = history.finish(&product.redis, V2);
        assert!(writes["0"].iter().chain(&writes["5"]).all(Option::is_none), "{writes:?}");
        product.redis.restart();
    }
}

#[test]
fn a_record_that_only_the_new_mapping_finds_bad_stops_the_backfill() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "versions.2.filter = 'size > 0'");
    let sized = json!({ "size": 1 });
    topic.send(&table.put_with(0, sized.clone()).put(1).put_with(2, sized).news());
    product.until_end().finish();
    assert_mentions(
        &product.write_versions("1,2").until_end().fail(),
        &["backfill", "offset 1 is bad"],
    );
    product.start(&["skip", "item", "--partition", "0", "--offset", "1", "--yes"]).finish();
    product.until_end().finish();
    assert!(product.rows_at(V2).keys().eq(["0", "2"]));
}
