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
