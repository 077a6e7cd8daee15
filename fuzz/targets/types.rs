//! The name of a logical type, and a value of it.
#![no_main]

use ifnewer_connectors::{Type, VersionPart, json};
use ifnewer_fuzz::assert_json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [Ok(name), Ok(value)] = ifnewer_fuzz::lines(input).map(str::from_utf8) else { return };
    let kind = Type::try_from(name.to_owned()).unwrap_or_default();
    let _ = VersionPart::read(value, &kind).map(VersionPart::number);
    let mut readable = String::new();
    if json::checked(value).and_then(|value| kind.convert(value, &mut readable)).is_ok() {
        assert_json(&readable);
    }
});
