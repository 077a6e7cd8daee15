use ifnewer::{Connectors, Trial};
use serde_json::{Value, json};

use crate::{assert_fails, delivered, events, rows, with_values};

fn mapped(settings: &str, row: Value) -> Value {
    delivered(&with_values(events(settings), &[row]))["k"].take()
}

#[test]
fn columns_are_kept_dropped_renamed_and_masked() {
    let row = json!({ "a": 1, "b": "hunter2", "c": null, "d": { "b": 1 } });
    assert_eq!(
        mapped("keep = ['a', 'b']\nmask = 'b'\nrename = { b = 'B' }", row.clone()),
        json!({ "a": 1, "B": "***" })
    );
    assert_eq!(
        mapped("drop = ['b']\nmask = ['c']\nrename = { a = 'd', d = 'a' }", row.clone()),
        json!({ "d": 1, "c": null, "a": { "b": 1 } })
    );
    assert_fails(
        with_values(events("rename = { a = 'b' }"), &[row]).deliver_all(),
        &["rename", "\"b\""],
    );
}

#[test]
fn a_misspelt_column_lets_nothing_through() {
    for settings in
        ["mask = ['emial']", "drop = ['E_Mail']", "keep = ['emails']", "filter = 'emial != \"\"'"]
    {
        let trial = with_values(events(settings), &[json!({ "email": "hunter2" })]);
        assert_fails(trial.deliver_all(), &["did you mean \"email\""]);
        assert_eq!(rows(&trial), json!({}));
    }
    let row = json!({ "line1": "x" });
    assert_eq!(mapped("mask = ['line2', 'phone']\noptional_columns = ['line2']", row.clone()), row);
}

#[test]
fn a_row_that_stops_matching_is_deleted_and_stays_so() {
    let states = [
        json!({ "v": 1, "gone": null, "price": "9.5" }),
        json!({ "v": 2, "gone": "today", "price": "9.5" }),
    ];
    let trial = with_values(
        events(
            "version = 'v'\nfilter = 'gone == null && double(price) + 1.0 > 10.0 && v + 1 > 0'\ndrop = 'gone'",
        ),
        &states,
    );
    trial.deliver([0]).unwrap();
    assert_eq!(rows(&trial), json!({ "k": { "v": 1, "price": "9.5" } }));
    trial.deliver([1, 0]).unwrap();
    assert_eq!(rows(&trial), json!({}));
}

#[test]
fn a_filter_treats_null_as_sql_does_and_quotes_no_value() {
    for filter in [
        "n > 5",
        "5 < n",
        "n + 1 > 5",
        "double(n) > 5.0",
        "n",
        "!n",
        "n && true",
        "n.startsWith(\"a\")",
        "size(n) > 0",
    ] {
        assert_eq!(
            mapped(&format!("filter = '{filter}'"), json!({ "n": null })),
            Value::Null,
            "{filter}"
        );
    }
    let beside_a_null = [json!({ "gone": null, "total": "12.5" })];
    assert_fails(
        with_values(events("filter = 'gone == null && total > 10'"), &beside_a_null).deliver_all(),
        &["double()"],
    );
    assert_eq!(
        mapped("filter = \"row['a b'].matches('^x') && !has(row.c)\"", json!({ "a b": "xy" })),
        json!({ "a b": "xy" })
    );
    for filter in ["n > 5", "n", "int(n) > 5", "n.nope()"] {
        assert_fails(
            with_values(events(&format!("filter = '{filter}'")), &[json!({ "n": "hunter2" })])
                .deliver_all(),
            &["filter"],
        );
    }
}

#[test]
fn a_patch_is_mapped_before_it_is_folded() {
    let trial = with_values(
        events("patch = true\nmask = 'pin'\nrename = { a = 'b' }"),
        &[json!({ "a": 1, "pin": 1 }), json!({ "a": 2 })],
    );
    assert_eq!(delivered(&trial)["k"], json!({ "b": 2, "pin": "***" }));
}

#[test]
fn an_unchanged_large_column_is_needed_only_if_it_is_stored() {
    let update = |settings: &str, bodies: &[&str]| {
        let mut trial =
            Trial::new(&Connectors::default(), &format!("connector = 'debezium'\n{settings}"))
                .unwrap();
        for body in bodies {
            trial.append("1", Some(json!({ "before": null, "after": { "body": body }, "source": { "connector": "x" }, "op": "u" }).to_string()));
        }
        trial
    };
    let unchanged = "__debezium_unavailable_value";
    assert_eq!(delivered(&update("drop = 'body'", &[unchanged]))["1"], json!({}));
    assert_eq!(delivered(&update("mask = 'body'", &[unchanged]))["1"], json!({ "body": "***" }));
    assert_eq!(
        delivered(&update("rename = { body = 'text' }", &["long", unchanged]))["1"],
        json!({ "text": "long" })
    );
    assert_fails(
        update("filter = 'body != \"\"'", &["long", unchanged]).deliver_all(),
        &["REPLICA IDENTITY FULL"],
    );
}

#[test]
fn a_row_that_has_expired_is_a_delete() {
    for (until, lives) in [
        (json!("2001-01-01T00:00:00Z"), false),
        (json!("2001-01-01"), false),
        (json!(1_000_000_000), false),
        (json!(1_000_000_000_000_000_u64), false),
        (json!(9_000_000_000_u64), true),
        (json!("2999-01-01T00:00:00.5"), true),
        (json!("infinity"), true),
        (Value::Null, true),
    ] {
        assert_eq!(
            mapped("expires_at = 'until'", json!({ "until": until })).is_object(),
            lives,
            "{until}"
        );
    }
}
