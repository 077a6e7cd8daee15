//! Debezium's records that could be misread, and the remedies for those that are refused.

use ifnewer::{Connectors, Trial};
use serde_json::{Value, json};

use crate::{assert_fails, delivered, rows};

const PLACEHOLDER: &str = "__debezium_unavailable_value";
const NONE: Value = Value::Null;

/// The log of one table, whose key is the column `id`.
struct Log {
    trial: Trial,
    source: Value,
    lsn: u64,
}

impl Log {
    fn new(connector: &str, settings: &str) -> Self {
        let settings = format!("connector = 'debezium'\n{settings}");
        let trial = Trial::new(&Connectors::default(), &settings).unwrap();
        Self { trial, source: json!({ "connector": connector }), lsn: 0 }
    }

    fn send_keyed(
        &mut self,
        key: &str,
        op: &str,
        [before, after]: [Value; 2],
        headers: &[(&str, &str)],
    ) {
        self.lsn += 8;
        let (mut source, lsn) = (self.source.clone(), self.lsn);
        source["ts_ms"] = json!(lsn);
        source["sequence"] = json!(format!(r#"["{lsn}","{lsn}"]"#));
        source["commit_scn"] = json!(lsn.to_string());
        (source["file"], source["pos"]) = (json!("binlog.000001"), json!(lsn));
        let value =
            format!(r#"{{"before":{before},"after":{after},"source":{source},"op":"{op}"}}"#);
        self.trial.append_with_headers(key, Some(value), headers);
        if op == "d" {
            self.trial.append(key, None::<&str>);
        }
    }

    fn send(&mut self, op: &str, before: Value, after: Value) -> &mut Self {
        let id = if after.is_null() { &before["id"] } else { &after["id"] };
        self.send_keyed(&json!({ "id": id }).to_string(), op, [before, after], &[]);
        self
    }

    fn change_key(&mut self, before: Value, after: Value) -> &mut Self {
        let [old, new] = [&before, &after].map(|row| json!({ "id": row["id"] }).to_string());
        self.send_keyed(&old, "d", [before, NONE], &[("__debezium.newkey", &new)]);
        self.send_keyed(&new, "c", [NONE, after], &[("__debezium.oldkey", &old)]);
        self
    }

    fn rows(&self) -> Value {
        delivered(&self.trial)
    }

    fn refusal(&self) -> String {
        format!("{:#}", self.trial.deliver_all().unwrap_err())
    }
}

fn customer(id: u32, email: Option<&str>) -> Value {
    json!({ "id": id, "email": email, "name": "Ann" })
}

#[test]
fn a_row_whose_key_columns_are_null_has_no_key() {
    for connector in ["postgresql", "mysql", "oracle"] {
        let mut log = Log::new(connector, "key_columns = ['email']");
        log.send("r", NONE, customer(1, None)).send("c", NONE, customer(2, Some("b")));
        log.send("u", customer(1, None), customer(1, None));
        log.send("u", customer(1, None), customer(1, Some("a")));
        log.send("u", customer(2, Some("b")), customer(2, None));
        log.send("d", customer(2, None), NONE);
        assert_eq!(log.rows(), json!({ "a": customer(1, Some("a")) }), "{connector}");
    }
}

#[test]
fn the_delete_of_an_empty_row_needs_the_word_that_old_rows_are_whole() {
    let log = |settings: &str| {
        let mut log = Log::new("postgresql", &format!("key_columns = ['email']\n{settings}"));
        let empty = json!({ "id": 1, "email": null });
        log.send("c", NONE, empty.clone()).send("d", empty, NONE);
        log.send("c", NONE, customer(2, Some("b")));
        log
    };
    assert_fails(log("").trial.deliver_all(), &["REPLICA IDENTITY FULL", "full_old_rows = true"]);
    assert_eq!(log("full_old_rows = true").rows(), json!({ "b": customer(2, Some("b")) }));
}

#[test]
fn each_database_gets_its_own_advice_for_a_missing_old_row() {
    for (connector, advice) in [
        ("postgresql", "REPLICA IDENTITY FULL"),
        ("oracle", "SUPPLEMENTAL LOG DATA"),
        ("mariadb", "binlog_row_image"),
        ("sqlserver", "capture instance"),
        ("db2", "whole old row"),
    ] {
        let row = json!({ "id": 1, "email": "a", "rev": 1 });
        for (settings, op, after) in
            [("key_columns = ['email']", "u", row.clone()), ("version = 'rev'", "d", NONE)]
        {
            let log = |before: Value| {
                let mut log = Log::new(connector, settings);
                log.send("c", NONE, row.clone());
                log.send_keyed(r#"{"id":1}"#, op, [before, after.clone()], &[]);
                log
            };
            let refusal = log(NONE).refusal();
            assert!(refusal.contains(advice), "{refusal}");
            assert_eq!(refusal.contains("REPLICA"), connector == "postgresql", "{refusal}");
            let expected = if op == "u" { json!({ "a": row }) } else { json!({}) };
            assert_eq!(log(row.clone()).rows(), expected);
        }
    }
}

#[test]
fn oracles_unchanged_large_value_is_taken_from_the_old_row_or_holds_the_key() {
    let row = |body: &str| json!({ "id": 1, "body": body });
    let mut log = Log::new("oracle", "");
    log.send("u", row(PLACEHOLDER), row(PLACEHOLDER));
    assert_eq!(log.trial.deliver_all().unwrap().held, 1);
    let mut log = Log::new("oracle", "");
    assert_eq!(log.send("u", row(PLACEHOLDER), row("long")).rows(), json!({ "1": row("long") }));
}

#[test]
fn the_placeholders_text_is_stored_where_nothing_can_be_left_out() {
    let row = |note: &str| json!({ "id": 1, "note": note, "name": "Ann" });
    for connector in ["postgresql", "mysql", "oracle", "sqlserver"] {
        let mut log = Log::new(connector, "");
        for (op, before, after) in [
            ("c", NONE, row(PLACEHOLDER)),
            ("u", row(PLACEHOLDER), row("plain")),
            ("u", row("plain"), row(PLACEHOLDER)),
            ("u", row(PLACEHOLDER), row(PLACEHOLDER)),
        ] {
            assert_eq!(log.send(op, before, after.clone()).rows()["1"], after, "{connector}");
        }
    }
}

#[test]
fn an_old_row_that_is_filled_with_defaults_does_not_pass_for_a_whole_one() {
    let row = |email: &str, body: &str| json!({ "id": 1, "email": email, "body": body });
    for mapping in ["", "drop = 'id'"] {
        let mut log = Log::new("postgresql", mapping);
        log.send("c", NONE, row("a", "large"));
        let stored = log.send("u", row("a", "the default"), row("z", PLACEHOLDER)).rows();
        assert_eq!([&stored["1"]["email"], &stored["1"]["body"]], ["z", "large"]);
    }
}

#[test]
fn a_row_can_hold_both_the_placeholder_and_its_text() {
    let row = |note: &str, body: &str| json!({ "id": 1, "note": note, "body": body });
    for (settings, unchanged) in [("", PLACEHOLDER), ("placeholder = 'n/a'", "n/a")] {
        for mapping in ["", "drop = 'id'"] {
            let mut log = Log::new("oracle", &format!("{settings}\n{mapping}"));
            log.send("c", NONE, row("plain", "long"));
            let stored = log.send("u", row("plain", unchanged), row(PLACEHOLDER, unchanged)).rows();
            assert_eq!([&stored["1"]["note"], &stored["1"]["body"]], [PLACEHOLDER, "long"]);
        }
    }
}

#[test]
fn a_bare_key_serves_key_columns_only_if_it_is_that_column() {
    let mut log = Log::new("postgresql", "key_columns = ['id']");
    log.send_keyed("1", "c", [NONE, customer(1, None)], &[]);
    log.send_keyed("1", "u", [NONE, customer(1, Some("a"))], &[]);
    log.send_keyed("\"2\"", "c", [NONE, customer(2, None)], &[]);
    log.send_keyed("3", "c", [NONE, customer(3, None)], &[]);
    log.send_keyed("2", "d", [json!({ "id": 2, "email": null, "name": "" }), NONE], &[]);
    log.trial.append("3", None::<&str>);
    assert_eq!(log.rows(), json!({ "1": customer(1, Some("a")) }));

    let flattened = |delete: Option<&str>| {
        let mut log = Log::new("", "key_columns = ['rank']");
        log.trial.append("1", Some(r#"{"id":1,"rank":2}"#));
        log.trial.append("2", Some(r#"{"id":2,"rank":1}"#));
        log.trial.append("1", delete);
        log
    };
    assert_fails(flattened(None).trial.deliver_all(), &["offset 2", "mode=rewrite"]);
    let rewritten = flattened(Some(r#"{"id":1,"rank":2,"__deleted":"true"}"#));
    assert_eq!(rewritten.rows(), json!({ "1": { "id": 2, "rank": 1 } }));
}

#[test]
fn a_flattened_row_cannot_show_which_id_became_null() {
    let mut log = Log::new("", "key_columns = ['email']");
    log.trial.append(r#"{"id":1}"#, Some(r#"{"id":1,"email":null,"__op":"c"}"#));
    log.trial.append(r#"{"id":1}"#, Some(r#"{"id":1,"email":null,"__op":"u"}"#));
    assert_fails(log.trial.deliver_all(), &["offset 1", "envelope"]);
}

#[test]
fn a_row_that_moves_to_a_taken_id_is_refused_before_it_is_lost() {
    let row = |id: u32, name: &str| json!({ "id": id, "name": name });
    let shifted = |settings| {
        let mut log = Log::new("postgresql", settings);
        log.send("c", NONE, row(1, "a")).send("c", NONE, row(2, "b"));
        log.change_key(row(1, "a"), row(2, "a")).change_key(row(2, "b"), row(3, "b"));
        log
    };
    let log = shifted("");
    assert_fails(log.trial.deliver_all(), &["offset 4", "deferrable", "snapshot"]);
    assert_eq!(rows(&log.trial), json!({ "2": row(2, "b") }));
    let mut log = shifted("on_error = 'skip'");
    log.send("r", NONE, row(2, "a")).send("r", NONE, row(3, "b"));
    assert_eq!(log.rows(), json!({ "2": row(2, "a"), "3": row(3, "b") }));

    let mut log = Log::new("postgresql", "key_columns = ['name']");
    log.send("c", NONE, row(1, "a")).send("c", NONE, row(2, "b"));
    log.send("u", row(1, "a"), row(1, "b")).send("u", row(2, "b"), row(2, "a"));
    assert_fails(log.trial.deliver_all(), &["offset 2", "deferrable"]);
}

#[test]
fn ids_can_be_swapped_through_a_free_one() {
    let row = |id: u32, name: &str| json!({ "id": id, "name": name });
    let mut log = Log::new("postgresql", "");
    log.send("c", NONE, row(1, "a")).send("c", NONE, row(2, "b"));
    // The second round is Debezium's repeat after a restart.
    for _ in 0..2 {
        log.lsn = 16;
        log.change_key(row(1, "a"), row(0, "a")).change_key(row(2, "b"), row(1, "b"));
        log.change_key(row(0, "a"), row(2, "a"));
    }
    assert_eq!(log.rows(), json!({ "1": row(1, "b"), "2": row(2, "a") }));
}

#[test]
fn an_update_that_may_be_partial_is_refused_until_rows_are_whole() {
    let (old, new) = (customer(1, Some("a")), customer(1, None));
    let log = |connector, settings, capture: Value| {
        let mut log = Log::new(connector, settings);
        log.source["value_capture_type"] = capture;
        log.send("r", NONE, old.clone()).send("u", NONE, new.clone());
        log
    };
    for connector in ["newdb", "scylla", "yugabytedb", "spanner"] {
        let refused = log(connector, "", NONE);
        assert_fails(refused.trial.deliver_all(), &[connector, "full_rows = true"]);
        assert_eq!(rows(&refused.trial)["1"], old);
        assert_eq!(log(connector, "full_rows = true", NONE).rows()["1"], new);
    }
    let partial = log("spanner", "full_rows = true", json!("NEW_VALUES"));
    assert_fails(partial.trial.deliver_all(), &["Spanner", "NEW_ROW"]);
    assert_eq!(log("spanner", "", json!("NEW_ROW")).rows()["1"], new);
    assert_eq!(log("vitess", "", NONE).rows()["1"], new);
}
