//! Writes that skip the guard: when they are made, and that they never differ from its result.

use std::collections::BTreeMap;

use super::{Served, fresh_table};
use crate::redis_access::add_user;
use crate::rig::{History, Line, Product, Table, Topic, assert_mentions};
use crate::support::{Shards, eventually, wait_for};

const ROWS: i32 = 400;

/// Updates every row, with each record in its key's home.
fn updates(table: &mut Table) -> Vec<Line> {
    let partitions = table.partitions;
    table.put_all(0..ROWS).news().into_iter().map(|line| line.at_home(partitions)).collect()
}

fn direct_writes(served: &Served) -> f64 {
    served.sum("writes_total", &[("path", "direct")]).unwrap_or(0.0)
}

/// Sends the records that `next` makes, again and again, until some have skipped the guard.
fn await_direct_writes(served: &Served, topic: &Topic, mut next: impl FnMut() -> Vec<Line>) {
    let before = direct_writes(served);
    wait_for("a direct write", || {
        topic.send(&next());
        direct_writes(served) > before
    });
}

/// Sends updates until `status` gives this reason.
fn await_obstacle(
    product: &Product,
    topic: &Topic,
    mut next: impl FnMut() -> Vec<Line>,
    why: &str,
) {
    eventually(|| {
        topic.send(&next());
        let mut status = product.start(&["status"]);
        status.await_end();
        let output = status.output();
        let is_given = output.contains("No direct writes") && output.contains(why);
        is_given.then_some(()).ok_or(output)
    });
}

#[test]
fn repeats_a_rewind_and_added_partitions_put_no_old_row_back() {
    let (mut topic, mut table) = (Topic::new(2), fresh_table(2));
    let mut product = Product::on(&topic.name, "");
    product.set("KAFKA__PROPERTIES__TOPIC_METADATA_REFRESH_INTERVAL_MS", 500);
    let history = History::record(&product.redis);
    let mut served = Served::start(&mut product);
    let old = updates(&mut table);
    topic.send(&old);
    await_direct_writes(&served, &topic, || updates(&mut table));

    // A connector that has restarted sends old changes again, at new offsets.
    topic.send(&old);
    topic.grow_to(3);
    table.partitions = 3;
    topic.send(&updates(&mut table));
    product.await_rows(&table.rows);
    await_direct_writes(&served, &topic, || updates(&mut table));
    topic.send(&old.into_iter().map(|line| line.at_home(3)).collect::<Vec<_>>());
    topic.await_committed(&product.item_group());
    served.process.signal("TERM");
    served.process.finish();

    topic.reset(&product.item_group(), 0);
    product.until_end().finish();
    product.rerun();
    assert_eq!(product.rows(), table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn watermarks_that_the_first_release_has_left_behind_do_not_count() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    let mut product = Product::on(&topic.name, "");
    let mut served = Served::start(&mut product);
    await_direct_writes(&served, &topic, || updates(&mut table));
    topic.await_committed(&product.item_group());
    served.process.signal("TERM");
    served.process.finish();

    // The first release stores rows, raises no watermark, and has tokens that do not begin with 0.
    let watermarks = product.redis.strings("ifnewer:watermark*");
    assert_eq!(watermarks.len(), 2);
    let offset = topic.committed(&product.item_group())[0];
    for _ in 0..20 {
        topic.send(&updates(&mut table));
    }
    product.until_end().finish();
    for (key, text) in &watermarks {
        product.redis.run::<()>(&["SET", key, text]);
    }
    let key = product.redis.run::<Vec<String>>(&["KEYS", "ifnewer:checkpoint:{*"]).remove(0);
    let checkpoints: BTreeMap<String, String> = product.redis.run(&["HGETALL", &key]);
    for (log, text) in &checkpoints {
        product.redis.run::<()>(&["HSET", &key, log, &text.replacen('0', "1", 1)]);
    }

    topic.reset(&product.item_group(), offset);
    let history = History::record(&product.redis);
    assert_mentions(&product.until_end().finish(), &["8000 stale"]);
    assert_eq!(history.finish(&product.redis, Product::PREFIX), BTreeMap::new());
}

#[test]
fn the_documented_permissions_allow_them_and_fewer_leave_the_guard() {
    for missing in [None, Some("-watch"), Some("-multi"), Some("-exec")] {
        let (topic, mut table) = (Topic::new(1), fresh_table(1));
        let mut product = Product::on(&topic.name, "");
        add_user(&product.redis, "secret");
        if let Some(rule) = missing {
            product.redis.run::<()>(&["ACL", "SETUSER", "ifnewer", rule]);
        }
        let url = product.redis.url().replace("//", "//ifnewer:secret@");
        let served = Served::start(product.set("REDIS__URL", url));
        if missing.is_some() {
            await_obstacle(&product, &topic, || updates(&mut table), "+watch +multi +exec");
            assert_eq!(direct_writes(&served), 0.0);
        } else {
            await_direct_writes(&served, &topic, || updates(&mut table));
        }
        product.await_rows(&table.rows);
    }
}

#[test]
fn another_programs_data_is_never_overwritten() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    let mut product = Product::on(&topic.name, "");
    product.redis.run::<()>(&["SET", "shop:item:v1:7", "theirs"]);
    product.redis.run::<()>(&["RPUSH", "shop:item:v1:8", "theirs"]);
    let served = Served::start(&mut product);
    await_obstacle(&product, &topic, || updates(&mut table), "did not write");
    topic.await_committed(&product.item_group());
    assert_eq!(direct_writes(&served), 0.0);
    assert_eq!(product.redis.run::<String>(&["GET", "shop:item:v1:7"]), "theirs");
    assert_eq!(product.redis.run::<String>(&["LPOP", "shop:item:v1:8"]), "theirs");
}

#[test]
fn status_names_another_partitioner_and_a_cluster() {
    let (topic, mut table) = (Topic::new(2), fresh_table(2));
    let mut product = Product::on(&topic.name, "");
    let consumer = product.start(&["run"]);
    await_obstacle(&product, &topic, || table.put_all(0..ROWS).news(), "default partitioner");
    drop(consumer);

    let (topic, cluster) = (Topic::new(2), Shards::start(2));
    product = Product::on(&topic.name, "");
    let _consumer = product.set("REDIS__URL", cluster.url()).start(&["run"]);
    await_obstacle(&product, &topic, || updates(&mut table), "Redis is a Cluster");
}
