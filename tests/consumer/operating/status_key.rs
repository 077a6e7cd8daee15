//! The key that tells readers whether Redis is live.

use std::time::{Duration, SystemTime};

use ifnewer_store::{Client, Keyspace, Status};
use serde_json::{Value, json};

use super::{fresh_table, garbage};
use crate::redis_access::add_user;
use crate::rig::{Product, Topic};
use crate::support::eventually;

const KEY: &str = "ifnewer:status:shop:item:v1";

fn await_status(read: impl Fn() -> Option<Status>, is_right: impl Fn(&Status) -> bool) -> Status {
    eventually(|| {
        let status = read();
        status.clone().filter(&is_right).ok_or(format!("the status is {status:?}"))
    })
}

#[test]
fn it_follows_the_whole_group_and_claims_no_record_that_redis_lacks() {
    let (topic, mut table) = (Topic::new(2), fresh_table(2));
    let mut product = Product::on(&topic.name, "");
    add_user(&product.redis, "secret");
    let url = |user| product.redis.url().replace("//", &format!("//{user}:secret@"));
    let (consumer_url, client) = (url("ifnewer"), Client::redis(&url("application")).unwrap());
    product.set("REDIS__URL", consumer_url);
    let keyspace = Keyspace::new("shop", "item", 1).unwrap();
    let store = client.store::<i64, Value>(keyspace).build_blocking().unwrap();
    let read = || store.status().unwrap();
    assert_eq!(read(), None);

    topic.send(&table.put_all(0..4).news());
    let sent = SystemTime::now();
    let _consumers = [product.start(&["run"]), product.start(&["run"])];
    await_status(read, |status| status.is_live() && status.as_of >= sent);
    assert_eq!(product.rows(), table.rows);
    let stored: Value = serde_json::from_str(&product.redis.run::<String>(&["GET", KEY])).unwrap();
    assert_eq!(stored, json!({ "state": stored["state"], "as_of": stored["as_of"] }));
    assert!(stored["as_of"].as_str().unwrap().parse::<jiff::Timestamp>().is_ok(), "{stored}");
    assert!((1..=10_000).contains(&product.redis.run::<i64>(&["PTTL", KEY])));

    // Whichever member holds partition 1, the key must not pass the record at which it stops.
    topic.send(&[garbage(1)]);
    let stopped_at = SystemTime::now();
    let stopped = await_status(read, |status| {
        assert!(status.as_of <= stopped_at + Duration::from_millis(1), "{status:?}");
        status.state == "stopped"
    });
    assert_eq!(stopped.as_of, SystemTime::UNIX_EPOCH);
    assert_eq!(product.redis.run::<redis::Value>(&["ACL", "LOG"]), redis::Value::Array(vec![]));
}

#[test]
fn a_key_version_is_not_live_before_it_is_backfilled() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    topic.send(&table.put_all(0..2).news());
    let mut product = Product::on(&topic.name, "");
    product.until_end().finish();
    // A record is bad under this mapping, so the backfill of version 2 cannot finish.
    product.tables += "key_version = [1, 2]\nversions.2.expires_at = 'rev'";
    let _consumer = product.start(&["run"]);
    let client = Client::redis(&product.redis.url()).unwrap();
    let [old, new] = [1, 2].map(|version| {
        let keyspace = Keyspace::new("shop", "item", version).unwrap();
        client.store::<i64, Value>(keyspace).build_blocking().unwrap()
    });
    await_status(|| old.status().unwrap(), Status::is_live);
    let unfinished = await_status(|| new.status().unwrap(), |_| true);
    assert_eq!((&*unfinished.state, unfinished.as_of), ("rebuilding", SystemTime::UNIX_EPOCH));
}
