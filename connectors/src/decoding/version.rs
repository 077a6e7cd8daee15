use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::{DecodeError, Type, json};

/// One part of a version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionPart {
    /// An integer.
    Count(i64),
    /// A time.
    Time(Timestamp),
}

impl VersionPart {
    /// Reads an integer or an RFC 3339 time, from JSON of type `kind` or from bare text.
    pub fn read(value: &str, kind: &Type) -> Result<Self, DecodeError> {
        let mut readable = String::new();
        let text = if kind.is_plain() {
            json::unquoted(value)?
        } else {
            kind.convert(value, &mut readable)?;
            json::unquoted(&readable)?
        };
        if let Ok(count) = text.parse() {
            return Ok(Self::Count(count));
        }
        // A timestamp column without a time zone is read as UTC. Untyped text without a zone is
        // refused, because it could be in any zone.
        let unzoned = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let time = text.parse().ok().or_else(|| unzoned().filter(|_| !kind.is_plain()));
        time.map(Self::Time).ok_or_else(|| {
            DecodeError::bad("it is neither a 64-bit integer nor an RFC 3339 time with an offset")
        })
    }

    /// The integer, or the time in microseconds since the epoch.
    pub fn number(self) -> i64 {
        match self {
            Self::Count(count) => count,
            Self::Time(time) => time.as_microsecond(),
        }
    }
}
