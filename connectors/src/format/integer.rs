//! Reads the keys of Kafka's `LongConverter`, `IntegerConverter` and `ShortConverter`.

/// The big-endian integer in `bytes`, if they have the size of one.
pub(crate) fn integer(bytes: &[u8]) -> Option<i64> {
    match bytes.len() {
        8 => bytes.try_into().ok().map(i64::from_be_bytes),
        4 => bytes.try_into().ok().map(|bytes| i32::from_be_bytes(bytes).into()),
        2 => bytes.try_into().ok().map(|bytes| i16::from_be_bytes(bytes).into()),
        _ => None,
    }
}

/// Whether `bytes` cannot be text. A few large integers consist of letters, and are not detected.
pub(super) fn is_binary(bytes: &[u8]) -> bool {
    let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
    bytes.first().is_some_and(is_control) || bytes.contains(&0) || str::from_utf8(bytes).is_err()
}
