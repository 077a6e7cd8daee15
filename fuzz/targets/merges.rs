//! A stored value, and a partial change of each kind.
#![no_main]

use ifnewer_connectors::{Database, Debezium, Merge, apply_merge, json};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let texts =
        ifnewer_fuzz::lines(input).map(|line| json::checked(str::from_utf8(line).ok()?).ok());
    let [stored, Some(partial)] = texts else { return };
    for merge in [Merge::Columns, Merge::Patch, Merge::Fold] {
        if let Ok(Some(merged)) =
            apply_merge(merge, Database::Unknown, stored, partial, &mut Debezium::default())
        {
            ifnewer_fuzz::assert_json(&merged);
        }
    }
});
