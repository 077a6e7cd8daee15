use ifnewer::{Connectors, Trial};
use serde_json::{Value, json};

use crate::{assert_fails, delivered, events, rows, with_values};

#[test]
fn whole_states_end_the_same_in_any_order() {
    for rising in [
        json!([-1, "2", 10, 9_007_199_254_740_992_u64, "9007199254740993"]),
        json!([
            "2020-01-01T02:00:00+02:00",
            "2020-01-01T00:00:00.000000001Z",
            "2019-12-31T23:30:00-01:00"
        ]),
    ] {
        let values: Vec<_> = rising
            .as_array()
            .unwrap()
            .iter()
            .map(|version| json!({ "meta": { "v": version } }))
            .collect();
        for seed in 0..10 {
            let trial = with_values(events("version = 'meta.v'"), &values);
            trial.deliver_shuffled(seed).unwrap();
            assert_eq!(rows(&trial)["k"], values[values.len() - 1], "seed {seed}");
        }
    }
}

#[test]
fn an_equal_version_is_stale() {
    let trial = with_values(
        events("version = ['boot', 'seq']"),
        &[json!({ "boot": 1, "seq": 1, "n": 1 }), json!({ "boot": 1, "seq": 1, "n": 2 })],
    );
    assert_eq!(trial.deliver_all().unwrap().stale, 1);
    assert_eq!(rows(&trial)["k"]["n"], 1);
}

#[test]
fn each_part_can_come_from_anywhere() {
    let mut trial = events(
        "id = ['key.tenant', 'header.x.id']\nversion = ['header.v', 'kafka.offset']\nvalue = 'value/a.b/c'\ndelete_when = 'header.type'\ndelete_values = 'gone'",
    );
    let mut append = |id, version, kind, value: Value| {
        trial.append_with_headers(
            r#"{"tenant":"t:1"}"#,
            Some(json!({ "a.b": { "c": value } }).to_string()),
            &[("x.id", id), ("v", version), ("type", kind)],
        );
    };
    append("a", "2", "set", json!([1]));
    append("a", "1", "gone", Value::Null);
    append("b", "1", "set", json!(1));
    append("b", "1", "gone", Value::Null);
    assert_eq!(delivered(&trial), json!({ "t%3A1:a": [1] }));
}

#[test]
fn by_default_the_key_is_the_id_the_log_orders_and_a_null_deletes() {
    let mut trial = events("");
    for (key, value) in [
        ("a", Some("1")),
        (r#"{"id":7}"#, Some("2")),
        ("a", None),
        ("\"b\"", Some(" 12345678901234567890.10 ")),
    ] {
        trial.append(key, value);
    }
    trial.deliver([3, 2, 1, 0]).unwrap();
    assert_eq!(trial.rows().unwrap().into_keys().collect::<Vec<_>>(), ["7", "b"]);
}

#[test]
fn a_bad_event_says_what_it_lacks() {
    for (value, parts) in [
        (r#"{"v":"2999-01-01T00:00:00Z"}"#, &["version value.v", "future"][..]),
        (r#"{"v":"2020-01-01T00:00:00"}"#, &["offset"]),
        (r#"{"v":"hunter2"}"#, &["version value.v", "integer"]),
        (r#"{"v":1.5}"#, &["integer"]),
        (r#"{"w":1}"#, &["version value.v", "missing"]),
        (r#"{"v":1,"hunter2"#, &["not valid JSON"]),
        (&format!(r#"{{"v":1,"a":{}{}}}"#, "[".repeat(200), "]".repeat(200)), &["120 levels"]),
    ] {
        let mut trial = events("version = 'v'");
        trial.append("k", Some(value));
        assert_fails(trial.deliver_all(), parts);
    }
    let mut trial = events("");
    trial.append("k".repeat(20_000), Some("1"));
    trial.append("k", Some(vec![b' '; 65 << 20]));
    trial.append("k", Some(json!("[".repeat(500)).to_string()));
    assert_fails(trial.deliver([0]), &["16 KiB"]);
    assert_fails(trial.deliver([1]), &["64 MiB"]);
    assert_eq!(trial.deliver([2]).unwrap().written, 1);
}

#[test]
fn patches_are_folded_exactly_once() {
    let patches = [
        json!({ "seq": 1, "set": { "a": 1, "b": { "c": 9_007_199_254_740_993_u64, "d": [1] }, "never": null } }),
        json!({ "seq": 2, "set": { "a": null, "b": { "d": [2], "e": { "f": null } } } }),
        json!({ "seq": 3, "set": { "a": "back" } }),
    ];
    let trial = with_values(
        events("version = 'seq'\nvalue = 'set'\npatch = true\nconsecutive_from = 1"),
        &patches,
    );
    assert_fails(trial.deliver([1]), &["gap", "[2]", "nothing"]);
    assert_fails(trial.deliver([0, 2]), &["offset 2", "gap", "[3]", "[1]"]);
    assert_eq!(trial.deliver([0, 1, 0, 2, 1, 2]).unwrap().written, 2);
    assert_eq!(
        rows(&trial)["k"],
        json!({ "a": "back", "b": { "c": 9_007_199_254_740_993_u64, "d": [2], "e": {} } })
    );
}

#[test]
fn an_attribute_follows_the_sequence_through_patches_that_lack_it() {
    let patches = [
        json!({ "seq": 1 }),
        json!({ "seq": 2, "a": 7 }),
        json!({ "seq": 3, "b": 1 }),
        json!({ "seq": 4, "a": 8 }),
        json!({ "seq": 6, "b": 2 }),
    ];
    let settings = "version = 'seq'\npatch = true\nconsecutive_from = 1\nattribute = 'a'";
    let trial = with_values(events(settings), &patches);
    for (offset, expected) in (0..).zip([Value::Null, json!(7), json!(7), json!(8)]) {
        trial.deliver([offset]).unwrap();
        assert_eq!(rows(&trial)["k"], expected);
    }
    assert_fails(trial.deliver([4]), &["gap", "[6]", "[4]"]);
}

#[test]
fn a_change_event_is_not_taken_for_a_state_unless_the_settings_say_so() {
    let maxwell = |kind| json!({ "database": "d", "type": kind, "data": { "id": 1 } });
    let (insert, delete) = (maxwell("insert"), maxwell("delete"));
    let run = |settings, values: &[Value]| with_values(events(settings), values);
    assert_fails(run("", &[maxwell("insert")]).deliver_all(), &["Maxwell", "delete_when"]);
    assert_eq!(delivered(&run("value = 'value'", &[maxwell("insert")]))["k"], insert);
    let named = "value = 'data'\ndelete_when = 'type'\ndelete_values = 'delete'";
    assert_eq!(delivered(&run(named, &[maxwell("insert")]))["k"], json!({ "id": 1 }));
    assert_eq!(delivered(&run(named, &[insert, delete])), json!({}));

    let debezium = [json!({ "after": { "id": 1 }, "op": "c", "source": { "connector": "mysql" } })];
    assert_fails(run("", &debezium).deliver_all(), &["connector = \"debezium\""]);
    let trial = Trial::new(&Connectors::default(), "connector = 'debezium'").unwrap();
    assert_eq!(delivered(&with_values(trial, &debezium))["k"], json!({ "id": 1 }));
}

#[test]
fn cloudevents_come_binary_or_structured() {
    let mut trial =
        events("preset = 'cloudevents'\ndelete_when = 'ce.type'\ndelete_values = ['deleted']");
    let binary = |subject, time, kind| {
        [("ce_specversion", "1.0"), ("ce_subject", subject), ("ce_time", time), ("ce_type", kind)]
    };
    trial.append_with_headers("", Some(r#"{"n":2}"#), &binary("a", "2020-01-02T00:00:00Z", "set"));
    trial.append_with_headers("", Some(""), &binary("c", "2020-01-02T00:00:00Z", "deleted"));
    for (subject, member, data) in [
        ("a", "data", json!({ "n": 1 })),
        ("b", "data_base64", json!("eyJuIjozfQ==")),
        ("c", "data", json!(1)),
    ] {
        trial.append("", Some(json!({ "specversion": "1.0", "subject": subject, "time": "2020-01-01T00:00:00Z", "type": "set", member: data }).to_string()));
    }
    assert_eq!(delivered(&trial), json!({ "a": { "n": 2 }, "b": { "n": 3 } }));
    let offset = trial.append("", Some("{}"));
    assert_fails(trial.deliver([offset]), &["not a CloudEvent"]);
}

#[test]
fn the_outbox_routers_payload_is_unwrapped() {
    let wrapped = |payload: Value| {
        json!({ "schema": { "type": "string", "optional": false }, "payload": payload }).to_string()
    };
    let mut trial = events("preset = 'outbox'\nversion = 'rev'");
    trial.append(wrapped(json!("a")), Some(wrapped(json!(r#"{"rev": 2}"#))));
    trial.append("\"a\"", Some(json!(r#"{"rev": 1}"#).to_string()));
    trial.append("b", Some(r#"{"rev":1}"#));
    assert_eq!(delivered(&trial), json!({ "a": { "rev": 2 }, "b": { "rev": 1 } }));

    let placed = [json!({ "payload": r#"{"n":1}"#, "eventType": "made" })];
    assert_eq!(
        delivered(&with_values(events("preset = 'outbox'\nvalue = 'payload'"), &placed))["k"],
        json!({ "n": 1 })
    );
}

#[test]
fn settings_that_cannot_be_right_are_refused() {
    for (settings, parts) in [
        ("version = 'timestamp'", &["version", "ambiguous"][..]),
        ("version = 'ce.time'", &["preset"]),
        ("consecutive_from = 1", &["consecutive_from", "patch"]),
        ("preset = 'outbox'\npatch = true", &["version", "twice"]),
        ("patch = true\non_error = 'skip'", &["on_error", "only \"stop\""]),
        ("patch = true\nttl = '1h'", &["ttl", "folds"]),
        ("replay_window = '2d'\ntombstone_ttl = '1d'", &["tombstone_ttl", "replay window"]),
        ("value_schema = 'none.avsc'", &["value_schema", "none.avsc"]),
        ("keep = ['a']\nmask = ['b']", &["mask", "not kept"]),
        ("filter = 'a =='", &["filter"]),
        ("key = 'user:{name}'", &["key", "{name}"]),
        ("mssk = ['a']", &["did you mean \"mask\""]),
    ] {
        assert_fails(
            Trial::new(&Connectors::default(), &format!("connector = 'events'\n{settings}")),
            parts,
        );
    }
}
