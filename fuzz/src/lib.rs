//! What the targets share.

use ifnewer_connectors::{Action, Connector, Record, json};

/// The first `N` lines of an input. Those that it lacks are empty.
pub fn lines<const N: usize>(input: &[u8]) -> [&[u8]; N] {
    let mut lines = input.splitn(N, |byte| *byte == b'\n');
    [(); N].map(|()| lines.next().unwrap_or_default())
}

#[track_caller]
pub fn assert_json(text: &str) {
    assert!(json::checked(text).is_ok(), "not JSON: {text}");
}

/// Reads the lines of `input` as a key, two values and headers with tabs between them. What the
/// second value gives must be JSON, and must not depend on the first having been read.
pub fn check<C: Connector>(new: impl Fn() -> C, input: &[u8]) {
    let [key, earlier, value, headers] = lines(input);
    let parts: Vec<_> = headers.split(|byte| *byte == b'\t').collect();
    let headers: Vec<_> = parts.chunks(2).map(|pair| (pair[0], pair.get(1).copied())).collect();
    let changes = |connector: &mut C, value: &[u8]| {
        let [key, value] = [key, value].map(|bytes| Some(bytes).filter(|bytes| !bytes.is_empty()));
        let record = Record { key, value, headers: &headers, ..Record::new(7, None, None) };
        let mut changes = Vec::new();
        let decoded = connector.decode(&record, &mut |change| {
            let text = match change.action {
                Action::Put(text) | Action::Merge(_, text) => text,
                _ => "null",
            };
            changes.push((format!("{change:?}"), text.to_owned()));
        });
        decoded.ok()?;
        changes.iter().for_each(|(_, text)| assert_json(text));
        Some(changes)
    };
    let mut used = new();
    changes(&mut used, earlier);
    let (after_another, alone) = (changes(&mut used, value), changes(&mut new(), value));
    // The fast paths do not check the parts of a record that they pass over.
    if serde_json::from_slice::<serde_json::Value>(value).is_ok() && alone.is_some() {
        assert_eq!(after_another, alone);
    }
}
