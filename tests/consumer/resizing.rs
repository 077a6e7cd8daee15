//! A Cluster gains and loses primaries.

use crate::failover::await_rows;
use crate::rig::{Product, Table, Topic, assert_mentions};
use crate::support::{Flavour, Shards};

struct Resizing {
    topic: Topic,
    table: Table,
    product: Product,
    redis: Shards,
}

impl Resizing {
    fn new(flavour: Flavour) -> Self {
        let (topic, mut table) = (Topic::new(1), Table::new(1));
        let redis = Shards::start_as(flavour, 2, false, &[]);
        let mut product = Product::on(&topic.name, "");
        topic.send(&table.put_all(0..50).news());
        product.set("REDIS__URL", redis.url()).until_end().finish();
        Self { topic, table, product, redis }
    }

    /// Moves the slots of the first three rows.
    fn move_rows(&self, to: usize) {
        for id in 0..3 {
            self.redis.move_slot(self.redis.slot_of(&format!("{}{id}", Product::PREFIX)), to);
        }
        self.redis.await_agreement();
    }

    fn grow(&mut self) -> usize {
        let added = self.redis.add_primary();
        self.move_rows(added);
        added
    }

    /// The primary that takes the slots gets its first replica, and with it a new replication id.
    fn shrink(&self, leaving: usize, heir: usize) {
        self.move_rows(heir);
        self.redis.make_replica(leaving, heir);
    }

    fn change_rows(&mut self) {
        self.topic.send(&self.table.put_all(2..6).news());
    }

    /// Consumes new changes, and returns the consumer's output.
    fn consume(&mut self) -> String {
        self.change_rows();
        let output = self.product.until_end().finish();
        await_rows(|pattern| self.redis.strings(pattern), &self.table.rows);
        output
    }
}

fn assert_no_loss(output: &str) {
    assert!(!output.contains("forgotten"), "{output}");
}

#[test]
fn a_cluster_grows_and_shrinks_while_no_consumer_runs() {
    crate::failover::on_every_flavour(|flavour| {
        let mut resizing = Resizing::new(flavour);
        let added = resizing.grow();
        assert_no_loss(&resizing.consume());
        resizing.shrink(added, 1);
        assert_no_loss(&resizing.consume());
    });
}

#[test]
fn a_cluster_grows_and_shrinks_under_a_consumer() {
    let mut resizing = Resizing::new(Flavour::Debian);
    let group = resizing.product.item_group();
    let consumer = resizing.product.start(&["run"]);
    let added = resizing.grow();
    resizing.change_rows();
    resizing.topic.await_committed(&group);
    resizing.shrink(added, 1);
    resizing.redis.nodes[added].stop();
    resizing.change_rows();
    resizing.topic.await_committed(&group);
    assert_no_loss(&consumer.output());
    await_rows(|pattern| resizing.redis.strings(pattern), &resizing.table.rows);
}

/// The added primary has no checkpoint, so every offset is intact.
#[test]
fn a_loss_on_a_primary_that_no_consumer_has_seen_is_healed() {
    let flush = |redis: &mut Shards, added: usize| redis.nodes[added].run::<()>(&["FLUSHALL"]);
    let restart = |redis: &mut Shards, added: usize| {
        redis.nodes[added].restart();
        redis.await_agreement();
    };
    for lose in [flush, restart] {
        let mut resizing = Resizing::new(Flavour::Debian);
        let added = resizing.grow();
        lose(&mut resizing.redis, added);
        assert_mentions(&resizing.consume(), &["has forgotten"]);
    }
}

#[test]
fn a_primary_that_was_flushed_before_it_left_is_healed() {
    let mut resizing = Resizing::new(Flavour::Debian);
    let added = resizing.grow();
    resizing.consume();
    resizing.redis.nodes[added].run::<()>(&["FLUSHALL"]);
    resizing.shrink(added, 1);
    assert_mentions(&resizing.consume(), &["has forgotten"]);
}
