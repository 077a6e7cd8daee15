//! `kind = "cache"`, `ifnewer evict` and `ifnewer purge`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::rig::{
    Application, Line, Product, Redis, Table, Topic, UNCHANGED, assert_mentions, await_rev, rev,
};

const SHARED: &str = "kind = 'cache'\nversion = 'rev'";

fn ttl(product: &Product, id: i32) -> i64 {
    product.redis.run(&["TTL", &format!("{}{id}", Product::PREFIX)])
}

fn state(product: &Product, id: &str) -> Value {
    let output = product.start(&["get", "item", id, "--json"]).fail();
    serde_json::from_str::<Value>(&output).unwrap()["state"].take()
}

#[test]
fn an_old_backlog_fills_it_with_the_librarys_defaults() {
    let (mut product, mut table) = (Product::on("items", SHARED), Table::new(1));
    product.redis = Redis::start_with(&["--maxmemory-policy", "allkeys-lru"]);
    table.clock_ms -= 30 * 86_400_000;
    product.run_file(&table.put_all(0..40).delete(0).log).finish();
    assert_eq!(product.rows(), table.rows);
    let lives: BTreeSet<_> = (1..40).map(|id| ttl(&product, id)).collect();
    assert!(lives.len() > 10 && lives.iter().all(|life| (3480..=3660).contains(life)), "{lives:?}");
    assert!((3600..=3660).contains(&ttl(&product, 0)));
    assert!(product.redis.strings("ifnewer:version:*").is_empty());

    let application = Application::beside(&product);
    application.set(0, 1);
    assert_eq!([0, 1].map(|id| rev(&application.cache(), id)), [None, Some(2)]);

    product.set("PROJECTIONS__ITEM__TTL", "10h").run_file(&table.put(1).delete(2).log).finish();
    assert!(ttl(&product, 1) > 35_000 && ttl(&product, 2) > 36_500);
}

#[test]
fn what_cannot_be_built_is_evicted_for_the_loader() {
    let (product, mut table) = (Product::on("items", SHARED), Table::new(1));
    let application = Application::beside(&product);
    let cache = application.cache();
    await_rev(&cache, 1, None);
    table.put_with(1, json!({ "body": "large" })).news();
    application.set(1, 2);
    product.run_file(&table.put_with(1, json!({ "body": UNCHANGED })).news()).finish();
    assert_eq!(state(&product, "1"), "evicted");
    await_rev(&cache, 1, Some(2));

    product.run_file(&table.put_with(1, json!({ "body": UNCHANGED })).news()).finish();
    await_rev(&cache, 1, Some(3));
    assert_eq!(product.rows()["1"]["body"], "loaded");
}

#[test]
fn a_patch_evicts_unless_there_is_a_value() {
    let product = Product::with(
        "[projections.item]\ntopics = ['items']\nconnector = 'events'\nnamespace = 'shop'\n\
         kind = 'cache'\nversion = 'rev'\npatch = true\nttl = '2h'",
    );
    let patches = [1, 2, 3].map(|rev| Line::new(1, json!({ "rev": rev })));
    product.run_file(&patches[..2]).finish();
    assert_eq!(state(&product, "1"), "evicted");

    let application = Application::beside(&product);
    application.set(1, 2);
    assert_eq!(rev(&application.cache(), 1), Some(2));
    product.run_file(&patches).finish();
    assert_eq!(product.rows()["1"], json!({ "id": 1, "rev": 3, "body": "loaded" }));
}

#[test]
fn a_loader_needs_a_version_column() {
    let (product, mut table) = (Product::on("items", "kind = 'cache'"), Table::new(1));
    let application = Application::beside(&product);
    application.set(2, 2);
    let early = application.cache();
    early.put_if_newer(&3, &json!({}), 1).unwrap();
    product.run_file(&table.put(1).log).finish();
    let cache = application.cache();
    assert_eq!(rev(&cache, 1), Some(1));
    assert_mentions(&cache.get(&2).unwrap_err().to_string(), &[r#"version = "<column>""#]);
    product.run_file(&table.put(2).log).finish();

    let refusal = cache.put_if_newer(&4, &json!({}), 1).unwrap_err().to_string();
    assert_mentions(&refusal, &[r#"version = "<column>""#]);
    crate::support::wait_for("the early one to learn", || {
        early.put_if_newer(&3, &json!({}), 1).is_err()
    });
    assert_mentions(&product.run_file(&table.put(3).log).fail(), &[r#"version = "<column>""#]);
}

#[test]
fn verify_and_sweeps_know_what_a_loader_leaves() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, SHARED);
    let application = Application::beside(&product);
    let cache = application.cache();
    topic.send(&table.put_all(1..6).news());
    product.until_end().finish();
    product.start(&["evict", "item", "1"]).finish();
    product.start(&["purge", "item", "2", "3", "4", "--yes"]).finish();
    product.redis.run::<()>(&["SET", "shop:item:v1:2", r#"{"lease":"0123456789abcdef"}"#]);
    application.set(4, 4);
    await_rev(&cache, 3, None);
    await_rev(&cache, 4, Some(4));
    await_rev(&cache, 5, Some(5));
    assert_eq!(["1", "2", "3"].map(|id| state(&product, id)), ["evicted", "absent", "absent"]);
    let before = product.redis.strings("shop:*");
    product.start(&["verify", "item"]).finish();
    product.start(&["verify", "item", "--repair"]).finish();
    assert_eq!(product.redis.strings("shop:*"), before);

    topic.send(&table.truncate().put(2).news());
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
    assert_eq!(state(&product, "4"), "evicted");
    await_rev(&cache, 5, None);
}

#[test]
fn evict_keeps_the_version_and_purge_does_not() {
    let (product, mut table) =
        (Product::on("items", &format!("{SHARED}\nkey_version = [1, 2]")), Table::new(1));
    let store = Application::beside(&product).store();
    product.run_file(&table.put(1).put(2).log).finish();
    await_rev(&store, 1, Some(1));
    let report = product.start(&["evict", "item", "1", "9", "--json"]).finish();
    let keys = ["shop:item:v1:1", "shop:item:v1:9", "shop:item:v2:1", "shop:item:v2:9"];
    let expected = json!({ "action": "evict", "keys": keys, "found": 2 });
    assert_eq!(serde_json::from_str::<Value>(&report).unwrap(), expected);
    await_rev(&store, 1, None);
    product.run_file(&table.log).finish();
    assert_eq!(state(&product, "1"), "evicted");

    assert_mentions(&product.start(&["purge", "item", "1"]).fail(), &["shop:item:v2:1", "--yes"]);
    assert_eq!(state(&product, "1"), "evicted");
    assert_mentions(&product.start(&["purge", "item", "1", "--yes"]).finish(), &["purged 2 of 2"]);
    product.run_file(&table.log).finish();
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn a_store_is_purged_with_its_sibling_and_never_evicted() {
    let product = Product::on("items", "layout = 'hash'");
    product.run_file(&Table::new(1).put(1).log).finish();
    assert_mentions(&product.start(&["evict", "item", "1"]).fail(), &["is a store"]);
    product.start(&["purge", "item", "1", "--yes"]).finish();
    assert_eq!(product.redis.run::<Vec<String>>(&["KEYS", "*shop:item:v1:1"]), [""; 0]);
}

#[test]
fn a_row_that_expires_cannot_be_cached() {
    let output = Product::on("items", "kind = 'cache'\nexpires_at = 'until'").until_end().fail();
    assert_mentions(&output, &["expires_at", "kind = \"store\""]);
}
