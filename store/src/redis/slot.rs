//! Cluster slots, and keys that share one.

use std::sync::LazyLock;

pub(super) const SLOTS: usize = 16384;

const SIBLING: &str = "ifnewer:version:{";

pub(super) fn slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS as u16
}

/// The key that holds the version of `key`. It has a hash tag of its own, because `key` itself may
/// hold braces.
pub(super) fn sibling(key: &str) -> String {
    [SIBLING, tag(slot(key)), "}:", key].concat()
}

pub(crate) fn sibling_of(key: &str) -> Option<&str> {
    Some(key.strip_prefix(SIBLING)?.split_once("}:")?.1)
}

/// The lowest number that is in the slot.
pub(super) fn tag(of_slot: u16) -> &'static str {
    static TAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let (mut tags, mut missing) = (vec![String::new(); SLOTS], SLOTS);
        let mut numbers = (0_u32..).map(|number| number.to_string());
        while let Some(tag) = numbers.next().filter(|_| missing > 0) {
            let known = &mut tags[usize::from(slot(&tag))];
            if known.is_empty() {
                (*known, missing) = (tag, missing - 1);
            }
        }
        tags
    });
    &TAGS[usize::from(of_slot) % SLOTS]
}
