//! Cluster slots, and keys that share one.

use std::sync::LazyLock;

pub(crate) const SLOTS: usize = 16384;

pub(crate) fn slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOTS as u16
}

/// The lowest number that is in the slot.
pub(crate) fn tag(of_slot: u16) -> &'static str {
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
