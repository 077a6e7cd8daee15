//! The errors of this crate.

use std::fmt::{self, Display};

/// Why a record gave no changes. The text is logged, so it must not quote the record's data.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    /// The record can never be decoded with these settings.
    #[error("{0}")]
    Bad(String),
    /// A service that decoding needs, such as the schema registry, is unavailable. The framework
    /// tries the record again.
    #[error("{0}")]
    Unavailable(String),
}

impl DecodeError {
    /// Creates the error for a bad record.
    pub fn bad(cause: impl Display) -> Self {
        Self::Bad(cause.to_string())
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
    /// Keeps the part of the message that says what was expected. The part that says what was found
    /// is dropped, because it quotes the user's data.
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

/// A setting whose value cannot be used. It is displayed as `setting: problem`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingError {
    /// The name of the setting. It is empty if the problem is not about a single setting.
    pub setting: String,
    /// What is wrong, and how to correct it.
    pub problem: String,
}

impl SettingError {
    /// Creates an error about `setting`.
    pub fn new(setting: &str, problem: impl Display) -> Self {
        Self { setting: setting.to_owned(), problem: problem.to_string() }
    }
}

impl Display for SettingError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.setting.is_empty() {
            write!(formatter, "{}: ", self.setting)?;
        }
        formatter.write_str(&self.problem)
    }
}

impl std::error::Error for SettingError {}

impl From<String> for SettingError {
    /// Reads the `setting: problem` text that a custom connector's constructor returns. Any other
    /// text becomes a problem without a setting.
    fn from(message: String) -> Self {
        match message.split_once(": ") {
            Some((setting, problem)) if !setting.contains(' ') => Self::new(setting, problem),
            _ => Self::new("", message),
        }
    }
}

impl From<SettingError> for String {
    /// Lets `?` pass the error on in a constructor that returns its errors as text.
    fn from(error: SettingError) -> Self {
        error.to_string()
    }
}
