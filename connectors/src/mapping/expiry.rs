//! Reads the time at which a row expires.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::{DecodeError, json};

/// Milliseconds since the epoch, or `None` for never. A time without a zone is in UTC.
pub(super) fn read(column: &str, value: &str) -> Result<Option<i64>, DecodeError> {
    let text = json::unquoted(value)?;
    let unzoned = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    Ok(Some(match &*text {
        "null" | "infinity" => return Ok(None),
        "-infinity" => 0,
        _ if text.starts_with("9999-") || text.starts_with('+') => return Ok(None),
        _ => match (text.parse::<f64>(), text.parse::<Timestamp>().ok().or_else(unzoned)) {
            (Ok(number), _) if number.is_finite() => since_epoch(number),
            (_, Some(time)) => time.as_millisecond(),
            _ => {
                return Err(DecodeError::bad(format_args!(
                    "expires_at: the column {column:?} holds no time"
                )));
            }
        },
    }))
}

/// From 1973 to the year 5138, a number's size tells seconds from their thousandths and so on.
fn since_epoch(number: f64) -> i64 {
    let millis = match number {
        ..1e11 => number * 1e3,
        ..1e14 => number,
        ..1e17 => number / 1e3,
        _ => number / 1e6,
    };
    millis as i64
}
