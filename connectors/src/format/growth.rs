//! How much text an input may become.
//!
//! A scale, a length, a count or a default takes a few bytes, and can stand for very many.

use crate::DecodeError;

pub(crate) const MAX_BYTES: usize = 128 << 20;
const ALWAYS_ALLOWED: usize = 8 << 20;
/// A null in Avro is one byte, and in JSON it has its column's name before it.
const FACTOR: usize = 64;

/// The length that an output must not pass.
#[derive(Clone, Copy, Default)]
pub(crate) struct Ceiling(usize);

impl Ceiling {
    /// For what `input` bytes add to an output that has `written` already.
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
