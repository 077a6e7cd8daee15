//! Envelopes, flattened rows, inline schemas, keys and source positions.
#![no_main]

use std::sync::LazyLock;

use ifnewer_connectors::{Debezium, DebeziumSettings, Registry};
use serde_json::json;

static SETTINGS: LazyLock<[DebeziumSettings; 5]> = LazyLock::new(|| {
    [
        json!({}),
        json!({ "values": "raw", "key_columns": ["id"], "full_documents": true }),
        json!({ "key_columns": ["id", "name"], "full_rows": true, "full_old_rows": true }),
        json!({ "flattened": true, "integer_keys": true }),
        json!({ "version": "id", "types": { "id": "Unsigned", "name": "Json" } }),
    ]
    .map(|settings| serde_json::from_value(settings).unwrap())
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for settings in &*SETTINGS {
        ifnewer_fuzz::check(|| Debezium::new(settings.clone(), &Registry::default()), input);
    }
});
