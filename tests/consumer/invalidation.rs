//! The consumer's writes end the applications' local copies.

use serde_json::{Value, json};

use crate::rig::{Application, Product, Table, Topic, await_rev, now_ms};
use crate::support::Shards;

#[test]
fn puts_deletes_sweeps_and_repairs_invalidate() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let (store, _consumer) = (Application::beside(&product).store(), product.start(&["run"]));
    await_rev(&store, 1, None);
    topic.send(&table.put(1).news());
    await_rev(&store, 1, Some(1));
    topic.send(&table.put(2).put(1).news());
    await_rev(&store, 1, Some(3));
    await_rev(&store, 2, Some(2));
    topic.send(&table.delete(1).news());
    await_rev(&store, 1, None);
    topic.send(&table.truncate().put(3).news());
    await_rev(&store, 2, None);
    await_rev(&store, 3, Some(6));

    product.start(&["purge", "item", "3", "--yes"]).finish();
    await_rev(&store, 3, None);
    product.start(&["verify", "item", "--repair"]).finish();
    await_rev(&store, 3, Some(6));
    product.start(&["prune", "item", "--yes", "--before", &now_ms().to_string()]).finish();
    await_rev(&store, 3, None);
}

#[test]
fn a_batch_is_one_message_for_each_key_version_on_a_cluster_too() {
    let (mut product, redis) = (Product::on("items", "key_version = [1, 2]"), Shards::start(2));
    let mut connection = redis.nodes[0].connect().unwrap();
    let mut listener = connection.as_pubsub();
    listener.subscribe("ifnewer:changes:shop").unwrap();
    product.set("REDIS__URL", redis.url()).run_file(&Table::new(1).put_all(0..50).log).finish();
    let sizes = [(); 3].map(|()| {
        let message: Value =
            serde_json::from_slice(listener.get_message().unwrap().get_payload_bytes()).unwrap();
        message["keys"].as_array().unwrap().len()
    });
    // The first only checks the permission.
    assert_eq!(sizes, [0, 50, 50]);
}

/// A load of an empty key tells nobody, and the consumer then finds nothing to write.
#[test]
fn a_version_that_a_loader_stored_first_is_announced() {
    let (product, mut table) =
        (Product::on("items", "version = 'rev'\nkind = 'cache'"), Table::new(1));
    let (application, unchanged) = (Application::beside(&product), "__debezium_unavailable_value");
    let (store, cache) = (application.store(), application.cache());
    for (id, columns) in [(1, json!({})), (2, json!({ "body": unchanged }))] {
        await_rev(&store, id, None);
        application.set(id, id.into());
        await_rev(&cache, id, Some(id.into()));
        product.run_file(&table.put_with(id, columns).news()).finish();
        await_rev(&store, id, Some(id.into()));
    }
}
