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
    assert_eq!(mapped("mask = ['line2']\noptional_columns = ['line2']", row.clone()), row);
}

#[test]
fn a_mask_or_drop_that_matches_nothing_is_an_error() {
    let row = [json!({ "meta": { "email": "hunter2" }, "text": "{\"email\":\"hunter2\"}" })];
    for (settings, cause) in [
        ("mask = 'phone'", "optional_columns"),
        ("drop = 'phone'", "optional_columns"),
        ("mask = 'phone'\npatch = true", "no patch has had"),
        ("mask = 'meta.email'", "whole column \"meta\""),
        ("drop = 'text.email'\noptional_columns = 'text.email'", "whole column \"text\""),
    ] {
        let trial = with_values(events(settings), &row);
        assert_fails(trial.deliver_all(), &[cause]);
        assert_eq!(rows(&trial), json!({}));
    }
    assert_eq!(mapped("mask = 'meta'\ndrop = 'text'", row[0].clone()), json!({ "meta": "***" }));
    assert_eq!(
        mapped("mask = 'a.b'", json!({ "a": {}, "a.b": 1 })),
        json!({ "a": {}, "a.b": "***" })
    );
    assert_eq!(mapped("mask = 'pin'\nfilter = 'a == 2'", json!({ "a": 1 })), Value::Null);
}

#[test]
fn a_new_column_is_bad_only_where_a_hidden_one_has_gone() {
    let optional = "mask = 'pin'\noptional_columns = ['pin']";
    let harmless = [json!({ "a": 1 }), json!({ "a": 1, "pin": 1, "b": 1 }), json!({ "b": 2 })];
    assert_eq!(delivered(&with_values(events(optional), &harmless))["k"], json!({ "b": 2 }));

    let renamed = [json!({ "pin": "hunter2" }), json!({ "code": "hunter2" })];
    assert_fails(with_values(events(optional), &renamed).deliver_all(), &["\"code\" is new"]);
    let rejected_first = [json!({ "pin": 1, "a": 0 }), json!({ "code": "hunter2", "a": 1 })];
    let filtered = events(&format!("{optional}\nfilter = 'a > 0'"));
    assert_fails(with_values(filtered, &rejected_first).deliver_all(), &["\"code\" is new"]);
    let declared = events("mask = 'pin'\noptional_columns = ['pin', 'code']");
    assert_eq!(delivered(&with_values(declared, &renamed))["k"], renamed[1]);

    let patches =
        [json!({ "pin": 1 }), json!({ "a": 1 }), json!({ "pin": null, "code": "hunter2" })];
    let trial = with_values(events("mask = 'pin'\npatch = true"), &patches);
    assert_fails(trial.deliver_all(), &["offset 2", "\"code\" is new"]);
}

#[test]
fn a_key_whose_fields_change_their_order_is_refused_until_the_order_is_named() {
    let keyed = |settings: &str| {
        let mut trial = events(settings);
        trial.append(r#"{"shelf":1,"bin":2}"#, Some("5"));
        trial.append(r#"{"bin":2,"shelf":1}"#, Some("6"));
        trial
    };
    let (trial, remedy) = (keyed(""), r#"id = ["key.shelf", "key.bin"]"#);
    trial.deliver([0]).unwrap();
    assert_fails(trial.deliver([1]), &["order", remedy]);
    assert_eq!(rows(&trial), json!({ "1:2": 5 }));
    assert_eq!(delivered(&keyed(remedy)), json!({ "1:2": 6 }));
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
        "n != \"bob\"",
        "!(n == \"bob\")",
        "!(n in [1, 2])",
        "n == n",
        "row.n != 1 && true",
    ] {
        assert_eq!(
            mapped(&format!("filter = '{filter}'"), json!({ "n": null })),
            Value::Null,
            "{filter}"
        );
    }
    for filter in ["n == null", "n != 1 || n == null", "n in [null, 1]", "n == 1 ? false : true"] {
        let row = json!({ "n": null });
        assert_eq!(mapped(&format!("filter = '{filter}'"), row.clone()), row, "{filter}");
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
            trial.append("1", Some(json!({ "before": null, "after": { "body": body }, "source": { "connector": "postgresql" }, "op": "u" }).to_string()));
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
        (json!(253_402_300_799_000_u64), true),
        (Value::Null, true),
    ] {
        assert_eq!(
            mapped("expires_at = 'until'", json!({ "until": until })).is_object(),
            lives,
            "{until}"
        );
    }
}

#[test]
fn a_duration_is_not_taken_for_a_time_of_expiry() {
    for until in [json!(600), json!("3600"), json!(604_800_000), json!(0), json!(-1), json!(19_782)]
    {
        let row = [json!({ "until": until })];
        let trial = with_values(events("expires_at = 'until'"), &row);
        assert_fails(trial.deliver_all(), &["expires_at", "set ttl instead"]);
        assert_eq!(delivered(&with_values(events("ttl = '10m'"), &row))["k"], row[0]);
    }
}
