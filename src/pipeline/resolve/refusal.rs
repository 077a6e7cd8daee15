//! Why a change cannot be applied.

use std::fmt;

use ifnewer_store::{ChangeVersion, Conflict};

use crate::view::metadata::hold::{HoldReason, Unapplied, UnappliedRole};

#[derive(Debug, Clone)]
pub(crate) enum Refusal {
    Bad(String),
    /// The record is bad, because it moves a row to an id that another row still has. That row came from
    /// this record.
    SharedId(String, Box<ChangeVersion>),
    /// The change is a merge, and the value that it needs is not stored or may be outdated.
    Baseless(String),
    /// The change is a merge, and its key lacks an earlier record, or may lack one.
    Held(Unapplied),
    Conflict(Conflict),
    /// A `Conflict`, together with the key.
    KeyConflict(String, Conflict),
    /// A service that a fold needs is unavailable.
    Unavailable(String),
}

impl Refusal {
    /// Refuses the merge at `place`, which is the first record of its log that its key lacks.
    pub(crate) fn held(place: ChangeVersion, reason: HoldReason) -> Self {
        Self::Held(Unapplied { place, reason, role: UnappliedRole::First })
    }

    /// Returns what the key of the change at `place` is held for, or `None` if the record is bad.
    /// No whole row will release a fold's key, so a fold with a missing value stops.
    pub(crate) fn holds_key(&self, place: ChangeVersion, folds: bool) -> Option<Unapplied> {
        match self {
            Self::Held(unapplied) => Some(*unapplied),
            Self::Baseless(_) if !folds => Some(Unapplied {
                place,
                reason: HoldReason::MissingBase,
                role: UnappliedRole::First,
            }),
            _ => None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bad(cause)
            | Self::SharedId(cause, _)
            | Self::Baseless(cause)
            | Self::Unavailable(cause) => formatter.write_str(cause),
            Self::Held(_) => formatter
                .write_str("it changes part of a value, and its key lacks an earlier record"),
            Self::Conflict(conflict) => write!(formatter, "its key cannot be written: {conflict}"),
            Self::KeyConflict(key, conflict) => {
                write!(formatter, "the key {key:?} cannot be written: {conflict}")
            }
        }
    }
}
