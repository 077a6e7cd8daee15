//! Which records are changes, which are passed over, and which are refused.

use ifnewer_connectors::{Action, Debezium, SnapshotEdge};
use ifnewer_core::Position;
use serde_json::{Value, json};

use crate::support::*;

const WAL: Position = Position::Wal { commit: Some(10), lsn: 20 };

#[test]
fn the_envelope_and_flattened_captures_give_the_databases_rows() {
    for capture in ["postgres-basic", "postgres-basic-schemas", "postgres-basic-flattened"] {
        let rows = captures::final_rows(capture, &mut Debezium::default());
        assert_eq!(rows, captures::expected(capture), "{capture}");
    }
}

#[test]
fn an_inline_schema_is_read_however_it_is_laid_out() {
    let schema = envelope_of(&[("day", logical("int32", "time.Date"))]);
    let payload = create(json!({ "id": 1, "day": 1 }));
    let compact = with_schema(&schema, &payload);
    let layouts = [
        format!("{compact}\n"),
        format!(r#" {{ "schema" : {schema} , "payload" : {payload} }}"#),
        format!(r#"{{"payload":{payload},"schema":{schema}}}"#),
        format!("{:#}", serde_json::from_str::<Value>(&compact).unwrap()),
        compact,
    ];
    let mut connector = Debezium::default();
    for layout in layouts.iter().cycle().take(2 * layouts.len()) {
        let seen = Message::new(&**layout).change(&mut connector);
        assert_eq!(seen.row(), &json!({ "id": 1, "day": "1970-01-02" }), "{layout}");
        assert_eq!(seen.position(), WAL);
    }
}

#[test]
fn each_record_is_read_by_its_own_schema() {
    let payload = create(json!({ "id": 1, "at": 1 }));
    let typed = |name| with_schema(&envelope_of(&[("at", logical("int64", name))]), &payload);
    let cases = [
        (typed("time.Timestamp"), json!("1970-01-01T00:00:00.001")),
        (typed("time.MicroTimestamp"), json!("1970-01-01T00:00:00.000001")),
        (with_schema(&Value::Null, &payload), json!(1)),
        (payload.clone(), json!(1)),
    ];
    let mut connector = Debezium::default();
    for (value, expected) in cases.iter().chain(cases.iter().rev()) {
        assert_eq!(&Message::new(&**value).change(&mut connector).row()["at"], expected);
    }
}

#[test]
fn every_form_of_null_is_a_null() {
    let wrapped = with_schema(&struct_of(&[]), "null");
    for message in [Message::null(), Message::new("null"), Message::new(wrapped)] {
        let seen = message.read();
        assert_eq!((&*seen.id, seen.did), ("1", NULL));
    }
    assert_eq!(Message::null().keyless().decode(&mut Debezium::default()), Ok(vec![]));
}

#[test]
fn a_truncate_carries_the_connectors_clock() {
    let seen = Message::new(envelope("t", Value::Null, Value::Null)).keyless().read();
    assert_eq!((seen.position(), seen.did), (WAL, Did::Other(Action::Truncate { sent_us: 9000 })));
}

#[test]
fn rows_and_truncates_name_their_table() {
    for (source, table) in [
        (json!({ "connector": "postgresql", "db": "d", "schema": "s", "table": "t" }), "d.s.t"),
        (json!({ "connector": "mysql", "name": "eu", "db": "d", "table": "t" }), "eu.d.t"),
        (json!({ "connector": "mysql", "name": "us", "db": "d", "table": "t" }), "us.d.t"),
        (json!({ "connector": "vitess", "db": "", "keyspace": "k", "table": "t" }), "k.t"),
        (json!({ "connector": "mongodb", "db": "d", "collection": "c" }), "d.c"),
        (json!({ "connector": "mysql", "db": "d", "table": null }), ""),
    ] {
        for op in ["c", "d", "t"] {
            let value = envelope_from(source.clone(), op, Value::Null, json!({ "id": 1 }));
            assert_eq!(Message::new(value).read().table, table);
        }
    }
    assert_eq!(Message::new(r#"{"id":1,"__db":"d","__source_table":"t"}"#).read().table, "d.t");
}

#[test]
fn the_ends_of_a_snapshot_are_marked() {
    for (flag, edge) in [
        ("first", Some(SnapshotEdge::First)),
        ("first_in_data_collection", Some(SnapshotEdge::First)),
        ("true", None),
        ("incremental", None),
        ("last_in_data_collection", Some(SnapshotEdge::Last)),
        ("last", Some(SnapshotEdge::Last)),
    ] {
        let source = json!({ "connector": "mysql", "snapshot": flag });
        let message = Message::new(envelope_from(source, "r", Value::Null, json!({ "id": 1 })));
        let seen = message.decode(&mut Debezium::default()).unwrap();
        assert_eq!(seen[0].row(), &json!({ "id": 1 }));
        let marked = seen.get(1).map(|seen| seen.did.clone());
        assert_eq!(marked, edge.map(|edge| Did::Other(Action::Snapshot(edge))), "{flag}");
    }
}

#[test]
fn an_envelope_without_its_source_is_ordered_by_the_log() {
    let put =
        Message::new(r#"{"before":null,"after":{"id":1},"op":"c","ts_ms":9}"#).key("1").read();
    assert_eq!((put.row(), put.position()), (&json!({ "id": 1 }), Position::None));
    let delete = Message::new(r#"{"after":null,"op":"d"}"#).key("1").read();
    assert_eq!(delete.did, DELETE);
}

#[test]
fn added_fields_are_used_and_not_stored() {
    let row = json!({
        "id": 1, "__v": 3, "__deleted": "false", "__op": "u", "__table": "items", "__lsn": 20,
        "__source_sequence": r#"["10","20"]"#, "__source_ts_ms": 5,
    });
    let seen = Message::new(row.to_string()).read();
    assert_eq!((seen.row(), seen.position()), (&json!({ "id": 1, "__v": 3 }), WAL));
}

#[test]
fn a_flattened_row_is_converted_by_its_schema() {
    let schema = struct_of(&[("day", logical("int32", "time.Date"))]);
    let seen = Message::new(with_schema(&schema, r#"{"id":1,"day":0}"#)).read();
    assert_eq!(seen.row(), &json!({ "id": 1, "day": "1970-01-01" }));
}

#[test]
fn a_rewritten_delete_deletes() {
    for row in [
        r#"{"id":1,"__deleted":"true"}"#,
        r#"{"_id":1,"__deleted":true}"#,
        r#"{"id":1,"__op":"d"}"#,
    ] {
        assert_eq!(Message::new(row).read().did, DELETE, "{row}");
    }
}

#[test]
fn added_headers_give_rows_and_nulls_their_position() {
    let with_position = |message: Message, op| {
        let message = message.header("__op", op).header("__source_ts_ms", "5");
        message.header("__sequence", r#"["10","20"]"#).read()
    };
    let row = with_position(Message::new(r#"{"id":1}"#), "u");
    assert_eq!((row.row(), row.position()), (&json!({ "id": 1 }), WAL));
    let delete = with_position(Message::null(), "d");
    assert_eq!((delete.position(), delete.did), (WAL, DELETE));
    assert_eq!(Message::null().header("__op", "d").read().did, NULL);
}

#[test]
fn a_flattened_position_needs_its_op_and_its_time() {
    for row in [
        r#"{"id":1,"__sequence":"[\"10\",\"20\"]","__source_ts_ms":5}"#,
        r#"{"id":1,"__sequence":"[\"10\",\"20\"]","__op":"u","__ts_ms":5}"#,
    ] {
        assert_eq!(Message::new(row).read().position(), Position::None, "{row}");
    }
}

#[test]
fn a_flattened_row_may_have_columns_named_like_an_envelopes() {
    for row in [
        json!({ "id": 1, "op": "d", "source": { "app": "web" } }),
        json!({ "id": 1, "op": "m", "source": { "app": "web" }, "before": null, "after": null }),
        json!({ "id": 1, "op": "d", "source": "web", "before": null, "after": null }),
        json!({ "id": 1, "schema": "public", "payload": "text" }),
        json!({ "id": 1, "ts_ms": 5 }),
    ] {
        assert_eq!(Message::new(row.to_string()).read().row(), &row);
    }
}

#[test]
fn records_that_change_no_row_are_passed_over() {
    let source = json!({ "connector": "postgresql", "ts_ms": 5 });
    for (key, value) in [
        (json!({ "serverName": "shop" }), json!({ "ts_ms": 5 })),
        (
            json!({ "id": "7:20" }),
            json!({
                "status": "BEGIN", "id": "7:20", "event_count": null, "data_collections": null,
                "ts_ms": 5,
            }),
        ),
        (
            json!({ "databaseName": "shop" }),
            json!({ "source": source, "databaseName": "shop", "ddl": null, "tableChanges": [] }),
        ),
        (
            json!({ "prefix": "note" }),
            json!({ "op": "m", "source": source, "message": { "prefix": "note", "content": "" } }),
        ),
    ] {
        let wrapped = |json: &Value| with_schema(&struct_of(&[]), &json.to_string());
        for (key, value) in [(key.to_string(), value.to_string()), (wrapped(&key), wrapped(&value))]
        {
            let seen = Message::new(&*value).key(key).decode(&mut Debezium::default());
            assert_eq!(seen, Ok(vec![]), "{value}");
        }
    }
}

#[test]
fn a_row_that_resembles_debeziums_metadata_is_stored() {
    let end = json!({ "id": "a", "status": "END", "event_count": 3, "data_collections": [] });
    let with = |name: &str, value: Value| {
        let mut row = end.clone();
        row[name] = value;
        row
    };
    let declared = &mut connector(json!({ "flattened": true }));
    for row in [
        with("data_collections", Value::Null),
        with("status", json!("paid")),
        with("owner", json!("Ann")),
        json!({ "id": 1, "source": { "connector": "x" }, "databaseName": "d", "ddl": "" }),
    ] {
        let message = Message::new(row.to_string());
        assert_eq!(message.read().row(), &row);
        assert_eq!(message.change(declared).row(), &row);
    }
    let message = Message::new(end.to_string());
    assert_eq!(message.change(declared).row(), &end);
    assert_eq!(message.header("__op", "c").read().row(), &end);
    let time = json!({ "ts_ms": 5 });
    assert_eq!(Message::new(time.to_string()).key("5").change(declared).row(), &time);
}

#[test]
fn debeziums_metadata_is_passed_over_beside_declared_rows() {
    let end = json!({ "id": "a", "status": "END", "event_count": 3, "data_collections": [] });
    let ddl = json!({ "source": { "connector": "mysql" }, "databaseName": "d", "ddl": "" });
    for (topic, key, value) in [
        ("shop.transaction", r#"{"id":"a"}"#, end),
        ("__debezium-heartbeat.shop", "shop", json!({ "ts_ms": 5 })),
        ("beats", "Struct{serverName=shop}", json!({ "ts_ms": 5 })),
        ("shop", r#"{"databaseName":"d"}"#, ddl),
    ] {
        let message = Message { topic: Some(topic), ..Message::new(value.to_string()).key(key) };
        assert_eq!(message.decode(&mut connector(json!({ "flattened": true }))), Ok(vec![]));
    }
}

#[test]
fn a_row_that_resembles_a_converters_shape_is_told_to_declare_itself() {
    for row in [
        json!({ "id": 1, "specversion": "1.0", "type": "t", "source": "s" }),
        json!({ "schemaId": 1, "payload": "text" }),
    ] {
        let message = Message::new(row.to_string());
        message.refusal(&mut Debezium::default(), "flattened = true");
        assert_eq!(message.change(&mut connector(json!({ "flattened": true }))).row(), &row);
        assert_eq!(message.header("__op", "c").read().row(), &row);
    }
}

#[test]
fn other_shapes_are_refused_by_name() {
    let row = json!({ "id": SECRET });
    let cloud_event =
        json!({ "id": "a", "source": "/debezium", "specversion": "1.0", "type": "t", "data": row });
    let source = json!({ "connector": "postgresql" });
    for (value, words) in [
        (cloud_event.to_string(), "CloudEvents"),
        (json!({ "schemaId": 3, "payload": row }).to_string(), "ExtJsonConverter"),
        (json!({ "name": SECRET }).to_string(), "neither a Debezium envelope nor a flattened row"),
        (json!([SECRET]).to_string(), "no Debezium envelope"),
        (json!(SECRET).to_string(), "no Debezium envelope"),
        (format!("Struct{{after=Struct{{id={SECRET}}}}}"), "not valid JSON"),
        (String::new(), "not valid JSON"),
        (create(row.clone()).replace(r#","ts_ms":9}"#, ""), "not valid JSON"),
        (json!({ "before": null, "after": row, "source": source }).to_string(), "`op`"),
        (envelope(SECRET, Value::Null, row), r#""op" is none of"#),
        (envelope("u", Value::Null, Value::Null), r#"no "after" row"#),
        (create(json!(SECRET)), "expected an object"),
    ] {
        Message::new(value).refusal(&mut Debezium::default(), words);
    }
}

#[test]
fn other_framings_are_refused_by_name() {
    for (start, words) in [
        (&[0, 0, 0, 0, 1][..], "registry.url"),
        (&[3, 0], "AWS Glue"),
        (&[0xC3, 1], "single-object"),
        (b"Obj\x01", "container"),
        (&[0x08, 0xFF], "neither JSON nor Avro"),
    ] {
        Message::new([start, SECRET.as_bytes()].concat()).refusal(&mut Debezium::default(), words);
    }
    for (name, value, words) in [
        ("apicurio.value.globalId", &[0, 0, 0, 0, 0, 0, 0, 1][..], "registry.url"),
        ("apicurio.value.encoding", b"JSON", "JSON encoding"),
        ("__value_schema_id", &[2, 1], "holds no schema id"),
    ] {
        Message::new([2, 2]).header(name, value).refusal(&mut Debezium::default(), words);
    }
}
