//! While a server is away, nothing is committed, lost or piled up.

use serde_json::json;

use crate::rig::{Product, Proxy, Redis, Table, Topic, assert_mentions};
use crate::support::{Process, service, wait_for};

#[test]
fn redis_away_for_longer_than_the_poll_interval() {
    let (topic, mut table) = (Topic::new(12), Table::new(12));
    let mut product = Product::on(&topic.name, "");
    let proxy = Proxy::to(format!("127.0.0.1:{}", product.redis.port));
    product.set("REDIS__URL", format!("redis://127.0.0.1:{}", proxy.port));
    product.set("KAFKA__PROPERTIES__MAX_POLL_INTERVAL_MS", 3000);
    let (consumer, group) = (product.start(&["run"]), product.item_group());
    topic.send(&table.put_all(0..6).news());
    topic.await_committed(&group);
    let before = topic.committed(&group);

    proxy.cut();
    let cut = std::time::Instant::now();
    // Several times what the consumer may hold.
    for id in 6..3000 {
        table.put_with(id, json!({ "text": "x".repeat(20_000) }));
    }
    topic.send(&table.news());
    consumer.await_output("Redis at");
    wait_for("twice the poll interval", || {
        assert_eq!(topic.members(&group), 1, "it left its group");
        cut.elapsed().as_secs() >= 8
    });
    assert_eq!(topic.committed(&group), before);

    proxy.mend();
    topic.await_committed(&group);
    assert!(product.rows() == table.rows);
    assert_eq!(consumer.output().matches("consuming").count(), 1, "{}", consumer.output());
}

#[test]
fn a_full_redis_is_waited_for() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    topic.send(&table.put_all(0..10).news());
    let consumer = product.until_end();
    consumer.await_output("OOM");
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
    consumer.finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn servers_that_come_up_late_are_waited_for() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let (mut product, kafka) = (Product::on(&topic.name, ""), Proxy::to(service("KAFKA_BROKERS")));
    topic.send(&table.put(1).news());
    kafka.cut();
    product.redis.stop();
    let consumer =
        product.set("KAFKA__BROKERS", format!("127.0.0.1:{}", kafka.port)).start(&["run"]);
    consumer.await_output("Redis at");
    product.redis.restart();
    consumer.await_output("Kafka at");
    kafka.mend();
    product.await_rows(&table.rows);
}

#[test]
fn sigterm_during_an_outage_commits_nothing_unconfirmed() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    let mut consumer = product.start(&["run"]);
    topic.send(&table.put(1).news());
    product.await_rows(&table.rows);
    topic.await_committed(&product.item_group());
    product.redis.stop();
    topic.send(&table.put(2).news());
    consumer.await_output("Redis at");
    consumer.signal("TERM");
    consumer.finish();
    assert_eq!(topic.committed(&product.item_group()), [1]);
}

#[test]
fn a_wrong_password_and_a_missing_topic_are_named() {
    let mut product = Product::on("no-such-topic", "");
    assert_mentions(&product.until_end().fail(), &["no-such-topic", "does not exist"]);
    let url = product.redis.url().replace("//", "//nobody:hunter2@");
    let output = product.set("REDIS__URL", url).start(&["run"]).fail();
    assert_mentions(&output, &["Redis at", "refused"]);
    assert!(!output.contains("hunter2"));
}

#[test]
fn writes_follow_a_slot_while_it_moves() {
    let ([from, to], mut table) = (Redis::cluster(), Table::new(1));
    let mut product = Product::on("items", "key = '{{one}}:{id}'");
    product.set("REDIS__URL", from.url()).run_file(&table.put_all(0..4).log).finish();
    let slot = from.run::<u16>(&["CLUSTER", "KEYSLOT", "{one}"]).to_string();
    let [from_id, to_id] = [&from, &to].map(|node| node.run::<String>(&["CLUSTER", "MYID"]));
    let migrate =
        |key| from.run::<()>(&["MIGRATE", "127.0.0.1", &to.port.to_string(), key, "0", "5000"]);
    to.run::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]);
    from.run::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]);
    ["{one}:0", "{one}:1"].into_iter().for_each(migrate);

    // Some keys have moved, some have not, and one is new.
    assert_mentions(
        &product.run_file(&table.put_all(0..5).log).finish(),
        &["5 written, 0 deleted, 4 stale"],
    );
    assert_mentions(&product.run_file(&table.log[..4]).finish(), &["4 stale"]);
    ["{one}:2", "{one}:3"].into_iter().for_each(migrate);
    for node in [&to, &from] {
        node.run::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]);
    }
    product.redis = to;
    assert_eq!(product.rows_at("{one}:"), table.rows);
}

/// It must end by itself, and not because the grace after the signal is over.
fn assert_ends_on_sigterm(mut process: Process) {
    process.signal("TERM");
    let output = process.fail();
    assert!(output.contains("interrupted") && !output.contains("leaving without"), "{output}");
}

#[test]
fn sigterm_ends_the_wait_for_longer_tombstones() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "replay_window = '1s'\ntombstone_ttl = '1s'");
    topic.send(&table.put(1).news());
    product.until_end().finish();
    // A backfill, a replay and a repair all begin with this write.
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    for command in [&["replay", "item"][..], &["verify", "item", "--repair"]] {
        let process = product.start(command);
        process.await_output("OOM");
        assert_ends_on_sigterm(process);
    }
}

#[test]
fn sigterm_ends_the_wait_for_a_pipe() {
    let product = Product::on("items", "");
    let path = product.folder.path().join("pipe");
    Process::spawn(std::process::Command::new("mkfifo").arg(&path), "").finish();
    let process = product.start(&["run", "--from-file", "pipe"]);
    // This returns once the process has opened the other end.
    let _writer = std::fs::File::create(path).unwrap();
    assert_ends_on_sigterm(process);
}

#[test]
fn sigterm_ends_a_repair_that_waits_for_redis() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put(1).news());
    product.until_end().finish();
    product.redis.run::<()>(&["DEL", "shop:item:v1:1"]);
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    let repair = product.start(&["verify", "item", "--repair"]);
    repair.await_output("OOM");
    assert_ends_on_sigterm(repair);
}
