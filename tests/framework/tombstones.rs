//! Null values of events whose id or version is in the value, and keys that name them.

use serde_json::{Value, json};

use crate::{assert_fails, delivered, events, rows};

const NULL: Option<&str> = None;

#[test]
fn a_null_takes_its_id_from_the_key() {
    for (settings, key, id) in [
        ("id = 'value.a'", "7", "7"),
        ("id = 'value.a'", "\0\0\0\x07", "7"),
        ("id = 'value.a'", r#"{"other":7}"#, "7"),
        ("id = 'value.a'", r#"{"tenant":"t","a":7}"#, "7"),
        ("id = ['value.a', 'value.b']", r#"{"b":"x","a":7}"#, "7:x"),
        ("id = ['key.a', 'value.b']", "Struct{a=7,b=x}", "7:x"),
        ("id = ['value.a', 'value.b']", "7:x", "7:x"),
    ] {
        let mut trial = events(settings);
        trial.append(key, Some(r#"{"a":7,"b":"x"}"#));
        assert_eq!(delivered(&trial)[id]["a"], 7, "{key}");
        trial.append(key, NULL);
        assert_eq!(delivered(&trial), json!({}), "{key}");
    }
}

#[test]
fn a_null_is_refused_where_keys_are_not_ids() {
    let log = |settings: &str, delete| {
        let mut trial = events(&format!("id = 'value.id'\n{settings}"));
        trial.append("1", Some(r#"{"id":2}"#));
        trial.append("2", Some(r#"{"id":1}"#));
        trial.append("1", delete);
        trial
    };
    let trial = log("", NULL);
    assert_fails(trial.deliver_all(), &["offset 2", "delete_when"]);
    assert_eq!(trial.rows().unwrap().len(), 2);
    let trial = log("delete_when = 'gone'", Some(r#"{"id":2,"gone":true}"#));
    assert_eq!(delivered(&trial), json!({ "1": { "id": 1 } }));
}

#[test]
fn a_null_without_a_version_deletes_the_rows_before_it() {
    for version in ["'rev'", "['rev', 'kafka.offset']", "['rev', 'rev', 'rev', 'rev', 'rev']"] {
        let mut trial = events(&format!("version = {version}"));
        for value in [Some(r#"{"rev":5}"#), NULL, Some(r#"{"rev":4}"#), Some(r#"{"rev":6}"#)] {
            trial.append("k", value);
        }
        trial.deliver([0, 1, 0, 2, 1]).unwrap();
        assert_eq!(rows(&trial), json!({}), "{version}");
        trial.deliver([3, 1]).unwrap();
        assert_eq!(rows(&trial), json!({ "k": { "rev": 6 } }), "{version}");
    }
}

#[test]
fn a_null_deletes_a_structured_cloudevent() {
    let mut trial = events("preset = 'cloudevents'");
    let event =
        json!({ "specversion": "1.0", "subject": "a", "time": "2020-01-01T00:00:00Z", "data": 1 });
    trial.append("a", Some(event.to_string()));
    trial.append("a", NULL);
    assert_eq!(delivered(&trial), json!({}));
}

#[test]
fn a_list_of_the_keys_fields_gives_the_ids_of_the_whole_key() {
    for key in [r#"{"a":"x:y","b":2}"#, r#"{"a":1,"b":null}"#, "Struct{a=x,b=2}"] {
        let [whole, listed]: [Value; 2] = ["", "id = ['key.a', 'key.b']"].map(|settings| {
            let mut trial = events(settings);
            trial.append(key, Some("1"));
            let stored = delivered(&trial);
            trial.append(key, NULL);
            assert_eq!(delivered(&trial), json!({}));
            stored
        });
        assert_eq!(whole, listed);
    }
}

#[test]
fn integer_keys_that_read_as_text_need_the_setting() {
    let log = |settings| {
        let mut trial = events(settings);
        trial.append((-7_i32).to_be_bytes(), Some("1"));
        trial.append(1_633_837_924_i32.to_be_bytes(), Some("2"));
        trial
    };
    assert_fails(log("").deliver_all(), &["offset 1", "integer_keys = true"]);
    assert_eq!(delivered(&log("integer_keys = true")), json!({ "-7": 1, "1633837924": 2 }));
}
