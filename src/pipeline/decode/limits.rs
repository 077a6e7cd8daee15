//! The largest record that is read, and the largest change that is written.

use anyhow::Result;
use ifnewer_connectors::{DecodeError, MAX_DEPTH, Record};

const MAX_RECORD_BYTES: usize = 64 << 20;
const MAX_ID_BYTES: usize = 16 << 10;

pub(crate) fn check_record(record: &Record<'_>) -> Result<(), DecodeError> {
    let size = record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
    if size > MAX_RECORD_BYTES {
        return Err(DecodeError::bad(format_args!(
            "it is larger than {} MiB",
            MAX_RECORD_BYTES >> 20
        )));
    }
    Ok(())
}

pub(crate) fn check_change(id: &str, value: &str) -> Result<(), DecodeError> {
    if id.len() > MAX_ID_BYTES {
        Err(DecodeError::bad(format_args!("its id is longer than {} KiB", MAX_ID_BYTES >> 10)))
    } else if is_too_deep(value.as_bytes()) {
        Err(DecodeError::bad(format_args!("its value is nested over {MAX_DEPTH} levels deep")))
    } else {
        Ok(())
    }
}

pub(crate) fn is_usable_id(id: &str) -> bool {
    !id.is_empty() && id.len() <= MAX_ID_BYTES
}

fn is_too_deep(json: &[u8]) -> bool {
    // Few values have that many brackets at all.
    if memchr::memchr2_iter(b'{', b'[', json).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next().filter(|_| depth <= MAX_DEPTH) {
        match (byte, is_in_string) {
            (b'\\', _) => _ = bytes.next(),
            (b'"', _) => is_in_string = !is_in_string,
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    depth > MAX_DEPTH
}
