//! What an ordinary client finds in each layout.

use std::collections::BTreeMap;
use std::time::Duration;

use ifnewer_store::{Condition, Conflict, Layout, Outcome, Store, Write};
use redis::Commands;
use serde_json::{Value, json};

use crate::{connect, prefix, service, store_at};

const MINUTE: Duration = Duration::from_secs(60);

#[tokio::test]
async fn a_hash_has_a_field_for_each_column_that_is_not_null() {
    let (store, key) = (store_at("REDIS_URL").with_layout(Layout::Hash), prefix());
    let fields = || {
        json!(connect(&service("REDIS_URL")).hgetall::<_, BTreeMap<String, String>>(&key).unwrap())
    };
    let wide: Value = (0..5000).map(|column| (column.to_string(), json!("x"))).collect();
    for (version, (row, expected)) in (1..).zip([
        (
            json!({ "a": "1", "b": 9_007_199_254_740_993_u64, "c": [1], "d\"": "\n" }),
            json!({ "a": "1", "b": "9007199254740993", "c": "[1]", "d\"": "\n" }),
        ),
        (json!({ "a": null, "b": true }), json!({ "b": "true" })),
        (wide.clone(), wide),
    ]) {
        store.write(&[Write::put(&key, &row.to_string(), version.into())]).await.unwrap();
        assert_eq!(fields(), expected);
        let read = store.get_versioned(&[&key]).await.unwrap().remove(0).unwrap().unwrap();
        assert_eq!(serde_json::from_str::<Value>(&read.value).unwrap(), row);
    }
    store.write(&[Write::delete(&key, 9.into(), MINUTE)]).await.unwrap();
    assert_eq!(fields(), json!({}));
}

#[tokio::test]
async fn a_string_is_the_bare_value_and_a_delete_leaves_nothing() {
    let (store, key) = (store_at("REDIS_URL").with_layout(Layout::String), prefix());
    let read = || connect(&service("REDIS_URL")).get::<_, Option<String>>(&key).unwrap();
    store.write(&[Write::put(&key, r#"{"a":1}"#, 1.into())]).await.unwrap();
    assert_eq!(read().as_deref(), Some(r#"{"a":1}"#));
    store
        .write(&[Write::delete(&key, 2.into(), MINUTE), Write::put(&key, "1", 1.into())])
        .await
        .unwrap();
    assert_eq!(read(), None);
}

#[tokio::test]
async fn a_sibling_shares_its_keys_slot_whatever_braces_that_has() {
    let (store, prefix) = (store_at("REDIS_CLUSTER_URL").with_layout(Layout::String), prefix());
    let keys = ["a", "{a}", "{}a", "a}b", "}{a", "{a"].map(|id| format!("{prefix}{id}"));
    let writes: Vec<_> = keys.iter().map(|key| Write::put(key, "1", 1.into())).collect();
    assert_eq!(store.write(&writes).await.unwrap(), [Ok(Outcome::Written); 6]);
}

#[tokio::test]
async fn foreign_content_is_kept_until_it_is_taken_over() {
    for layout in [Layout::Entry, Layout::FencedEntry, Layout::String, Layout::Hash] {
        let (store, prefix) = (store_at("REDIS_URL").with_layout(layout), prefix());
        let keys = ["string", "hash", "deleted"].map(|id| format!("{prefix}{id}"));
        store.write(&[Write::delete(&keys[2], 1.into(), MINUTE)]).await.unwrap();
        let mut redis = connect(&service("REDIS_URL"));
        redis.mset::<_, _, ()>(&[(&keys[0], "7"), (&keys[2], "7")]).unwrap();
        redis.hset::<_, _, _, ()>(&keys[1], "a", "b").unwrap();

        let mut writes = keys.each_ref().map(|key| Write::put(key, r#"{"c":1}"#, 2.into()));
        assert_eq!(store.write(&writes).await.unwrap(), [Err(Conflict::Foreign); 3], "{layout:?}");
        let (at, content) = if layout == Layout::Hash { (1, r#"{"a":"b"}"#) } else { (0, "7") };
        assert_eq!(store.foreign_values(&[&keys[at]]).await.unwrap(), [Some(content.into())]);
        writes.iter_mut().for_each(|write| write.condition = Condition::Takeover);
        assert_eq!(store.write(&writes).await.unwrap(), [Ok(Outcome::Written); 3]);
        let older = Write { version: 1.into(), ..writes[0] };
        assert_eq!(store.write(&[older]).await.unwrap(), [Ok(Outcome::Stale(2.into()))]);
    }
}

#[tokio::test]
async fn a_version_outlives_its_value() {
    for backend in [store_at("REDIS_URL"), Store::memory()] {
        for layout in [Layout::FencedEntry, Layout::String, Layout::Hash] {
            let (store, key) = (backend.with_layout(layout), prefix());
            let brief = Write {
                ttl: Some(Duration::from_millis(5)),
                fence: MINUTE,
                ..Write::put(&key, r#"{"a":1}"#, 2.into())
            };
            store.write(&[brief]).await.unwrap();
            while store.get_versioned(&[&key]).await.unwrap() != [Ok(None)] {
                tokio::task::yield_now().await;
            }
            assert_eq!(
                store.write(&[Write::put(&key, "1", 1.into())]).await.unwrap(),
                [Ok(Outcome::Stale(2.into()))]
            );
        }
    }
}

async fn scanned(store: &Store, prefix: &str) -> Vec<String> {
    let (mut scan, mut keys) = (store.scan(prefix), Vec::new());
    while let Some(page) = scan.next_page().await.unwrap() {
        keys.extend(page);
    }
    keys.sort();
    keys.dedup();
    keys
}

async fn value_of(store: &Store, key: &str) -> Option<String> {
    let entry = store.entries(&[key]).await.unwrap().remove(0).unwrap();
    assert_eq!(store.entries_within(&[key], 1).await.unwrap(), [Ok(entry.clone())]);
    assert_eq!(store.versions(&[key]).await.unwrap(), [Ok(entry.as_ref().map(|it| it.head()))]);
    entry?.value
}

#[tokio::test]
async fn a_hash_row_without_fields_is_live() {
    for server in ["REDIS_URL", "REDIS_CLUSTER_URL"] {
        let (store, prefix) = (store_at(server).with_layout(Layout::Hash), prefix());
        let key = format!("{prefix}1");
        let rows = [r#"{"a":null}"#, r#"{"a":"b"}"#, "{}", "null", r#"{"a\":1,":null,"b":null}"#];
        for (version, row) in (1..).zip(rows) {
            store.write(&[Write::put(&key, row, version.into())]).await.unwrap();
            assert_eq!(value_of(&store, &key).await.as_deref(), Some(row));
        }
        assert_eq!(scanned(&store, &prefix).await, [key.as_str()]);
        store.write(&[Write::delete(&key, 9.into(), MINUTE)]).await.unwrap();
        assert_eq!(value_of(&store, &key).await, None);
        assert_eq!(scanned(&store, &prefix).await, [""; 0]);
    }
}

#[tokio::test]
async fn a_hash_row_without_fields_expires_before_its_version() {
    let (store, key) = (store_at("REDIS_URL").with_layout(Layout::Hash), prefix());
    let put = |version: i64, ttl| Write {
        ttl: Some(ttl),
        fence: 60 * MINUTE,
        ..Write::put(&key, "{}", version.into())
    };
    store.write(&[put(1, 10 * MINUTE)]).await.unwrap();
    assert_eq!(value_of(&store, &key).await.as_deref(), Some("{}"));
    assert!((MINUTE..=10 * MINUTE).contains(&store.time_to_live(&key).await.unwrap().unwrap()));

    store.write(&[put(2, Duration::from_millis(5))]).await.unwrap();
    while store.get_versioned(&[&key]).await.unwrap() != [Ok(None)] {
        tokio::task::yield_now().await;
    }
    assert_eq!(store.write(&[put(1, MINUTE)]).await.unwrap(), [Ok(Outcome::Stale(2.into()))]);
}

#[tokio::test]
async fn a_hash_that_is_gone_is_not_taken_for_a_row_without_fields() {
    let (store, key) = (store_at("REDIS_URL").with_layout(Layout::Hash), prefix());
    for (version, row) in (1..).zip([r#"{"a":"b"}"#, r#"{"a":"b","c":null}"#, r#"{"a":1}"#, "7"]) {
        store.write(&[Write::put(&key, row, version.into())]).await.unwrap();
        connect(&service("REDIS_URL")).del::<_, ()>(&key).unwrap();
        assert_eq!(value_of(&store, &key).await, None, "{row}");
    }
}

#[tokio::test]
async fn a_sibling_that_says_only_its_shape_is_a_row_unless_it_expires() {
    let (store, key) = (store_at("REDIS_URL").with_layout(Layout::Hash), prefix());
    store.write(&[Write::delete(&key, 1.into(), MINUTE)]).await.unwrap();
    let mut redis = connect(&service("REDIS_URL"));
    let sibling =
        redis.keys::<_, Vec<String>>(format!("ifnewer:version:*{key}")).unwrap().remove(0);
    redis.set::<_, _, ()>(&sibling, r#"{"version":"n7---------0","value":{"a":null}}"#).unwrap();
    assert_eq!(value_of(&store, &key).await.as_deref(), Some(r#"{"a":null}"#));
    // It could now also be what an expired row of text columns has left behind.
    redis.expire::<_, ()>(&sibling, 600).unwrap();
    assert_eq!(value_of(&store, &key).await, None);
}
