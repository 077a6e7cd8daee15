//! Changes that need the stored row.

use serde_json::json;

use crate::rig::{Capture, History, Line, Product, Table, Topic, UNCHANGED, assert_mentions};

#[test]
fn an_unchanged_column_is_merged_wherever_the_batch_ends() {
    let capture = Capture::load("postgres-toast");
    let product = Product::on("items", "");
    for end in 1..=capture.lines.len() {
        product.run_file(&capture.lines[..end]).finish();
        assert!(!json!(product.rows()).to_string().contains(UNCHANGED));
    }
    assert_eq!(product.rows(), capture.expected);
}

#[test]
fn a_changed_primary_key_takes_the_value_from_its_former_row() {
    let capture = Capture::load("postgres-toast-pk-change");
    let product = Product::on("items", "");
    product.run_file(&capture.lines).finish();
    assert_eq!(product.rows(), capture.expected);
}

#[test]
fn consumers_that_race_merge_onto_the_right_row() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    for step in 0..6000 {
        let body = if step < 20 || step % 7 == 0 {
            step.to_string().repeat(200)
        } else {
            UNCHANGED.into()
        };
        table.put_with(step % 20, json!({ "body": body }));
    }
    topic.send(&table.news());
    let mut product = Product::on(&topic.name, "");
    let history = History::record(&product.redis);
    let consumers = ["a", "b", "c"].map(|name| {
        product.group += name;
        product.until_end()
    });
    for consumer in consumers {
        consumer.finish();
    }
    assert_eq!(product.rows(), table.rows);
    history.assert_only_forward(&product.redis, Product::PREFIX);
}

#[test]
fn a_version_column_is_shared_with_an_application() {
    let (product, mut table) = (Product::on("items", "version = 'rev'"), Table::new(1));
    let store = ifnewer_store::Store::redis(&product.redis.url()).unwrap();
    let own = [ifnewer_store::Write::put("shop:item:v1:2", r#""the application's""#, 50.into())];
    tokio::runtime::Runtime::new().unwrap().block_on(store.write(&own)).unwrap();

    product.run_file(&table.put_all(1..4).delete(1).delete(2).delete(3).put(3).log).finish();
    table.rows.insert("2".into(), json!("the application's"));
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn a_delete_that_lacks_its_version_is_bad() {
    for before in
        [json!({ "id": 1, "rev": null }), json!({ "id": 1, "rev": 1, "status": "a default" })]
    {
        let (product, mut table) = (Product::on("items", "version = 'rev'"), Table::new(1));
        let mut lines = table.put(1).put(1).delete(1).news();
        let mut delete = lines[2].value();
        delete["before"] = before;
        lines[2] = Line { payload: Some(delete.to_string()), ..lines[2].clone() };
        assert_mentions(&product.run_file(&lines).fail(), &["offset 2", "REPLICA IDENTITY FULL"]);
    }
}

#[test]
fn foreign_content_is_held_and_another_scheme_stops_the_partition() {
    let (mut product, mut table) = (Product::on("items", ""), Table::new(1));
    product.run_file(&table.put(1).log).finish();
    product.redis.run::<()>(&["SET", "shop:item:v1:2", "mine"]);
    assert_mentions(&product.run_file(&table.put(2).log).fail(), &["offset 1", "did not write"]);
    assert_eq!(product.redis.run::<String>(&["GET", "shop:item:v1:2"]), "mine");
    let output = product.set("PROJECTIONS__ITEM__VERSION", "rev").run_file(&table.log).fail();
    assert_mentions(&output, &["offset 0", "raise key_version"]);
}

#[test]
fn a_null_without_a_version_survives_a_replay_and_verifies() {
    let topic = Topic::new(1);
    let null = |key| Line { payload: None, ..Line::new(key, "") };
    let row = |key, rev| Line::new(key, json!({ "rev": rev }));
    topic.send(&[row("a", 1), row("b", 1), null("a"), null("b"), row("b", 2), null("c")]);
    let mut product = Product::with(&format!(
        "[projections.item]\ntopics = '{}'\nconnector = 'events'\nnamespace = 'shop'\nversion = 'rev'",
        topic.name
    ));
    let expected = [("b".into(), json!({ "rev": 2 }))].into();
    product.until_end().finish();
    assert_eq!(product.rows(), expected);
    product.rerun();
    assert_eq!(product.rows(), expected);
    product.start(&["verify", "item"]).finish();

    product.redis.run::<()>(&["FLUSHALL"]);
    product.until_end().finish();
    assert_eq!(product.rows(), expected);
    product.start(&["verify", "item"]).finish();
}

#[test]
fn a_null_without_a_version_cannot_be_ordered_against_an_applications_row() {
    let product = Product::with(
        "[projections.item]\ntopics = 'items'\nconnector = 'events'\nnamespace = 'shop'\nversion = 'rev'\ndelete_when = 'gone'",
    );
    let store = ifnewer_store::Store::redis(&product.redis.url()).unwrap();
    let own = [ifnewer_store::Write::put("shop:item:v1:a", "1", 5.into())];
    tokio::runtime::Runtime::new().unwrap().block_on(store.write(&own)).unwrap();
    let null = Line { payload: None, ..Line::new("a", "") };
    assert_mentions(&product.run_file(&[null]).fail(), &["an application wrote", "delete_when"]);
    product.run_file(&[Line::new("a", json!({ "rev": 6, "gone": true }))]).finish();
    assert!(product.rows().is_empty());
}
