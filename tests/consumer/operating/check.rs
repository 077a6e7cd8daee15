use std::io::{BufRead as _, BufReader, Write as _};
use std::net::TcpListener;

use serde_json::Value;

use super::{fresh_table, garbage, last_json};
use crate::rig::{Capture, Line, Product, Proxy, Topic, assert_mentions};
use crate::support::{service, unique, wait_for};

/// The findings of `level`, each as its check, its message and its fix.
fn findings(output: &str, level: &str) -> Vec<String> {
    let report = last_json(output);
    let found = report["findings"].as_array().unwrap().iter().filter(|one| one["level"] == level);
    let line = |one: &Value| {
        let [check, message, fix] = ["check", "message", "fix"].map(|name| one[name].as_str());
        assert_eq!(fix.is_some(), level != "ok", "{one}");
        format!("{}: {} => {}", check.unwrap(), message.unwrap(), fix.unwrap_or_default())
    };
    found.map(line).collect()
}

#[track_caller]
fn assert_findings(output: &str, level: &str, expected: &[&[&str]]) {
    let found = findings(output, level);
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    found.iter().zip(expected).for_each(|(line, words)| assert_mentions(line, words));
}

/// A `[registry]` table, for a server that gives every request the same reply.
fn registry(status: u16, body: &'static str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let table = format!("[registry]\nurl = 'http://{}'\n", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(client, "HTTP/1.1 {status} X\r\nConnection: close\r\n\r\n{body}");
        }
    });
    table
}

#[test]
fn a_sound_setup_passes_and_nothing_is_left_behind() {
    let topic = Topic::new(2);
    let mut lines = Capture::load("postgres-basic-schemas").spread(2);
    lines.iter_mut().for_each(|line| line.ts = crate::rig::now_ms());
    topic.send(&lines);
    let product = Product::on(&topic.name, &registry(404, r#"{"error_code":40403}"#));
    let text = product.start(&["check"]).finish();
    for check in ["config", "redis", "eviction", "registry", "kafka", "topics", "retention"] {
        assert_mentions(&text, &[&format!("ok    {check}")]);
    }
    let more = ["ok    permissions", "53 records of", "ok    debezium", "failures: 0, warnings: 0"];
    assert_mentions(&text, &more);
    wait_for("an empty Redis", || product.redis.run::<u64>(&["DBSIZE"]) == 0);
    assert_eq!(topic.committed(&product.item_group()), [0, 0]);
}

#[test]
fn it_goes_on_after_a_failure_and_gives_each_its_fix() {
    let (bad, expired, long) = (Topic::new(1), Topic::new(1), Topic::new(1));
    let mut table = fresh_table(1);
    bad.send(&[table.put_all(0..300).news(), vec![garbage(0)]].concat());
    expired.send(&table.put(1).put(2).news());
    expired.expire_before(0, 1);
    let projection = |name: &str, topic: &str, more: &str| {
        format!(
            "[projections.{name}]\ntopics = '{topic}'\nconnector = 'debezium'\nnamespace = 'shop'\n{more}\n"
        )
    };
    let tables = [
        projection("a", &bad.name, ""),
        projection("b", &expired.name, ""),
        projection("c", &long.name, "tombstone_ttl = '1h'"),
        projection("d", "absent", ""),
        registry(401, "no"),
    ];
    let product = Product::with(&tables.concat());
    product.redis.run::<()>(&["CONFIG", "SET", "maxmemory-policy", "allkeys-lru"]);
    product.redis.run::<()>(&[
        "ACL",
        "SETUSER",
        "default",
        "resetkeys",
        "~ifnewer:*",
        "~shop:[abc]:*",
    ]);
    let expected: &[&[&str]] = &[
        &["redis: ", "=> ", "on the projection's keys"],
        &["eviction: ", "allkeys-lru", "=> CONFIG SET maxmemory-policy noeviction"],
        &["registry: ", "HTTP 401", "=> check registry.url"],
        &["records: 1 of 301 records are bad", "offset 300", "ifnewer skip"],
        &[
            "offsets: ",
            "its beginning has expired",
            "=> add a resync section, or set allow_partial_view",
        ],
        &["retention: ", "1h is shorter than the replay window"],
        &["topics: the topic absent does not exist", "=> correct `topics`"],
    ];
    assert_findings(&product.start(&["check", "--json"]).fail(), "failure", expected);
}

#[test]
fn offline_it_needs_no_server_and_online_it_names_both() {
    let (mut product, kafka) = (Product::on("items", ""), Proxy::to(service("KAFKA_BROKERS")));
    kafka.cut();
    product.set("KAFKA__BROKERS", format!("127.0.0.1:{}", kafka.port)).redis.stop();
    let offline = ["check", "--offline", "--json"];
    assert_findings(&product.start(&offline).finish(), "ok", &[&["config: it is valid"]]);
    let expected: &[&[&str]] =
        &[&["redis: ", "=> check redis.url"], &["kafka: ", "=> check kafka.brokers"]];
    assert_findings(&product.start(&["check", "--json"]).fail(), "failure", expected);

    product.tables += "layuot = 'hash'";
    assert_findings(&product.start(&offline).fail(), "failure", &[&["config: ", "did you mean"]]);
}

#[test]
fn it_points_out_the_debezium_settings_that_real_records_show() {
    let dropping_deletes = |line: &Line| {
        let mut row = line.value();
        let is_kept = row["__deleted"] == "false";
        row.as_object_mut()?.retain(|name, _| !name.starts_with("__"));
        is_kept.then(|| Line { payload: Some(row.to_string()), ..line.clone() })
    };
    let lines = |name| Capture::load(name).lines;
    let flattened = lines("postgres-basic-flattened");
    let (months, no_schema): (&[&str], &[&str]) =
        (&["column span", "interval.handling.mode=string"], &["no schema", "`types`"]);
    let cases: [(Vec<Line>, &[&[&str]]); 6] = [
        (
            lines("postgres-types"),
            &[&["column with_default", "replace.null.with.default=false"], months],
        ),
        (lines("postgres-types-keep-null"), &[months]),
        (lines("mysql-types-keep-null"), &[&["bigint.unsigned.handling.mode=precise"]]),
        (lines("postgres-toast"), &[&["replace.null"], no_schema, &["REPLICA IDENTITY FULL"]]),
        (flattened.clone(), &[no_schema]),
        (
            flattened.iter().filter_map(dropping_deletes).collect(),
            &[&["add.fields"], no_schema, &["delete.tombstone.handling.mode"]],
        ),
    ];
    for (lines, expected) in cases {
        let topic = Topic::named(&unique("items"), 1, &[("retention.ms", "-1")]);
        topic.send(&lines);
        let output = Product::on(&topic.name, "").start(&["check", "--json"]).finish();
        assert_findings(&output, "warning", expected);
    }
}
