//! The group's offsets are gone, or the topic is not the one that filled Redis.

mod mirror;
mod old_broker;

use self::old_broker::OldBroker;
use crate::rig::{Product, Table, Topic, assert_mentions};

#[test]
fn the_checkpoint_stands_in_for_expired_offsets() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put_body(0, "large").put_all(1..4).news());
    product.until_end().finish();

    // An idle table has missed nothing.
    topic.expire_before(0, 4);
    topic.expire_offsets(&product.item_group());
    topic.send(&table.touch(0).news());
    assert_mentions(&product.until_end().finish(), &["1 records: 1 written"]);
    assert_eq!(product.rows(), table.rows);

    topic.send(&table.delete(1).put(2).news());
    topic.expire_before(0, 7);
    topic.expire_offsets(&product.item_group());
    let output = product.until_end().fail();
    assert_mentions(&output, &["records expired before they were read"]);
    product.mend(&output, &topic, &mut table);
}

#[test]
fn a_topic_that_was_created_again_is_not_taken_for_complete_even_after_a_flush() {
    let (mut topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    topic.send(&table.put_all(0..20).news());
    product.until_end().finish();
    topic.recreate();
    topic.send(&table.put_all(0..2).news());
    assert_mentions(&product.until_end().fail(), &["was created again"]);
    assert_eq!(product.rows(), table.rows);

    product.redis.run::<()>(&["FLUSHALL"]);
    let output = product.until_end().fail();
    assert_eq!(product.rows().len(), 2);
    assert_mentions(&product.start(&["verify", "item"]).fail(), &["was created again"]);
    product.mend(&output, &topic, &mut table);
}

#[test]
fn a_broker_without_topic_ids_does_not_freeze_the_keys_of_a_new_topic() {
    let (mut topic, mut table) = (Topic::new(1), Table::new(1));
    let mut product = Product::on(&topic.name, "");
    product.set("KAFKA__BROKERS", OldBroker::start().address);
    topic.send(&table.put_all(0..20).news());
    product.until_end().finish();
    let known: Vec<_> = product.redis.strings("ifnewer:topics:*").into_values().collect();
    assert_mentions(&known[0], &[&format!(r#"/{}","group""#, topic.name)]);

    // The new topic is shorter than the old one, and then longer.
    for ids in [18..20, 0..20] {
        topic.recreate();
        topic.send(&table.put_all(ids).news());
        assert_mentions(&product.until_end().fail(), &["was created again"]);
        assert_eq!(product.rows(), table.rows);
    }
}
