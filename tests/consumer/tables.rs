//! One projection over many tables.

use serde_json::json;

use crate::rig::{Line, Product, Table, Topic, assert_mentions};
use crate::support::unique;

#[test]
fn a_pattern_covers_new_tables_and_a_truncate_touches_one() {
    let database = unique("db");
    let create =
        |table: &str| (Topic::named(&format!("{database}.public.{table}"), 2, &[]), Table::new(2));
    let (orders_topic, mut orders) = create("orders");
    let product = Product::on(&format!("{database}.*"), "");
    let _consumer = product.start(&["run"]);
    orders_topic.send(&orders.put_all(0..5).news());
    product.await_rows_at("shop:orders:v1:", &orders.rows);

    let (users_topic, mut users) = create("users");
    users.clock_ms = orders.clock_ms;
    users_topic.send(&users.put_all(0..9).truncate().put(3).news());
    users_topic.await_committed(&product.item_group());
    assert_eq!(product.rows_at("shop:users:v1:"), users.rows);
    assert_eq!(product.rows_at("shop:orders:v1:"), orders.rows);

    assert_mentions(
        &product.start(&["get", "item.orders", "4"]).finish(),
        &["shop:orders:v1:4", r#""rev":5"#],
    );
    assert_mentions(&product.start(&["get", "item", "4"]).fail(), &["many tables"]);
}

#[test]
fn two_tables_that_would_share_an_entity_are_refused() {
    let database = unique("db");
    for schema in ["public", "archive"] {
        Topic::named(&format!("{database}.{schema}.orders"), 1, &[])
            .send(&Table::new(1).put(1).news());
    }
    let mut product = Product::on(&format!("^{database}[.].+"), "");
    assert_mentions(
        &product.until_end().fail(),
        &["public.orders", "archive.orders", "{schema}_{table}"],
    );
    product.set("PROJECTIONS__ITEM__ENTITY", "{schema}_{table}").until_end().finish();
    assert_eq!(product.rows_at("shop:archive_orders:v1:").len(), 1);
}

#[test]
fn an_entity_adds_its_own_mapping_and_a_misspelt_one_is_refused() {
    let database = unique("db");
    for table in ["orders", "users"] {
        let mut rows = Table::new(1);
        for id in 1..=3 {
            rows.put_with(id, json!({ "email": "a@example.com", "pin": 7, "note": "n" }));
        }
        Topic::named(&format!("{database}.public.{table}"), 1, &[]).send(&rows.news());
    }
    let with = |entities: &str| {
        let shared = "mask = ['pin']\ndrop = ['rev']\nfilter = 'id != 1'";
        Product::on(&format!("{database}.*"), &format!("{shared}\n{entities}"))
    };
    let own = "{ keep = ['id', 'rev', 'email', 'pin'], mask = ['email'], filter = 'id != 2' }";

    let product = with(&format!("entities.users = {own}"));
    product.until_end().finish();
    let order = |id| json!({ "id": id, "email": "a@example.com", "pin": "***", "note": "n" });
    assert_eq!(json!(product.rows_at("shop:orders:v1:")), json!({ "2": order(2), "3": order(3) }));
    assert_eq!(
        json!(product.rows_at("shop:users:v1:")),
        json!({ "3": { "id": 3, "email": "***", "pin": "***" } })
    );

    let product = with(&format!("entities.user = {own}"));
    assert_mentions(&product.until_end().fail(), &[r#"has "user" and not "users""#]);
    assert!(product.rows_at("shop:users:v1:").is_empty());

    let product = with(&format!("entities.user = {own}\nentities.users = {{}}"));
    product.until_end().finish();
    assert_eq!(product.rows_at("shop:users:v1:").len(), 2);

    assert_mentions(
        &with("entities = 'users'").until_end().fail(),
        &["entities", "expected a table"],
    );
    let refusal = with("entities.users.masc = ['email']").until_end().fail();
    assert_mentions(&refusal, &["entities.users.masc", r#"did you mean "mask""#]);
}

/// A table with one good record, one that is bad, and one whose row the filter cannot judge.
fn users_with_bad_records(database: &str) -> Topic {
    let (topic, mut table) =
        (Topic::named(&format!("{database}.public.users"), 1, &[]), Table::new(1));
    table.put_with(1, json!({ "email": "secret", "age": 20 }));
    table.put_with(3, json!({ "email": "secret", "age": "unknown" }));
    topic.send(&[table.news(), vec![Line::new(json!({ "id": 2 }), "garbage")]].concat());
    topic
}

const USERS: &str = "entities.users = { mask = ['email'], filter = 'age >= 18' }";

#[test]
fn a_pattern_leaves_out_every_dead_letter_topic_of_the_configuration() {
    let database = unique("db");
    let _users = users_with_bad_records(&database);
    // Without the headers of a letter, so that only its topic's name can keep it out.
    for name in ["letters", "item.dead-letters", "earlier-group.other.dead-letters"] {
        Topic::named(&format!("{database}.{name}"), 1, &[]).send(&Table::new(1).put(7).news());
    }
    let other = format!(
        "[projections.other]\ntopics = '{}'\nconnector = 'debezium'\nnamespace = 'other'\n\
         dead_letter_topic = '{database}.letters'",
        Topic::new(1).name
    );
    let mut product = Product::on(
        &format!("{database}.*"),
        &format!("on_error = 'dead-letter'\n{USERS}\n{other}"),
    );
    product.group = database.clone();
    assert_mentions(&product.until_end().finish(), &["3 records: 1 written"]);

    product.set("PROJECTIONS__ITEM__ON_ERROR", "skip");
    let commands: [&[&str]; 5] = [
        &["check"],
        &["status"],
        &["preview", "item"],
        &["replay", "item"],
        &["verify", "item", "--repair"],
    ];
    for mut process in commands.map(|command| product.start(command)) {
        process.await_end();
        let output = process.output();
        assert!(!output.contains("letters") && !output.contains("error: "), "{output}");
    }
    assert_eq!(product.rows_at("shop:").into_keys().collect::<Vec<_>>(), ["users:v1:1"]);
}

#[test]
fn the_dead_letters_of_another_configuration_are_no_rows_and_no_bad_records() {
    let database = unique("db");
    let users = users_with_bad_records(&database);
    let letters = Topic::named(&format!("{database}.rejected"), 1, &[]);
    let theirs = format!(
        "on_error = 'dead-letter'\ndead_letter_topic = '{}'\nfilter = 'age >= 18'",
        letters.name
    );
    Product::on(&users.name, &theirs).until_end().finish();
    assert_eq!(letters.read().len(), 2);

    let product =
        Product::on(&format!("{database}.*"), &format!("on_error = 'dead-letter'\n{USERS}"));
    let check = product.start(&["check"]).finish();
    assert_mentions(&check, &[&format!("{} has no record to sample", letters.name)]);
    product.until_end().finish();
    assert_eq!(letters.committed(&product.item_group()), [2]);
    product.start(&["verify", "item", "--repair"]).await_end();
    let lines = letters.read().into_iter().map(|line| Line { topic: letters.name.clone(), ..line });
    product.write("letters", String::from_iter(lines.map(|line| format!("{}\n", json!(line)))));
    product.start(&["run", "--from-file", "letters"]).finish();
    assert_eq!(product.rows_at("shop:").into_keys().collect::<Vec<_>>(), ["users:v1:1"]);
    let list = product.start(&["dead-letters", "list", "item"]).finish();
    assert!(list.lines().count() == 2 && !list.contains("rejected"), "{list}");

    // A letter that is mended and sent back to its topic is an ordinary record.
    let mut table = Table::new(1);
    table.put_with(2, json!({ "email": "secret", "age": 30 }));
    users.send(&[Line { headers: letters.read()[1].headers.clone(), ..table.news().remove(0) }]);
    product.until_end().finish();
    assert_eq!(product.rows_at("shop:users:v1:")["2"]["age"], 30);
}

#[test]
fn a_projection_may_not_name_its_own_dead_letter_topic() {
    let (topic, letters, mut table) = (Topic::new(1), Topic::new(1), Table::new(1));
    topic.send(&table.put(1).news());
    let both = format!("{}', '{}", topic.name, letters.name);
    let settings = format!("dead_letter_topic = '{}'", letters.name);
    let mut product = Product::on(&both, &settings);
    assert_mentions(&product.until_end().fail(), &["item.topics", "its own dead letters"]);

    product.set("PROJECTIONS__ITEM__DEAD_LETTER_TOPIC", unique("letters")).until_end().finish();
    assert_eq!(product.rows(), table.rows);
    let product = Product::on(&topic.name, &settings);
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);

    let mut product = Product::on("app.item.dead-letters", "");
    product.group = "app".into();
    assert_mentions(&product.start(&["check", "--offline"]).fail(), &["its own dead letters"]);
}

#[test]
fn a_table_called_dead_letters_is_read_and_the_default_topics_of_others_are_not() {
    let database = unique("db");
    let (topic, mut table) =
        (Topic::named(&format!("{database}.public.dead-letters"), 2, &[]), Table::new(2));
    topic.send(&[table.put(1).news(), vec![Line::new(2, "garbage"); 2]].concat());
    let mut theirs = Product::with(&format!(
        "[projections.audit]\ntopics = '{}'\nconnector = 'debezium'\nnamespace = 'shop'\n\
         on_error = 'dead-letter'",
        topic.name
    ));
    theirs.group = database.clone();
    let letters = Topic::named(&format!("{database}.audit.dead-letters"), 1, &[]);
    theirs.until_end().finish();
    // Each of these would be refused as a table: for its lost beginning, and for its entity.
    letters.expire_before(0, 1);
    let _empty = Topic::named(&format!("{database}.billing.dead-letters"), 1, &[]);

    let product = Product::on(&format!("{database}.*"), "on_error = 'skip'");
    assert_mentions(&product.until_end().finish(), &["consuming 2 partitions"]);
    assert_eq!(product.rows_at("shop:dead-letters:v1:"), table.rows);
}
