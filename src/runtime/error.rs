//! The error of this crate's public calls.

use std::fmt;

/// Why a configuration was refused, or a run has failed.
///
/// `{}` shows what failed, and `{:#}` adds the causes.
pub struct Error {
    kind: ErrorKind,
    causes: anyhow::Error,
}

/// What an [`Error`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The configuration cannot be read, or has a mistake.
    Config,
    /// Kafka did not answer a request in time, or refused it.
    Kafka,
    /// Redis did not answer a request in time, or refused it.
    Redis,
    /// Anything else, such as a topic that cannot be projected or a file that cannot be read.
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, causes: anyhow::Error) -> Self {
        Self { kind, causes }
    }

    pub(crate) fn config(causes: anyhow::Error) -> Self {
        Self::new(ErrorKind::Config, causes)
    }

    /// What it is about.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.causes, formatter)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.causes, formatter)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.causes.source()
    }
}
