//! Events, with their fields, versions and presets.
#![no_main]

use std::sync::LazyLock;

use ifnewer_connectors::{EventSettings, Events, Registry};
use serde_json::json;

static SETTINGS: LazyLock<[EventSettings; 6]> = LazyLock::new(|| {
    [
        json!({}),
        json!({ "preset": "cloudevents" }),
        json!({ "preset": "outbox" }),
        json!({ "id": ["key.id", "header.h"], "value": "value.after", "delete_when": "value.op" }),
        json!({ "id": ["value.a", "key.b"], "version": "value.seq" }),
        json!({ "version": ["value.boot", "value.seq"], "patch": true, "consecutive_from": 1 }),
    ]
    .map(|settings| serde_json::from_value(settings).unwrap())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for settings in &*SETTINGS {
        ifnewer_fuzz::check(|| Events::new(settings.clone(), &Registry::default()).unwrap(), input);
    }
});
