//! A later record wins, unless its source proves it a repeat.

use ifnewer_connectors::Record;
use ifnewer_core::{Position, Series, Version};
use serde_json::{Value, json};

use crate::support::*;

fn seen(offset: u64, op: &str, source: &Value) -> Seen {
    let value = envelope_from(source.clone(), op, Value::Null, json!({ "id": 1 }));
    Message { offset, ..Message::new(value) }.read()
}

/// Whether `next`, at a higher offset, replaces `stored`.
fn wins(stored: &Value, next: &Value) -> bool {
    seen(2, "u", next).is_newer_than(&seen(1, "u", stored))
}

fn postgres(ts_us: i64, commit: Option<u64>, lsn: u64) -> Value {
    let sequence = json!([commit.map(|commit| commit.to_string()), lsn.to_string()]).to_string();
    json!({ "connector": "postgresql", "ts_us": ts_us, "sequence": sequence, "lsn": lsn })
}

fn mysql(ts_ms: i64, file: &str, pos: i64) -> Value {
    json!({ "connector": "mysql", "ts_ms": ts_ms, "server_id": 1, "file": file, "pos": pos })
}

fn mysql_gtid(ts_ms: i64, gtid: &str, file: &str) -> Value {
    let mut source = mysql(ts_ms, file, 400);
    source["gtid"] = json!(gtid);
    source
}

fn mariadb(ts_ms: i64, gtid: &str, file: &str, pos: i64) -> Value {
    json!({ "connector": "mariadb", "ts_ms": ts_ms, "gtid": gtid, "file": file, "pos": pos })
}

#[test]
fn postgres_repeats_lose() {
    let stored = postgres(5, Some(100), 120);
    assert!(!wins(&stored, &postgres(4, Some(90), 130)), "an earlier transaction");
    assert!(!wins(&stored, &postgres(5, Some(100), 110)), "earlier in the same one");
    let far = 1 << 60;
    assert!(!wins(&postgres(5, Some(far), far + 2), &postgres(5, Some(far), far + 1)));
}

#[test]
fn postgres_changes_with_lower_positions_win() {
    let stored = postgres(5, Some(100), 120);
    assert!(wins(&stored, &postgres(5, Some(125), 110)), "it waited for the stored change's lock");
    assert!(wins(&stored, &postgres(5, Some(90), 130)), "a restart lowered the commit");
    assert!(wins(&stored, &postgres(4, None, 10)), "the first transaction of a new stream");
    assert!(wins(&stored, &postgres(6, Some(1), 2)), "the database was restored");
}

#[test]
fn snapshot_rows_are_ordered_by_the_log() {
    let (low, high) = (postgres(4, Some(1), 2), postgres(5, Some(100), 120));
    assert_eq!(seen(1, "r", &low).position(), Position::Snapshot { sent_us: 9000 });
    assert!(seen(2, "r", &low).is_newer_than(&seen(1, "u", &high)));
    assert!(seen(2, "u", &low).is_newer_than(&seen(1, "r", &high)));
}

#[test]
fn binlog_files_compare_as_numbers() {
    let (earlier, later) = (mysql(5, "my.bin.999999", 900), mysql(5, "my.bin.1000000", 4));
    assert!(wins(&earlier, &later));
    assert!(!wins(&later, &earlier));
    assert!(!wins(&earlier, &mysql(5, "my.bin.999999", 800)));
}

#[test]
fn binlog_changes_with_lower_positions_win() {
    let stored = mysql(5, "bin.000002", 4_294_967_000);
    assert!(wins(&stored, &mysql(5, "bin.000002", 300)), "the position wrapped at 4 GiB");
    assert!(wins(&stored, &mysql(6, "bin.000001", 300)), "the log was reset");
    assert!(wins(&stored, &mysql(4, "other.000001", 300)), "another server");
    let mut compressed = stored.clone();
    compressed["row"] = json!(3);
    let mut next = stored;
    next["row"] = json!(0);
    assert!(wins(&compressed, &next), "rows count from 0 in each event of one payload");
}

#[test]
fn binlog_positions_of_different_servers_are_not_compared() {
    for new_clock in [5, 4] {
        let mut promoted = mysql(new_clock, "bin.000002", 400);
        promoted["server_id"] = json!(2);
        assert!(wins(&mysql(5, "bin.000090", 7000), &promoted));

        let stored = mysql_gtid(5, "aaaa-01:900", "bin.000090");
        let wins_with = |gtid| wins(&stored, &mysql_gtid(new_clock, gtid, "bin.000002"));
        assert!(wins_with("bbbb-02:3"), "a server with the same server_id");
        assert!(wins_with("aaaa-01:901"), "the old primary's change, in the new one's binlog");
        assert!(wins_with("aaaa-01:tag:1"), "a tag has numbers of its own");
        assert!(!wins_with("aaaa-01:899"), "a repeat, in the new primary's binlog");
    }
}

#[test]
fn a_flattened_binlog_position_needs_its_server() {
    let mut row = json!({ "id": 1, "__op": "u", "__source_ts_ms": 5, "__file": "b.1", "__pos": 4 });
    assert_eq!(Message::new(row.to_string()).read().position(), Position::None);
    row["__server_id"] = json!(1);
    assert!(matches!(Message::new(row.to_string()).read().position(), Position::Binlog { .. }));
}

#[test]
fn a_stored_position_that_names_no_server_is_ordered_by_the_log() {
    let source = mysql_gtid(5, "aaaa-01:900", "bin.000090");
    let position = Position::Binlog { series: Series::named("bin"), unit: 90, pos: 400 };
    let stored = Version::from(Record::new(2, None, None).place().with_source(5000, position));
    assert_eq!(seen(2, "u", &source).version, stored);
    for (offset, is_newer) in [(1, false), (2, false), (3, true)] {
        assert_eq!(seen(offset, "u", &source).version.is_newer_than(&stored), Ok(is_newer));
    }
}

#[test]
fn blank_and_negative_binlog_positions_are_none() {
    for (file, pos) in [("", 0), ("", 4), ("bin.000001", 0), ("bin.000001", -52)] {
        assert_eq!(seen(1, "u", &mysql(5, file, pos)).position(), Position::None, "{file} {pos}");
    }
}

#[test]
fn mariadb_compares_gtids_within_a_domain() {
    let stored = mariadb(5, "0-1-10", "a.000009", 900);
    assert!(!wins(&stored, &mariadb(5, "0-1-9", "a.000010", 950)), "a repeat from a replica");
    assert!(wins(&stored, &mariadb(4, "0-2-9", "a.000001", 4)), "a replica that lagged took over");
    assert!(!wins(&stored, &mariadb(5, "0-1-10", "a.000009", 800)), "earlier in the transaction");
    assert!(wins(&stored, &mariadb(5, "0-2-11", "a.000001", 4)), "after a failover");
    assert!(wins(&stored, &mariadb(5, "0-1-10", "a.000008", 800)), "the rest, from a replica");
    assert!(wins(&stored, &mariadb(4, "1-1-2", "a.000009", 950)), "another domain");
    assert!(wins(&mariadb(5, "0-1-10", "a.1", -40), &mariadb(5, "0-1-10", "a.1", -90)));
}

#[test]
fn sql_server_compares_only_the_commit() {
    let at = |commit: Option<&str>, change: &str| {
        json!({
            "connector": "sqlserver", "ts_ms": 5, "commit_lsn": commit, "change_lsn": change,
        })
    };
    let commit = Some("0000002a:00000758:000a");
    let stored = at(commit, "0000002a:00000758:0008");
    assert!(!wins(&stored, &at(Some("0000002a:00000758:0009"), "")));
    assert!(!wins(&stored, &at(Some("00000029:ffffffff:ffff"), "")));
    assert!(wins(&stored, &at(Some("0000002b:00000001:0001"), "")));
    assert!(wins(&stored, &at(commit, "0000002a:00000758:0002")));
    assert!(wins(&stored, &at(None, "")));
}

#[test]
fn oracle_compares_only_the_commit() {
    let at = |commit: Option<&str>, scn: &str| {
        json!({
            "connector": "oracle", "ts_ms": 5, "commit_scn": commit, "scn": scn,
        })
    };
    let stored = at(Some("1000"), "990");
    assert!(!wins(&stored, &at(Some("999"), "995")));
    assert!(wins(&stored, &at(Some("1000"), "980")));
    assert!(wins(&stored, &at(None, "1")), "OpenLogReplicator sends no commit");
}

#[test]
fn mongodb_has_a_position_only_before_debezium_3_4() {
    let position = |version: &str, ord: i32| {
        let source =
            json!({ "connector": "mongodb", "version": version, "ts_ms": 5000, "ord": ord });
        seen(1, "d", &source).position()
    };
    assert_eq!(position("2.7.3.Final", 2), Position::Commit(5000, 2));
    assert_eq!(position("3.3.2.Final", 2), Position::Commit(5000, 2));
    assert_eq!(position("3.3.2.Final", -1), Position::None);
    assert_eq!(position("3.4.0.Final", 2), Position::None);
    assert_eq!(position("3.10.0.Final", 2), Position::None);
}

#[test]
fn other_connectors_are_ordered_by_the_log() {
    let mut source = postgres(5, Some(1), 2);
    source["connector"] = json!("db2");
    assert_eq!(seen(1, "u", &source).position(), Position::None);
    assert!(wins(&source, &source));
    assert!(!seen(1, "u", &source).is_newer_than(&seen(1, "u", &source)));
}

#[test]
fn positions_of_different_databases_are_not_compared() {
    let oracle =
        |time, scn: &str| json!({ "connector": "oracle", "ts_us": time, "commit_scn": scn });
    let named = |source: &Value, name: &str, db: &str| {
        let mut source = source.clone();
        (source["name"], source["db"]) = (json!(name), json!(db));
        source
    };
    for (high, low) in
        [(postgres(5, Some(100), 120), postgres(4, Some(1), 2)), (oracle(5, "9"), oracle(4, "1"))]
    {
        let stored = named(&high, "eu", "shop");
        assert!(wins(&stored, &named(&low, "us", "shop")), "another server");
        assert!(wins(&stored, &named(&low, "eu", "bank")), "another database");
        assert!(!wins(&stored, &named(&low, "eu", "shop")), "a repeat");
        assert!(!wins(&high, &named(&low, "eu", "shop")), "the stored row names no database");
        assert_eq!(seen(1, "u", &high).version, seen(1, "u", &stored).version);
    }
}
