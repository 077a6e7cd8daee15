//! Mistakes in the configuration, and files as people save them.

use crate::rig::{Product, Table, assert_mentions};

#[test]
fn a_mistake_names_the_setting_its_origin_and_the_fix() {
    let product = Product::on("items", "");
    let good = product.config().replace("redis://", "redis://:hunter2@");
    for (from, to, expected) in [
        ("namespace", "namspace", &["projections.item.namspace", "did you mean \"namespace\""][..]),
        ("namespace = 'shop'", "", &["projections.item.namespace", "missing"]),
        ("namespace =", "tombstone_tll = '1d'\nnamespace =", &["did you mean \"tombstone_ttl\""]),
        ("namespace =", "key_colums = ['a']\nnamespace =", &["did you mean \"key_columns\""]),
        (
            "namespace =",
            "tombstone_ttl = 86400\nnamespace =",
            &["projections.item.tombstone_ttl", "unit"],
        ),
        ("namespace =", "tombstone_ttl = 'forever'\nnamespace =", &["must expire"]),
        (
            "namespace =",
            "key_version = 'hunter2'\nnamespace =",
            &["projections.item.key_version", "integer"],
        ),
        ("namespace =", "layout = 'entyr'\nnamespace =", &["projections.item.layout", "\"entry\""]),
        (
            "namespace =",
            "types = { a = 'timestamp' }\nnamespace =",
            &["projections.item.types.a", "unit"],
        ),
        ("'shop'", "'ifnewer'", &["namespace", "bookkeeping"]),
        ("'debezium'", "'debezum'", &["projections.item.connector", "did you mean \"debezium\""]),
        ("[redis]", "[reddis]", &["reddis", "did you mean \"redis\""]),
        ("brokers", "broker", &["kafka.broker", "did you mean \"brokers\""]),
        ("redis://", "http://", &["redis.url", "redis://"]),
        ("url = 'redis", "url = redis", &["line 7"]),
        (
            "'session.timeout.ms' = 3000",
            "'sasl.pasword' = 'hunter2'",
            &["kafka.properties.sasl.pasword"],
        ),
        (
            "'session.timeout.ms' = 3000",
            "'session.timeout.ms' = 'hunter2'",
            &["session.timeout.ms"],
        ),
        (
            "'session.timeout.ms' = 3000",
            "'enable.auto.commit' = true",
            &["enable.auto.commit", "after Redis confirms"],
        ),
    ] {
        let config = product.write("mine.toml", good.replace(from, to));
        let output = product.start_with(config, &["run"]).fail();
        assert_mentions(&output, &[expected, &["mine.toml"]].concat());
        assert!(!output.contains("hunter2"), "{output}");
    }
}

#[test]
fn a_mistake_in_the_environment_names_the_variable() {
    for (variable, fix) in [("PROJECTIONS__ITEM__KEY_VERSION", "integer"), ("REDIS__ULR", "url")] {
        let output = Product::on("items", "").set(variable, "x").start(&["run"]).fail();
        assert_mentions(&output, &[&format!("IFNEWER_{variable}"), fix]);
    }
}

#[test]
fn yaml_from_windows_keeps_case_dots_and_leading_zeros() {
    let (mut product, mut table) = (Product::on("items", ""), Table::new(1));
    product.run_file(&table.put(1).log).finish();
    let url = product.redis.url();
    let yaml = format!(
        "\u{feff}kafka:\n  brokers: [a:1, b:2]\n  group: g\n  properties:\n    sasl.password: '007'\nredis:\n  url: {url}\n\
         projections:\n  My-Item.X:\n    topics: items\n    connector: debezium\n    namespace: Shop\n"
    );
    let arguments = ["run", "--from-file", "records.jsonl"];
    product
        .start_with(product.write("Config.YML", yaml.replace('\n', "\r\n")), &arguments)
        .finish();
    assert_eq!(product.rows_at("Shop:My-Item.X:v1:"), table.rows);

    let config = product.write("config.yaml", &yaml);
    product
        .set("PROJECTIONS__MY_ITEM_X__NAMESPACE", "007")
        .set("PROJECTIONS__MY_ITEM_X__KEY_VERSION", "2, 3");
    product.start_with(config, &arguments).finish();
    assert_eq!(product.rows_at("007:My-Item.X:v3:"), table.rows);

    let output = product
        .start_with(product.write("bare.yaml", yaml.replace("'007'", "007")), &arguments)
        .fail();
    assert_mentions(&output, &["kafka.properties.sasl.password", "quotes"]);
}

#[test]
fn projections_that_would_write_the_same_keys_are_refused() {
    let other = "[projections.other]\ntopics = ['b']\nconnector = 'debezium'\nnamespace = 'shop'\nentity = 'item'";
    assert_mentions(
        &Product::on("a", other).start(&["run"]).fail(),
        &["item", "other", "shop:item:v1:"],
    );
}
