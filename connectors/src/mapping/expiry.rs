//! Reads the time at which a row expires.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::{DecodeError, json};

/// Returns milliseconds since the epoch, or `None` if the row never expires. A time without a zone
/// is read as UTC.
pub(super) fn read(column: &str, value: &str) -> Result<Option<i64>, DecodeError> {
    let text = json::unquoted(value)?;
    let is_never =
        matches!(&*text, "null" | "infinity") || text.starts_with("9999-") || text.starts_with('+');
    if is_never {
        return Ok(None);
    }
    if text == "-infinity" {
        return Ok(Some(0));
    }
    if let Ok(number) = text.parse::<f64>()
        && number.is_finite()
    {
        if is_in_year_9999(number) {
            return Ok(None);
        }
        let Some(millis) = since_epoch(number) else {
            return Err(DecodeError::bad(format_args!(
                "expires_at: the column {column:?} holds a number that is too small for a time \
                 since the epoch, so it may be a duration or a count of days; name a column that \
                 holds the time of expiry, give a date its type in types, or set ttl instead"
            )));
        };
        return Ok(Some(millis));
    }
    let unzoned = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    match text.parse::<Timestamp>().ok().or_else(unzoned) {
        Some(time) => Ok(Some(time.as_millisecond())),
        None => {
            Err(DecodeError::bad(format_args!("expires_at: the column {column:?} holds no time")))
        }
    }
}

/// Converts a time since the epoch to milliseconds. From September 2001 to the year 5138, the
/// number's size shows its unit. Any other number is more likely a duration than a time.
fn since_epoch(number: f64) -> Option<i64> {
    let millis = match number {
        1e9..1e11 => number * 1e3,
        1e12..1e14 => number,
        1e15..1e17 => number / 1e3,
        1e18.. => number / 1e6,
        _ => return None,
    };
    Some(millis as i64)
}

/// Whether a number of seconds, milliseconds or microseconds is in the year 9999, which is a common
/// way to write "never".
fn is_in_year_9999(number: f64) -> bool {
    const START_OF_9999: f64 = 253_370_764_800.0;
    const START_OF_10000: f64 = 253_402_300_800.0;
    [1.0, 1e3, 1e6].iter().any(|unit| (START_OF_9999..=START_OF_10000).contains(&(number / unit)))
}
