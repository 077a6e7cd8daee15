//! Writes dates, times and durations as ISO 8601. A fraction has no trailing zeros, so that a value
//! is the same whichever unit carried it.

use std::fmt::Write as _;

use jiff::SignedDuration;
use jiff::tz::Offset;
use serde::Deserialize;

use crate::{DecodeError, json};

const DAY: i64 = 86_400;
const NANOS: i64 = 1_000_000_000;
const INFINITY: &str = r#""infinity""#;
const MINUS_INFINITY: &str = r#""-infinity""#;

/// A unit of time. Its value is the number of ticks in a second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Milli = 1_000,
    Micro = 1_000_000,
    Nano = 1_000_000_000,
}

impl Unit {
    /// Whole seconds, rounded down, and the nanoseconds after them.
    fn split(self, ticks: i64) -> (i64, i64) {
        let rate = self as i64;
        (ticks.div_euclid(rate), ticks.rem_euclid(rate) * (NANOS / rate))
    }
}

pub(super) fn date(days: i64, out: &mut String) {
    // PostgreSQL's infinities overflow in Debezium, one way in snapshots and another in the stream.
    match days {
        -622_191_234 | -2_147_472_692 => out.push_str(INFINITY),
        -625_821_272 | -2_147_472_691 => out.push_str(MINUS_INFINITY),
        _ => quoted(out, |out| push_day(days, out)),
    }
}

/// Writes a time of day. MySQL's TIME can be negative or longer than a day.
pub(super) fn time(ticks: i64, unit: Unit, out: &mut String) {
    let (seconds, nanos) = unit.split(ticks.saturating_abs());
    quoted(out, |out| {
        out.push_str(if ticks < 0 { "-" } else { "" });
        push_clock(seconds, nanos, out);
    });
}

pub(crate) fn timestamp(ticks: i64, unit: Unit, zone: &str, out: &mut String) {
    match (ticks, unit) {
        (9_223_372_036_825_200_000 | i64::MAX, _) | (9_223_372_036_825_200, Unit::Milli) => {
            out.push_str(INFINITY);
        }
        (-9_223_372_036_832_400_000 | i64::MIN, _) | (-9_223_372_036_832_400, Unit::Milli) => {
            out.push_str(MINUS_INFINITY);
        }
        _ => quoted(out, |out| {
            let (seconds, nanos) = unit.split(ticks);
            push_day(seconds.div_euclid(DAY), out);
            out.push('T');
            push_clock(seconds.rem_euclid(DAY), nanos, out);
            out.push_str(zone);
        }),
    }
}

pub(super) fn duration(ticks: i64, unit: Unit, out: &mut String) {
    let (seconds, nanos) = unit.split(ticks);
    let _ = write!(out, "\"{}\"", SignedDuration::new(seconds, nanos as i32));
}

/// Writes text that is already ISO 8601, without the zeros at the end of its fraction.
pub(crate) fn tidy(text: &str, out: &mut String) {
    let Some((before, after)) = text.split_once('.') else { return json::push_string(out, text) };
    let zone = after.trim_start_matches(|digit: char| digit.is_ascii_digit());
    let fraction = after[..after.len() - zone.len()].trim_end_matches('0');
    if fraction.len() + zone.len() == after.len() {
        return json::push_string(out, text);
    }
    let point = if fraction.is_empty() { "" } else { "." };
    json::push_string(out, &[before, point, fraction, zone].concat());
}

pub(super) fn structured(value: &str, out: &mut String) -> Result<(), DecodeError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Parts {
        year: Option<i32>,
        month: Option<u8>,
        day: Option<u8>,
        hour: Option<u16>,
        minute: Option<u8>,
        second: Option<u8>,
        nanos: Option<u32>,
        offset_seconds: Option<i32>,
        special_value: Option<String>,
    }
    let parts: Parts = serde_json::from_str(value)?;
    match parts.special_value.as_deref() {
        Some("POSITIVE_INFINITY") => out.push_str(INFINITY),
        Some("NEGATIVE_INFINITY") => out.push_str(MINUS_INFINITY),
        _ => quoted(out, |out| {
            let number = |part: Option<u8>| i64::from(part.unwrap_or(0));
            if let Some(year) = parts.year {
                push_date(year.into(), number(parts.month), number(parts.day), out);
                out.push_str(if parts.hour.is_some() { "T" } else { "" });
            }
            if let Some(hour) = parts.hour {
                let seconds =
                    i64::from(hour) * 3600 + number(parts.minute) * 60 + number(parts.second);
                push_clock(seconds, parts.nanos.unwrap_or(0).into(), out);
            }
            match parts.offset_seconds.map(|seconds| (seconds < 0, seconds.unsigned_abs())) {
                Some((_, 0)) => out.push('Z'),
                Some((west, seconds)) => {
                    let sign = if west { '-' } else { '+' };
                    let _ = write!(out, "{sign}{:02}:{:02}", seconds / 3600, seconds / 60 % 60);
                    if seconds % 60 > 0 {
                        let _ = write!(out, ":{:02}", seconds % 60);
                    }
                }
                None => {}
            }
        }),
    }
    Ok(())
}

pub(super) fn structured_duration(value: &str, out: &mut String) -> Result<(), DecodeError> {
    let part = |name| match json::member(value, name)? {
        None | Some("null") => Ok(0),
        Some(number) => super::integer(number),
    };
    out.push_str("\"P");
    for (name, unit) in
        [("years", "Y"), ("months", "M"), ("days", "DT"), ("hours", "H"), ("minutes", "M")]
    {
        let _ = write!(out, "{}{unit}", part(name)?);
    }
    let nanos = part("seconds")?.saturating_mul(NANOS).saturating_add(part("nanos")?);
    let _ = write!(out, "{}{}", if nanos < 0 { "-" } else { "" }, (nanos / NANOS).abs());
    push_fraction((nanos % NANOS).abs(), out);
    out.push_str("S\"");
    Ok(())
}

fn quoted(out: &mut String, write: impl FnOnce(&mut String)) {
    out.push('"');
    write(out);
    out.push('"');
}

/// Writes a date. Databases allow years after 9999 and the calendar library does not, so this uses
/// the fact that the calendar repeats every 400 years.
fn push_day(days: i64, out: &mut String) {
    const CYCLE: i64 = 146_097;
    let within = jiff::Timestamp::from_second(days.rem_euclid(CYCLE) * DAY).unwrap_or_default();
    let date = Offset::UTC.to_datetime(within);
    let year = i64::from(date.year()) + days.div_euclid(CYCLE) * 400;
    push_date(year, date.month().into(), date.day().into(), out);
}

fn push_date(year: i64, month: i64, day: i64, out: &mut String) {
    match year {
        ..0 => out.push('-'),
        10_000.. => out.push('+'),
        _ => {}
    }
    for (number, after) in
        [(year.abs() / 100, ""), (year.abs() % 100, "-"), (month, "-"), (day, "")]
    {
        push_two_digits(number, out);
        out.push_str(after);
    }
}

fn push_clock(seconds: i64, nanos: i64, out: &mut String) {
    for (number, after) in [(seconds / 3600, ":"), (seconds / 60 % 60, ":"), (seconds % 60, "")] {
        push_two_digits(number, out);
        out.push_str(after);
    }
    push_fraction(nanos, out);
}

fn push_fraction(nanos: i64, out: &mut String) {
    if nanos > 0 {
        out.push('.');
        out.push_str(itoa::Buffer::new().format(NANOS + nanos)[1..].trim_end_matches('0'));
    }
}

/// Writes a number with at least two digits.
fn push_two_digits(number: i64, out: &mut String) {
    match u8::try_from(number) {
        Ok(small @ 0..100) => {
            out.extend([small / 10, small % 10].map(|digit| char::from(b'0' + digit)))
        }
        _ => out.push_str(itoa::Buffer::new().format(number)),
    }
}
