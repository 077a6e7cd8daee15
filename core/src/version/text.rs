//! A version as stored: a tag and fixed-width fields, in digits that sort as their bytes do.

use std::fmt;

use super::{ChangeVersion, Log, Number, Position, Series, Version};

const DIGITS: &[u8; 64] = b"-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz";

/// Topic, partition, offset, source time, Kafka timestamp, and the position's four fields.
const CHANGE_WIDTHS: [usize; 9] = [6, 4, 11, 9, 8, 1, 4, 11, 11];
const CHANGE_LEN: usize = 65;
const PART_WIDTH: usize = 11;
const SIGN: u64 = 1 << 63;

impl Version {
    /// Reads the text that [`fmt::Display`] gives.
    pub fn parse(text: &str) -> Option<Self> {
        match text.as_bytes() {
            [b'c', digits @ ..] if digits.len() == CHANGE_LEN => parse_change(digits),
            [b'n', digits @ ..] if digits.len() % PART_WIDTH == 0 => parse_number(digits),
            _ => None,
        }
    }

    /// Appends the text that [`fmt::Display`] gives.
    pub fn write_text(&self, out: &mut Vec<u8>) {
        let mut text = [0; 1 + CHANGE_LEN];
        let mut len = 1;
        let mut push = |value, width| {
            write_digits(value, &mut text[len..len + width]);
            len += width;
        };
        let tag = match self {
            Self::Number(number) => {
                for part in number.parts() {
                    push(part.cast_unsigned() ^ SIGN, PART_WIDTH);
                }
                b'n'
            }
            Self::Change(change) => {
                for (field, width) in change_fields(change).into_iter().zip(CHANGE_WIDTHS) {
                    push(field, width);
                }
                b'c'
            }
        };
        text[0] = tag;
        out.extend_from_slice(&text[..len]);
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_text(&mut text);
        formatter.write_str(&String::from_utf8_lossy(&text))
    }
}

fn change_fields(change: &ChangeVersion) -> [u64; 9] {
    let ChangeVersion { log, offset, source_time_us: time, timestamp_ms, .. } = *change;
    let [kind, series, major, minor] = change.position_fields();
    [log.topic, log.partition.into(), offset, time, timestamp_ms, kind, series, major, minor]
}

fn parse_change(mut digits: &[u8]) -> Option<Version> {
    let mut fields = [0; 9];
    for (field, width) in fields.iter_mut().zip(CHANGE_WIDTHS) {
        *field = read_digits(digits.split_off(..width)?)?;
    }
    let [topic, partition, offset, source_time_us, timestamp_ms, position @ ..] = fields;
    let log = Log { topic, partition: partition.try_into().ok()? };
    let series = Series(position[1].try_into().ok()?);
    let (position, database) = (Position::from_fields(position)?, Series::UNNAMED);
    let change = ChangeVersion { log, offset, timestamp_ms, source_time_us, position, database };
    Some(change.in_database(series).into())
}

fn parse_number(digits: &[u8]) -> Option<Version> {
    let mut parts = [0; Number::MAX_PARTS];
    let parts = parts.get_mut(..digits.len() / PART_WIDTH)?;
    for (part, digits) in parts.iter_mut().zip(digits.chunks(PART_WIDTH)) {
        *part = (read_digits(digits)? ^ SIGN).cast_signed();
    }
    Number::new(parts).map(Version::Number)
}

fn write_digits(mut value: u64, out: &mut [u8]) {
    for digit in out.iter_mut().rev() {
        *digit = DIGITS[(value % 64) as usize];
        value /= 64;
    }
}

fn read_digits(digits: &[u8]) -> Option<u64> {
    const VALUES: [Option<u8>; 256] = {
        let (mut values, mut value) = ([None; 256], 0);
        while value < DIGITS.len() {
            values[DIGITS[value] as usize] = Some(value as u8);
            value += 1;
        }
        values
    };
    digits.iter().try_fold(0_u64, |value, &digit| {
        Some(value.checked_mul(64)? + u64::from(VALUES[usize::from(digit)]?))
    })
}
