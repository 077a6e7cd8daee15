use std::fmt::Display;

use crate::{Change, MAX_DEPTH, Record};

/// Takes a connector's changes, and copies what it needs of them.
pub type Emit<'a> = dyn FnMut(Change<'_>) + 'a;

/// Turns records into changes.
///
/// Records come at least once, and several instances share them in no fixed way. So an instance
/// may keep caches and buffers, but a record must mean the same whichever records came before it.
///
/// A function with the signature of [`Self::decode`] is a connector.
pub trait Connector: Send {
    /// Emits the record's changes. With none, the record is passed over. After an error, whatever
    /// was emitted for this record is dropped.
    fn decode(&mut self, record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError>;

    /// Whether it ever emits [`crate::Action::Merge`]. If so, each bad record that is passed over
    /// leaves a small key in Redis, so that nothing is merged onto the row that missed it.
    fn merges(&self) -> bool {
        true
    }

    /// Whether a record's key tells which id it is about, even if its value cannot be read.
    fn key_is_id(&self) -> bool {
        true
    }

    /// Whether an id's state is built from all its events, so that none may be skipped, expire or
    /// be compacted away.
    fn folds(&self) -> bool {
        false
    }

    /// The JSON state after an event that was emitted as [`crate::Merge::Fold`]. `None` is a state
    /// that does not exist, before or after. It may be called again with the same arguments.
    fn fold(&mut self, state: Option<&str>, event: &str) -> Result<Option<String>, DecodeError> {
        let _ = (state, event);
        Err(DecodeError::bad("the connector emitted an event to fold, but has no fold"))
    }
}

impl<F> Connector for F
where
    F: FnMut(&Record<'_>, &mut Emit<'_>) -> Result<(), DecodeError> + Send,
{
    fn decode(&mut self, record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
        self(record, emit)
    }
}

/// Why a record gave no changes. The text is logged, so it must not quote the record's data.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The record can never be decoded with these settings.
    #[error("{0}")]
    Bad(String),
    /// Something that decoding needs is away. The record is tried again.
    #[error("{0}")]
    Unavailable(String),
}

impl DecodeError {
    /// A bad record.
    pub fn bad(cause: impl Display) -> Self {
        Self::Bad(cause.to_string())
    }

    pub(crate) fn too_deep(what: &str) -> Self {
        Self::bad(format_args!("{what} is nested over {MAX_DEPTH} levels deep"))
    }

    /// Says which part of the record the error is about.
    pub fn within(self, part: impl Display) -> Self {
        match self {
            Self::Bad(cause) => Self::Bad(format!("{part}: {cause}")),
            unavailable => unavailable,
        }
    }
}

impl From<serde_json::Error> for DecodeError {
    /// Keeps what was expected, and drops what was found, which is the user's data.
    fn from(error: serde_json::Error) -> Self {
        let text = error.to_string();
        if !error.is_data() {
            Self::bad(format_args!("not valid JSON ({text})"))
        } else if let Some((_, expected)) = text.rsplit_once(", expected ") {
            Self::bad(format_args!("unexpected JSON; expected {expected}"))
        } else if text.starts_with("missing field") || text.starts_with("duplicate field") {
            Self::Bad(text)
        } else {
            Self::bad(format_args!("unexpected JSON at column {}", error.column()))
        }
    }
}
