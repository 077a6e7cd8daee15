use ifnewer::connectors::{Change, DecodeError, Emit, Record};
use ifnewer::{App, Config, Connectors, ErrorKind, Trial};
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

/// One record is `entity id`, or only an id.
fn named(record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
    let text = str::from_utf8(record.value.unwrap_or_default()).map_err(DecodeError::bad)?;
    let (entity, id) = text.split_once(' ').unwrap_or(("", text));
    emit(Change { entity, ..Change::put(id, 1, "true") });
    Ok(())
}

fn with_named_entities(entity: &str) -> Trial {
    let settings = format!("connector = 'named'\nentity = '{entity}'");
    let mut trial = Trial::new(&Connectors::default().with_fn("named", named), &settings).unwrap();
    for value in ["trial a", "b", "customer c"] {
        trial.append("", Some(value));
    }
    trial
}

#[test]
fn a_projection_takes_the_changes_of_its_own_entity() {
    let trial = with_named_entities("customer");
    assert_eq!(trial.deliver_all().unwrap().passed_over, 1);
    assert_eq!(rows(&trial), json!({ "b": true, "c": true }));
}

#[test]
fn a_change_cannot_leave_the_entity_that_its_topic_names() {
    let trial = with_named_entities("{table}");
    assert_eq!(trial.deliver([0, 1]).unwrap().written, 2);
    assert_fails(trial.deliver([2]), &["offset 2", "entity = \"customer\""]);
}

#[test]
fn an_error_says_what_it_is_about() {
    let app = |settings: &str| {
        let config = "[projections.a]\ntopics = 'a'\nconnector = 'events'\nnamespace = 'n'";
        let config =
            Config::from_toml(&format!("redis.url = 'redis://unused'\n{config}\n{settings}"))?;
        App::new(&config, &Connectors::default())
    };
    for mistake in ["no TOML", "colour = 'red'"] {
        assert_eq!(app(mistake).err().unwrap().kind(), ErrorKind::Config, "{mistake}");
    }
    let app = app("").unwrap().with_store(ifnewer::store::Store::memory());
    let error = app.run_file("no such file".as_ref()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Other);
    assert!(format!("{:#}", anyhow::Error::from(error)).contains("cannot read no such file"));
}
