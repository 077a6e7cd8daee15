//! An application follows the consumer's notes on its scheme, its key template and its layout.

use ifnewer_store::{Client, Keyspace, Loaded, Migration, WriteOutcome};
use serde_json::{Value, json};

use crate::redis_access::{add_user, grant_as_advised, url_of};
use crate::rig::{
    Application, Line, Product, Table, Topic, assert_mentions, await_rev, now_ms, rev,
};
use crate::support::wait_for;

const SCHEME: &str = "ifnewer:scheme:shop:item:v1";
const EXPIRING: &str = "version = 'rev'\nexpires_at = 'until'";

fn keyspace() -> Keyspace {
    Keyspace::new("shop", "item", 1).unwrap()
}

fn noted_scheme(product: &Product) -> Option<String> {
    let note = product.redis.run::<Option<String>>(&["GET", SCHEME])?;
    Some(serde_json::from_str::<Value>(&note).unwrap()["value"].as_str()?.to_owned())
}

fn flush(product: &Product) {
    product.redis.run::<()>(&["FLUSHALL"]);
}

/// Why a store cannot be built.
fn refusal(url: &str) -> String {
    let store = Client::redis(url).unwrap().store::<i32, Value>(keyspace());
    store.build_blocking().err().unwrap().to_string()
}

#[test]
fn the_scheme_is_noted_again_after_a_flush_although_the_topic_is_idle() {
    for (settings, scheme) in [
        ("connector = 'debezium'", "change"),
        ("connector = 'debezium'\nkind = 'cache'", "change"),
        ("connector = 'debezium'\nkind = 'cache'\nversion = 'rev'", "number"),
        ("connector = 'events'\nversion = ['kafka.offset']", "change"),
        ("connector = 'events'\npreset = 'cloudevents'", "number"),
    ] {
        let topic = Topic::new(1);
        let head = format!("[projections.item]\ntopics = ['{}']\nnamespace = 'shop'", topic.name);
        let product = Product::with(&format!("{head}\n{settings}"));
        let _consumer = product.start(&["run"]);
        for _ in 0..2 {
            wait_for("the note", || noted_scheme(&product).as_deref() == Some(scheme));
            flush(&product);
        }
    }
}

#[test]
fn a_loader_neither_forgets_the_scheme_nor_stops_the_consumer_after_a_flush() {
    let (product, mut table) = (Product::on("items", "kind = 'cache'"), Table::new(1));
    product.run_file(&table.put(1).log).finish();
    let application = Application::beside(&product);
    let before = application.cache();
    flush(&product);
    (1..5).for_each(|id| application.set(id, 100));
    assert_mentions(&before.get(&1).unwrap_err().to_string(), &[r#"version = "<column>""#]);
    assert!(before.put_if_newer(&1, &json!({}), 100).is_err());
    assert!(product.rows().is_empty());

    // Nothing in Redis can tell this one that the keys are a consumer's.
    let during = application.cache();
    assert_eq!([2, 3, 4].map(|id| rev(&during, id)), [Some(100); 3]);
    during.evict(&3).unwrap();
    product.run_file(&table.put_all(1..5).delete(4).log).finish();
    assert_eq!(product.rows(), table.rows);
    await_rev(&during, 2, Some(3));
    wait_for("the note to be read", || during.get(&5).is_err());
}

#[test]
fn a_partial_change_treats_a_number_that_a_loader_stored_as_an_empty_key() {
    for kind in ["store", "cache"] {
        let (product, mut table) =
            (Product::on("items", &format!("kind = '{kind}'")), Table::new(1));
        let application = Application::beside(&product);
        application.set(1, 100);
        assert_eq!(rev(&application.cache(), 1), Some(100));
        table.put_with(1, json!({ "body": "large" }));
        table.put_with(1, json!({ "body": "__debezium_unavailable_value" }));
        product.run_file(&table.log).finish();
        assert_eq!(product.rows(), table.rows);
    }
}

/// The consumer writes row 1 at revision 2, and the row then expires.
fn write_a_row_that_expires(product: &Product) {
    let until = jiff::Timestamp::from_millisecond(now_ms() + 3_600_000).unwrap().to_string();
    let mut table = Table::new(1);
    table.put_with(2, json!({ "until": until })).put_with(1, json!({ "until": until }));
    product.run_file(&table.log).finish();
    product.redis.run::<()>(&["PEXPIREAT", "shop:item:v1:1", "1"]);
}

#[test]
fn an_expired_row_refuses_older_writes_and_loads() {
    let product = Product::on("items", EXPIRING);
    add_user(&product.redis, "secret");
    let application = Application::at(&url_of(&product.redis, "application"), "item");
    let early = application.store();
    write_a_row_that_expires(&product);
    let (stale, row) = (WriteOutcome::Stale(2.into()), json!({ "rev": 3 }));
    assert_eq!(application.store().put_if_newer(&1, &row, 1).unwrap(), stale);
    // The early one shows by this refusal that it has read the note.
    wait_for("the note to be read", || {
        let is_refused = early.put_if_newer(&1, &row, 2).unwrap() == stale;
        product.redis.run::<()>(&["DEL", "shop:item:v1:1"]);
        is_refused
    });

    application.set(1, 1);
    let cache = application.cache();
    assert_eq!((rev(&cache, 1), rev(&early, 1)), (Some(1), None));
    product.redis.run::<()>(&["SET", "shop:item:v1:1", r#"{"absent":true}"#]);
    assert_eq!(cache.put_if_newer(&1, &row, 1).unwrap(), stale);

    let client = Client::redis(&url_of(&product.redis, "application")).unwrap();
    let next = client.store::<i32, Value>(keyspace().with_version(2));
    let next = next.migrating(Migration::dual_read(1, |old: Value| old)).build_blocking().unwrap();
    assert_eq!(next.put_if_newer(&1, &row, 1).unwrap(), stale);
    assert_eq!([1, 2].map(|id| rev(&next, id)), [None, Some(1)]);

    assert_eq!(early.put_if_newer(&1, &row, 3).unwrap(), WriteOutcome::Written);
    assert_eq!(rev(&early, 1), Some(3));
    early.purge(&1).unwrap();
    assert_eq!(early.put_if_newer(&1, &row, 1).unwrap(), WriteOutcome::Written);
}

#[test]
fn without_access_to_the_siblings_a_store_reads_and_writes_name_the_rule() {
    let product = Product::on("items", EXPIRING);
    add_user(&product.redis, "secret");
    let keys = ["resetkeys", "~shop:*", "%R~ifnewer:scheme:shop:*", "%R~ifnewer:versions:shop:*"];
    product.redis.run::<()>(&[&["ACL", "SETUSER", "application"][..], &keys].concat());
    write_a_row_that_expires(&product);
    let application = Application::at(&url_of(&product.redis, "application"), "item");
    let store = application.store();
    assert_eq!([1, 2].map(|id| rev(&store, id)), [None, Some(1)]);
    let failure = store.put_if_newer(&1, &json!({}), 1).unwrap_err();
    assert!(!failure.may_have_landed());
    let refusal = application.declare_cache().build_blocking().err().unwrap().to_string();
    assert!(failure.to_string().ends_with(&refusal), "{refusal}");

    grant_as_advised(&product.redis, "application", &refusal);
    assert_eq!(store.put_if_newer(&1, &json!({}), 1).unwrap(), WriteOutcome::Stale(2.into()));
    assert_eq!(rev(&application.cache(), 2), Some(1));
}

#[test]
fn the_keys_of_a_template_are_read_written_loaded_and_invalidated() {
    let settings = "key = '{entity}/{id}/row'\nversion = 'rev'\nkind = 'cache'";
    let (product, mut table) = (Product::on("items", settings), Table::new(1));
    let application = Application::beside(&product);
    let early = application.store();
    await_rev(&early, 1, None);
    product.run_file(&table.put(1).log).finish();
    let cache = application.cache();
    assert_eq!(rev(&cache, 1), Some(1));
    await_rev(&early, 1, Some(1));
    product.run_file(&table.put(1).log).finish();
    await_rev(&early, 1, Some(2));

    assert_eq!(early.put_if_newer(&1, &json!({}), 1).unwrap(), WriteOutcome::Stale(2.into()));
    application.set(1, 5);
    cache.evict(&1).unwrap();
    await_rev(&cache, 1, Some(5));
    await_rev(&early, 1, Some(5));
    assert_eq!(product.rows_at("item/")["1/row"]["rev"], 5);
    assert!(product.rows().is_empty());
}

#[test]
fn a_composite_template_outside_the_acl_is_refused_until_its_rule_is_added() {
    let product = Product::with(
        "[projections.item]\ntopics = ['items']\nconnector = 'events'\nnamespace = 'shop'\n\
         id = ['city', 'shelf']\nkey = 'stock/{1}/{0}'",
    );
    let lines = [1, 2].map(|rev| Line::new(1, json!({ "city": "a:b", "shelf": 7, "rev": rev })));
    product.run_file(&lines[..1]).finish();
    add_user(&product.redis, "secret");
    let url = url_of(&product.redis, "application");
    grant_as_advised(&product.redis, "application", &refusal(&url));

    let store = Client::redis(&url).unwrap().store::<(String, i32), Value>(keyspace());
    let lasting = ifnewer_store::Policy::new().local_max_age(std::time::Duration::from_secs(3600));
    let store = store.policy(lasting).build_blocking().unwrap();
    let read = || store.get(&("a:b".to_owned(), 7)).unwrap().unwrap()["rev"].clone();
    assert_eq!(read(), 1);
    product.run_file(&lines).finish();
    wait_for("the invalidation", || read() == 2);
    let misfit = Application::at(&url, "item").store().get(&7).unwrap_err();
    assert_mentions(&misfit.to_string(), &["it has 2 parts, and the id has 1"]);
}

#[test]
fn one_of_several_templates_must_be_chosen() {
    let (mut product, mut table) = (Product::on("items", "key = 'first/{id}'"), Table::new(1));
    product.run_file(&table.put(1).log).finish();
    product.set("PROJECTIONS__ITEM__KEY", "second/{id}").run_file(&table.put(1).log).finish();
    let url = product.redis.url();
    assert_mentions(&refusal(&url), &["first/{id}", "second/{id}", "Keyspace::with_template"]);
    for (template, revision) in [("first/{0}", 1), ("second/{id}", 2)] {
        let store = Client::redis(&url).unwrap().store(keyspace().with_template(template).unwrap());
        assert_eq!(rev(&store.build_blocking().unwrap(), 1), Some(revision));
    }

    product.redis.run::<()>(&["DEL", &format!("{SCHEME}:keys")]);
    product.run_file(&table.put(1).log).finish();
    assert_eq!(rev(&Application::beside(&product).store(), 1), Some(3));
}

#[test]
fn other_layouts_are_refused_and_an_early_cache_does_not_stop_their_consumer() {
    for layout in ["string", "hash"] {
        let mut product = Product::on("items", &format!("layout = '{layout}'"));
        let (client, mut table) = (Client::redis(&product.redis.url()).unwrap(), Table::new(1));
        let loader = |id: i32| async move {
            Ok(if id == 1 { Loaded::Value(json!({ "rev": 9 }), 9) } else { Loaded::NeverExisted })
        };
        let early = client.cache(keyspace(), loader).build_blocking().unwrap();
        assert_eq!([1, 2].map(|id| rev(&early, id)), [Some(9), None]);
        table.put_with(1, json!({ "body": "large" })).put(2);
        table.put_with(1, json!({ "body": "__debezium_unavailable_value" }));
        product.run_file(&table.log).finish();
        assert_mentions(&product.start(&["get", "item", "1"]).finish(), &["large"]);
        product.start(&["get", "item", "2"]).finish();
        wait_for("the note to be read", || early.get(&3).is_err());
        assert!(early.put_if_newer(&4, &json!({}), 1).is_err());
        assert_mentions(&refusal(&product.redis.url()), &[layout, "under another key_version"]);

        product.set("PROJECTIONS__ITEM__LAYOUT", "entry").set("PROJECTIONS__ITEM__KEY_VERSION", 2);
        product.run_file(&table.log).finish();
        let store = client.store(keyspace().with_version(2)).build_blocking().unwrap();
        assert_eq!(rev(&store, 1), Some(3));
    }
}
