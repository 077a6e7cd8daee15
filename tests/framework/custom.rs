use ifnewer::connectors::{Change, DecodeError, Emit, Record};
use ifnewer::{Connectors, Trial};
use serde_json::json;

use crate::{account, assert_fails, rows, with_values};

/// One record is `version id id …`, and a `-` before an id deletes it.
fn several(record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
    let mut words =
        str::from_utf8(record.value.unwrap_or_default()).map_err(DecodeError::bad)?.split(' ');
    let version: i64 = words.next().unwrap_or_default().parse().map_err(DecodeError::bad)?;
    for word in words {
        match word.strip_prefix('-') {
            Some("") => return Err(DecodeError::bad("an empty id")),
            Some(id) => emit(Change::delete(id, version)),
            None => emit(Change::put(word, version, &version.to_string())),
        }
    }
    Ok(())
}

#[test]
fn a_function_makes_any_number_of_changes() {
    for seed in 0..10 {
        let mut trial =
            Trial::new(&Connectors::default().with_fn("several", several), "connector = 'several'")
                .unwrap();
        for value in ["1 a b", "2", "3 -a c"] {
            trial.append("", Some(value));
        }
        assert_eq!(trial.deliver_shuffled(seed).unwrap().passed_over, 2);
        let offset = trial.append("", Some("4 b -"));
        assert_fails(trial.deliver([offset]), &["offset 3", "an empty id"]);
        assert_eq!(rows(&trial), json!({ "b": 1, "c": 3 }));
    }
}

#[test]
fn a_fold_takes_each_event_once() {
    let settings = "connector = 'account'\nversion = 'seq'\npatch = true\nconsecutive_from = 1";
    let events = [
        json!({ "seq": 1, "type": "opened", "owner": "x" }),
        json!({ "seq": 2, "type": "deposited", "cents": 5 }),
        json!({ "seq": 3, "type": "closed" }),
        json!({ "seq": 4, "type": "deposited", "cents": 1 }),
        json!({ "seq": 4, "type": "hunter2" }),
    ];
    let cached = Trial::new(&account::connectors(), &format!("{settings}\nkind = 'cache'"));
    assert_fails(cached, &["kind", "cannot be a cache"]);
    let trial = with_values(Trial::new(&account::connectors(), settings).unwrap(), &events);
    trial.deliver([0, 1, 1, 0, 1]).unwrap();
    assert_eq!(rows(&trial), json!({ "k": { "owner": "x", "cents": 5 } }));
    assert_fails(trial.deliver([2, 0, 1, 3]), &["not open"]);
    assert_fails(trial.deliver([4]), &["the event"]);
    assert_eq!(rows(&trial), json!({}));
}
