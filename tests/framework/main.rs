//! The events connector, mapping and the framework's API, through `Trial`, with no server.

#[path = "../../examples/bank_account/account.rs"]
mod account;
mod binary;
mod custom;
mod debezium;
mod events;
mod layers;
mod mapping;
mod tombstones;

use ifnewer::{Connectors, Trial};
use serde_json::{Value, json};

fn events(settings: &str) -> Trial {
    Trial::new(&Connectors::default(), &format!("connector = 'events'\n{settings}")).unwrap()
}

/// With these values, all under the key `k`.
fn with_values(mut trial: Trial, values: &[Value]) -> Trial {
    for value in values {
        trial.append("k", Some(value.to_string()));
    }
    trial
}

fn rows(trial: &Trial) -> Value {
    json!(trial.rows().unwrap())
}

fn delivered(trial: &Trial) -> Value {
    trial.deliver_all().unwrap();
    rows(trial)
}

#[track_caller]
fn assert_fails<T>(result: Result<T, ifnewer::Error>, parts: &[&str]) {
    let message = format!("{:#}", result.err().expect("an error"));
    assert!(
        parts.iter().all(|part| message.contains(part)) && !message.contains("hunter2"),
        "{message}"
    );
}

#[test]
fn the_published_schema_is_the_codes() {
    let published: Value =
        serde_json::from_str(include_str!("../../schemas/config.schema.json")).unwrap();
    assert!(
        published == ifnewer::Config::json_schema(),
        "run: cargo run -- schema > schemas/config.schema.json"
    );
}
