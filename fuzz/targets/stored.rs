//! Stored entries, the text of versions, and ids.
#![no_main]

use ifnewer_core::{Entry, IdBuilder, Keyspace, Version, Write, entry};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [first, second] = ifnewer_fuzz::lines(input).map(|line| Entry::parse(line).ok()?);
    if let Some(entry @ Entry { version, value, origin, writer, .. }) = &first {
        assert_eq!(Version::parse(&version.to_string()), Some(*version));
        let (value, origin, writer) = (value.as_deref(), origin.as_ref(), writer.as_deref());
        let mut text = Vec::new();
        entry::write_text(
            &Write { value, origin, writer, ..Write::put("", "", *version) },
            &mut text,
        );
        let again = Entry::parse(&text).unwrap().unwrap();
        assert_eq!(
            (again.version, &again.value, &again.writer),
            (*version, &entry.value, &entry.writer)
        );
        if let Some(Entry { version: other, .. }) = second {
            let both = [version.is_newer_than(&other), other.is_newer_than(version)];
            assert_ne!(both, [Ok(true), Ok(true)]);
        }
    }

    let [Ok(first), Ok(second)] = ifnewer_fuzz::lines(input).map(str::from_utf8) else { return };
    let _ = Keyspace::new(first, second, 1);
    let mut id = IdBuilder::default();
    let parts: Vec<_> = IdBuilder::split(id.push(first).push(second).as_str()).collect();
    assert_eq!(parts, [first, second]);
});
