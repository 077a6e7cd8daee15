//! Versions and their order. `redis/order.lua` applies the same order to their text.

mod change;
mod position;
mod text;
mod watermark;

pub use change::{ChangeVersion, Log};
pub use position::{Position, Series};
pub use watermark::Watermark;

use crate::Conflict;

/// Says which of two writes to a key is the newer. The two schemes are never compared.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    /// From an application, a loader or a field of the record. Higher wins.
    Number(Number),
    /// A change record's place in its log.
    Change(ChangeVersion),
}

impl Version {
    /// The number, or the first of a list. A place in a change log has none.
    pub fn number(&self) -> Option<i64> {
        match self {
            Self::Number(number) => Some(number.parts[0]),
            Self::Change(_) => None,
        }
    }

    /// Whether a write with this version replaces one with `stored`. An equal version does not.
    pub fn is_newer_than(&self, stored: &Version) -> Result<bool, Conflict> {
        match (self, stored) {
            (Self::Number(own), Self::Number(stored)) => Ok(own.parts() > stored.parts()),
            (Self::Change(own), Self::Change(stored)) => Ok(own.is_newer_than(stored)),
            _ => Err(Conflict::Scheme),
        }
    }
}

impl From<i64> for Version {
    #[inline]
    fn from(number: i64) -> Self {
        Self::Number(number.into())
    }
}

impl From<Number> for Version {
    fn from(number: Number) -> Self {
        Self::Number(number)
    }
}

impl From<ChangeVersion> for Version {
    fn from(change: ChangeVersion) -> Self {
        Self::Change(change)
    }
}

/// One `i64` or a short list of them, ordered part by part. `[7] < [7, 0] < [8]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Number {
    parts: [i64; Self::MAX_PARTS],
    len: usize,
}

impl Number {
    /// The longest list.
    pub const MAX_PARTS: usize = 5;

    /// The number below all others. A delete that has no number of its own carries it.
    pub const LOWEST: Self = Self { parts: [i64::MIN, 0, 0, 0, 0], len: 1 };

    /// The version with these parts, if there are from one to [`Self::MAX_PARTS`].
    pub fn new(parts: &[i64]) -> Option<Self> {
        let mut number = Self { parts: [0; Self::MAX_PARTS], len: parts.len() };
        number.parts.get_mut(..parts.len())?.copy_from_slice(parts);
        (!parts.is_empty()).then_some(number)
    }

    /// The parts, most significant first.
    pub fn parts(&self) -> &[i64] {
        &self.parts[..self.len]
    }

    /// The version whose last part is one lower.
    pub fn predecessor(mut self) -> Option<Self> {
        self.parts[self.len - 1] = self.parts[self.len - 1].checked_sub(1)?;
        Some(self)
    }

    /// The lowest version above this one, unless the list is full.
    pub fn just_above(mut self) -> Option<Self> {
        *self.parts.get_mut(self.len)? = i64::MIN;
        self.len += 1;
        Some(self)
    }
}

impl From<i64> for Number {
    #[inline]
    fn from(number: i64) -> Self {
        let mut parts = [0; Self::MAX_PARTS];
        parts[0] = number;
        Self { parts, len: 1 }
    }
}
