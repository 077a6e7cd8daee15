//! After partitions were added, every way to write the rows again ends as an undisturbed consumer does.

use crate::logs::compacted;
use crate::rig::{Product, Table, Topic, assert_mentions};
use crate::support::wait_for;

/// Each row's large column changes late in the old partition, and is then left out in a new one.
fn grown_topic(product_settings: &str) -> (Topic, Table, Product) {
    let (mut topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, product_settings);
    for round in 0..20 {
        (0..60).fold(&mut table, |table, id| table.put_body(id, &format!("{round:0500}")));
    }
    topic.send(&table.news());
    product.until_end().finish();
    // Some keys move twice, and some come back to their first partition.
    for partitions in [2, 3] {
        topic.grow_to(partitions);
        table.partitions = partitions;
        (0..60)
            .step_by(7)
            .fold(&mut table, |table, id| table.put_body(id, &format!("in {partitions}")));
        topic.send(&(0..60).fold(&mut table, Table::touch).news());
    }
    topic.send(&table.delete(4).news());
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
    (topic, table, product)
}

fn remove_rows(product: &Product) {
    let ids: Vec<_> = (0..60).map(|id| id.to_string()).collect();
    let purge = ["purge", "item", "--yes"].into_iter().chain(ids.iter().map(String::as_str));
    product.start(&purge.collect::<Vec<_>>()).finish();
}

#[test]
fn a_rebuild_and_a_backfill_keep_the_large_columns() {
    let (_topic, table, mut product) = grown_topic("");
    product.redis.run::<()>(&["FLUSHALL"]);
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
    product.start(&["verify", "item"]).finish();

    product.write_versions("1,2").until_end().finish();
    assert_eq!(product.rows_at("shop:item:v2:"), table.rows);
}

#[test]
fn a_replay_and_a_repair_keep_the_large_columns() {
    let (_topic, table, product) = grown_topic("");
    for command in [&["replay", "item"][..], &["verify", "item", "--repair"]] {
        remove_rows(&product);
        product.start(command).finish();
        // A key that has come back to its first partition is left to the consumers.
        product.until_end().finish();
        assert_eq!(product.rows(), table.rows, "{command:?}");
    }
}

#[test]
fn a_row_whose_delete_was_compacted_away_in_its_new_partition_stays_deleted() {
    let (mut topic, mut table) = (compacted("500"), Table::new(1));
    table.clock_ms = crate::rig::now_ms() - 60_000;
    let mut product = Product::on(&topic.name, "");
    topic.send(&table.put_all(0..4).news());
    product.until_end().finish();
    topic.grow_to(2);
    table.partitions = 2;
    let consumer = product.start(&["run"]);
    topic.send(&table.delete(1).news());
    product.await_rows(&table.rows);
    wait_for("the broker's cleaning", || {
        table.clock_ms += 200;
        topic.send(&table.put(99).news());
        topic.read_partition(1).iter().all(|line| line.offset > 1)
    });
    topic.alter(&[("cleanup.policy", "compact"), ("delete.retention.ms", "3600000")]);
    topic.await_committed(&product.item_group());
    drop(consumer);

    let years: i64 = product.redis.run::<i64>(&["TTL", "shop:item:v1:1"]) / 86_400 / 365;
    assert!(years > 50, "only its tombstone refuses the row");
    product.start(&["replay", "item"]).finish();
    product.start(&["verify", "item", "--repair"]).finish();
    product.write_versions("1,2").until_end().finish();
    assert_eq!(
        [product.rows(), product.rows_at("shop:item:v2:")],
        [table.rows.clone(), table.rows.clone()]
    );

    // Nothing shows the delete once Redis has lost the tombstone.
    product.redis.run::<()>(&["FLUSHALL"]);
    let output = product.until_end().fail();
    assert_mentions(&output, &["incomplete", "the compacted topic has gained partitions"]);
    product.mend(&output, &topic, &mut table);
    product.redis.run::<()>(&["FLUSHALL"]);
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
}
