//! Limits on the size and the depth of the JSON that a record is decoded into.
//!
//! A small record can expand enormously. For example, a decimal's scale or an array's length takes
//! a few bytes, and can ask for millions of digits or elements.

use crate::DecodeError;

/// How deeply a value may be nested. MongoDB stops at 100, and many JSON readers at 128.
pub const MAX_DEPTH: usize = 120;

pub(crate) const MAX_BYTES: usize = 128 << 20;
const ALWAYS_ALLOWED: usize = 8 << 20;
/// A null takes one byte in Avro, but in JSON it also needs its column's name.
const FACTOR: usize = 64;

/// The greatest length that an output may reach.
#[derive(Clone, Copy, Default)]
pub(crate) struct SizeLimit(usize);

impl SizeLimit {
    /// Returns the limit for decoding `input` bytes into an output that already has `written`
    /// bytes.
    pub(crate) fn new(input: usize, written: usize) -> Self {
        let allowed = input.saturating_mul(FACTOR).saturating_add(ALWAYS_ALLOWED);
        Self(written + allowed.min(MAX_BYTES))
    }

    pub(crate) fn check(self, written: usize) -> Result<(), DecodeError> {
        if written > self.0 { Err(too_large()) } else { Ok(()) }
    }
}

#[cold]
fn too_large() -> DecodeError {
    DecodeError::bad(format_args!(
        "as JSON it would grow past {} MiB, or past {} MiB and {FACTOR} times its size",
        MAX_BYTES >> 20,
        ALWAYS_ALLOWED >> 20
    ))
}

/// Returns the error for a value that is nested deeper than [`MAX_DEPTH`].
pub(crate) fn too_deep(what: &str) -> DecodeError {
    DecodeError::bad(format_args!("{what} is nested over {MAX_DEPTH} levels deep"))
}
