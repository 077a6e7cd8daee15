use std::sync::Arc;

use crate::{Conflict, Error};

/// Any error of a loader or a codec.
pub type Cause = Box<dyn std::error::Error + Send + Sync>;

type SharedCause = Arc<dyn std::error::Error + Send + Sync>;

/// Why a call of a store or a cache failed. What a loader or a codec said may quote a row, so it is
/// the error's `source` and not in its text.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// Redis could not be read, or does not suit the declaration.
    #[error(transparent)]
    Redis(#[from] Error),
    /// A write was not confirmed. Sending it again with the same version is safe, and also repeats
    /// its message. Nothing retries it for you.
    #[error("the write {}: {error}", if *may_have_landed { "may have landed" } else { "has not landed" })]
    Write {
        /// What went wrong.
        error: Error,
        /// Whether Redis may have some or all of it.
        may_have_landed: bool,
    },
    /// The key holds something that cannot be read or ordered. It is left as it was.
    #[error("the key {key}: {conflict}")]
    Conflict {
        /// The whole key.
        key: String,
        /// What is wrong with its content.
        conflict: Conflict,
    },
    /// The codec refused the value. The key is left as it was.
    #[error("the value of {key} does not suit the codec")]
    Codec {
        /// The whole key.
        key: String,
        /// What the codec said.
        source: SharedCause,
    },
    /// The loader failed, panicked or took longer than `load_timeout`.
    #[error("{key} could not be loaded")]
    Load {
        /// The whole key.
        key: String,
        /// What the loader said.
        source: SharedCause,
    },
    /// The policy cannot be used.
    #[error("the policy of {name}: {problem}")]
    Policy {
        /// The store's or cache's.
        name: String,
        /// The problem, which begins with the name of the setting.
        problem: String,
    },
}

impl Failure {
    /// Whether the call may have changed Redis.
    pub fn may_have_landed(&self) -> bool {
        matches!(self, Self::Write { may_have_landed: true, .. })
    }

    pub(crate) fn conflict(key: &str, conflict: Conflict) -> Self {
        Self::Conflict { key: key.to_owned(), conflict }
    }

    pub(crate) fn codec(key: &str, cause: Cause) -> Self {
        Self::Codec { key: key.to_owned(), source: cause.into() }
    }

    pub(crate) fn load(key: &str, cause: impl Into<Cause>) -> Self {
        Self::Load { key: key.to_owned(), source: cause.into().into() }
    }
}
