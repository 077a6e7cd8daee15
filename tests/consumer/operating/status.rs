use serde_json::{Value, json};

use super::{fresh_table, garbage, last_json, run_with_newer_protocol};
use crate::rig::{Line, Product, Table, Topic, assert_mentions};
use crate::support::{Process, eventually};

/// Waits until the last report of `status --watch --json` has a first projection that `is_right`.
fn await_report(watch: &Process, is_right: impl Fn(&Value) -> bool) -> Value {
    eventually(|| {
        let output = watch.output();
        let mut reports = output.lines().rev().filter_map(|line| serde_json::from_str(line).ok());
        let last: Value = reports.next().ok_or("no report yet")?;
        Some(last["projections"][0].clone()).filter(&is_right).ok_or(last.to_string())
    })
}

fn await_states(watch: &Process, states: &[&str]) -> Value {
    await_report(watch, |report| {
        report["partitions"].as_array().unwrap().iter().map(|one| &one["state"]).eq(states)
    })
}

#[test]
fn it_shows_lag_without_a_consumer_then_a_rate_and_why_a_partition_stopped() {
    let settings = [("retention.ms", "172800000"), ("segment.ms", "3600000")];
    let topic = Topic::named(&crate::support::unique("items"), 2, &settings);
    let mut table = Table::new(2);
    topic.send(&table.put(0).put(2).put(4).news());
    let mut product = Product::on(&topic.name, "");
    let text = product.start(&["status"]).fail();
    let lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(lines[0], format!("item: group {}, no consumer is running", product.item_group()));
    assert_eq!(lines[1], "TOPIC PARTITION STATE LAG BEHIND RATE TOMBSTONES");
    assert_mentions(&lines[2], &[&format!("{} 0 no consumer 3 10m", topic.name), "0.0/s 3d 1h"]);
    assert_eq!(lines[3], format!("{} 1 no consumer 0 0s 0.0/s 3d 1h", topic.name));

    let watch = product.start(&["status", "--watch", "--json"]);
    await_states(&watch, &["no_consumer"; 2]);
    let _consumer = product.start(&["run"]);
    let report = await_states(&watch, &["live"; 2]);
    let [first, second] = [0, 1].map(|number| &report["partitions"][number]);
    assert_eq!((&report["consumers"], &first["lag_records"]), (&json!(1), &json!(0)));
    let rates = [first, second].map(|one| one["records_per_second"].as_f64().unwrap());
    assert!(rates[0] > 0.0 && rates[1] == 0.0, "{rates:?}");
    let healthy = product.start(&["status", "--json"]).finish();
    assert_eq!(last_json(&healthy)["projections"][0]["partitions"][0]["offset"], 3);

    topic.send(&[garbage(1)]);
    await_states(&watch, &["live", "stopped"]);
    product.redis.stop();
    topic.send(&table.put(0).news());
    let stalled = await_states(&watch, &["catching_up", "stopped"]);
    assert_mentions(&stalled["problems"].to_string(), &["Redis at", "unavailable"]);
    let why = format!("! {} partition 1: the record at offset 0 is bad", topic.name);
    assert_mentions(
        &product.start(&["status"]).fail(),
        &["catching up", &why, "ifnewer skip item"],
    );
}

#[test]
fn it_shows_what_redis_has_lost_and_knows_the_newer_group_protocol() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    topic.send(&table.put_all(0..4).news());
    let product = Product::on(&topic.name, "");
    product.until_end().finish();
    product.redis.run::<()>(&["FLUSHALL"]);
    let watch = product.start(&["status", "--watch", "--json"]);
    let forgotten = &await_states(&watch, &["no_consumer"])["partitions"][0];
    assert_eq!(forgotten["lag_records"], 4);
    assert_mentions(&forgotten["why"].to_string(), &["Redis lacks"]);

    // The rebuild cannot get past its first write.
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let _consumer = run_with_newer_protocol(&product);
    await_states(&watch, &["rebuilding"]);
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    product.await_rows(&table.rows);

    topic.await_committed(&product.item_group());
    topic.expire_before(0, 2);
    product.redis.run::<()>(&["FLUSHALL"]);
    let incomplete = &await_states(&watch, &["incomplete"])["partitions"][0];
    assert_mentions(&incomplete["why"].to_string(), &["execute-snapshot", "ifnewer prune item"]);
}

#[test]
fn it_names_a_missing_topic_and_a_start_that_would_be_refused() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    topic.send(&table.put_all(0..4).news());
    topic.expire_before(0, 2);
    let other =
        "[projections.other]\ntopics = 'absent'\nconnector = 'debezium'\nnamespace = 'shop'";
    let text = Product::on(&topic.name, other).start(&["status"]).fail();
    assert_mentions(&text, &["stopped", "allow_partial_view", "! the topic absent does not exist"]);
}

#[test]
fn a_patch_cache_that_has_lost_expired_records_is_not_shown_as_stopped() {
    let topic = Topic::new(1);
    let mut product = Product::with(&format!(
        "[projections.item]\ntopics = '{}'\nconnector = 'events'\nnamespace = 'shop'\n\
         kind = 'cache'\nversion = 'rev'\npatch = true",
        topic.name
    ));
    let patch = |rev: u8| Line::new(1, json!({ "rev": rev }));
    topic.send(&[patch(1)]);
    product.until_end().finish();
    product.redis.run::<()>(&["SAVE"]);
    topic.send(&[patch(2), patch(3)]);
    product.until_end().finish();
    topic.expire_before(0, 2);
    // Redis comes back from the older backup.
    product.redis.stop();
    product.redis.restart();

    let report = last_json(&product.start(&["status", "--json"]).fail());
    let partition = &report["projections"][0]["partitions"][0];
    assert_eq!((&partition["state"], &partition["offset"]), (&json!("no_consumer"), &json!(2)));
    assert_mentions(&product.until_end().finish(), &["reading it again from 2"]);
}
