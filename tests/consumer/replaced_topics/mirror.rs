//! The runbook for a failover to a copy that the real MirrorMaker has made.

use serde_json::json;

use crate::rig::{History, Product, Table, Topic, assert_mentions};
use crate::support::{service, unique, wait_for};

/// Copies `original` into `copy`, whose name has the prefix `east.`, until `copy` has `records`.
fn mirror(original: &Topic, copy: &Topic, records: i64) {
    let bytes = "org.apache.kafka.connect.converters.ByteArrayConverter";
    let settings = json!({
        "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
        "topics": original.name,
        "source.cluster.alias": "east",
        "target.cluster.alias": "west",
        "source.cluster.bootstrap.servers": service("KAFKA_BROKERS"),
        "target.cluster.bootstrap.servers": service("KAFKA_BROKERS"),
        "key.converter": bytes,
        "value.converter": bytes,
        "offset-syncs.topic.replication.factor": 1,
        "sync.topic.acls.enabled": false,
    });
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let url = format!("{}/connectors/{}", service("CONNECT_URL"), unique("mirror"));
    let request = agent.put(format!("{url}/config")).content_type("application/json");
    request.send(settings.to_string()).unwrap();
    wait_for("the copy", || copy.watermarks().iter().map(|(_, end)| end).sum::<i64>() == records);
    agent.delete(url).call().unwrap();
}

#[test]
fn a_failover_to_a_mirror_steps_no_key_back_and_ends_complete() {
    let (original, mut table) = (Topic::new(1), Table::new(1));
    let copy = Topic::named(&format!("east.{}", original.name), 1, &[]);
    let mut product = Product::on(&original.name, "");
    let history = History::record(&product.redis);
    original.send(&table.put_body(0, "large").put_all(1..20).put_all(15..20).delete(19).news());
    product.until_end().finish();
    // The copy lacks the topic's beginning, and the consumers have not had its last record.
    original.expire_before(0, 20);
    original.send(&table.put(1).news());
    mirror(&original, &copy, 8);
    // This delete reaches neither Redis nor the copy.
    table.delete(2).news();
    // MirrorMaker translates the group's offset, and copies its metadata.
    copy.commit(&product.item_group(), 7, &original.commit_metadata(&product.item_group()));

    product.set("PROJECTIONS__ITEM__TOPICS", &copy.name);
    copy.send(&table.touch(0).put(3).news());
    let output = product.until_end().fail();
    assert_mentions(&output, &["the topic is a mirror"]);
    assert_eq!([&product.rows()["1"], &product.rows()["3"]], [&table.rows["1"], &table.rows["3"]]);
    product.mend(&output, &copy, &mut table);
    history.assert_only_forward(&product.redis, Product::PREFIX);

    product.redis.run::<()>(&["FLUSHALL"]);
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
}
