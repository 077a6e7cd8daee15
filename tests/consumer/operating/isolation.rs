//! One projection's failure leaves the others running.

use super::{Served, fresh_table};
use crate::rig::{Product, Topic, assert_mentions};
use crate::support::wait_for;

/// The projections `item` and `other`.
fn two_projections(item: &Topic, other: &Topic) -> Product {
    let name = &other.name;
    let other = format!(
        "[projections.other]\ntopics = '{name}'\nconnector = 'debezium'\nnamespace = 'shop'"
    );
    Product::on(&item.name, &other)
}

fn allow_keys(product: &Product, patterns: &[&str]) {
    let command = ["ACL", "SETUSER", "default", "resetkeys", "~ifnewer:*"];
    product.redis.run::<()>(&[&command, patterns].concat());
}

#[test]
fn a_failed_projection_is_shown_and_tried_again_until_all_have_failed() {
    let (item, other, mut table) = (Topic::new(1), Topic::new(1), fresh_table(1));
    let mut product = two_projections(&item, &other);
    allow_keys(&product, &["~shop:item:*"]);
    other.send(&table.put(1).log);
    let served = Served::start(&mut product);
    served.process.await_output("it has failed, and is tried again in 1 s");
    let has_failed = |name| served.sum("projection_failed", &[("projection", name)]);
    assert_eq!((has_failed("item"), has_failed("other")), (Some(0.0), Some(1.0)));
    served.await_answer("/readyz", 200, "ok");
    item.send(&table.log);
    product.await_rows(&table.rows);
    item.await_committed(&product.item_group());
    let status = product.start(&["status"]).fail();
    let (of_item, of_other) = status.split_once("other: group").unwrap();
    assert_mentions(of_other, &["! a consumer has failed", "Redis"]);
    assert!(!of_item.contains('!'), "{status}");

    allow_keys(&product, &["~shop:*"]);
    product.await_rows_at("shop:other:v1:", &table.rows);
    wait_for("the recovery", || has_failed("other") == Some(0.0));

    allow_keys(&product, &[]);
    table.put(2);
    item.send(&table.log);
    other.send(&table.log);
    served.process.fail();
}

#[test]
fn a_run_with_an_end_finishes_the_others_before_it_fails() {
    let (item, other, mut table) = (Topic::new(1), Topic::new(1), fresh_table(1));
    item.send(&table.put_all(0..4).log);
    other.send(&table.log);
    other.expire_before(0, 2);
    let product = two_projections(&item, &other);
    assert_mentions(&product.until_end().fail(), &["projection other", "beginning has expired"]);
    assert_eq!(product.rows(), table.rows);
    assert_eq!(item.committed(&product.item_group()), [4]);
}
