//! A bound on some stored versions, against which a record can prove that it is newer than them all.

use std::fmt;

use super::ChangeVersion;

/// The highest offset, Kafka timestamp, source time and position of some records. The default is that
/// of no records.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Watermark {
    next_offset: u64,
    next_timestamp_ms: u64,
    /// The latest source time, and the highest position at that time.
    latest: (u64, PositionFields),
    /// The highest position at any time. A database's clock can step back.
    position: PositionFields,
}

type PositionFields = [u64; 4];

/// The decimal digits of a position's kind, series, major and minor.
const POSITION_WIDTHS: [usize; 4] = [1, 8, 20, 20];
const TIME_WIDTH: usize = 17;

impl Watermark {
    /// Raises it to include `change`.
    pub fn cover(&mut self, change: &ChangeVersion) {
        self.next_offset = self.next_offset.max(change.offset.saturating_add(1));
        self.next_timestamp_ms = self.next_timestamp_ms.max(change.timestamp_ms + 1);
        if change.position.is_comparable_with(&change.position) {
            let position = change.position.fields();
            self.latest = self.latest.max((change.source_time_us, position));
            self.position = self.position.max(position);
        }
    }

    /// The watermark of the records of both.
    #[must_use]
    pub fn joined(&self, other: &Self) -> Self {
        Self {
            next_offset: self.next_offset.max(other.next_offset),
            next_timestamp_ms: self.next_timestamp_ms.max(other.next_timestamp_ms),
            latest: self.latest.max(other.latest),
            position: self.position.max(other.position),
        }
    }

    /// Whether `change` is newer than each record below it, given that those are of its own log.
    pub fn is_passed_in_log(&self, change: &ChangeVersion) -> bool {
        change.offset >= self.next_offset && self.rules_out_repeat(change)
    }

    /// Whether `change` is newer than each record below it that is of another log.
    pub fn is_passed_across_logs(&self, change: &ChangeVersion) -> bool {
        change.timestamp_ms >= self.next_timestamp_ms && self.rules_out_repeat(change)
    }

    /// A repeat has a lower position than some record, and a source time that is not later.
    fn rules_out_repeat(&self, change: &ChangeVersion) -> bool {
        let position = change.position.fields();
        !change.position.is_comparable_with(&change.position)
            || position >= self.position
            || (change.source_time_us, position) >= self.latest
    }

    /// Reads the text that [`fmt::Display`] gives, and returns what follows it too.
    pub fn parse(text: &str) -> Option<(Self, &str)> {
        let mut words = text.splitn(5, ' ');
        let next_offset = words.next()?.parse().ok()?;
        let next_timestamp_ms = words.next()?.parse().ok()?;
        let (time, position_then) = words.next()?.split_at_checked(TIME_WIDTH)?;
        let latest = (time.parse().ok()?, parse_position(position_then)?);
        let position = parse_position(words.next()?)?;
        let watermark = Self { next_offset, next_timestamp_ms, latest, position };
        Some((watermark, words.next().unwrap_or_default()))
    }
}

fn parse_position(mut digits: &str) -> Option<PositionFields> {
    let mut fields = [0; 4];
    for (field, width) in fields.iter_mut().zip(POSITION_WIDTHS) {
        let own;
        (own, digits) = digits.split_at_checked(width)?;
        *field = own.parse().ok()?;
    }
    Some(fields)
}

/// Four numbers of fixed width, so that Lua can take the higher of each by comparing text.
impl fmt::Display for Watermark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { next_offset, next_timestamp_ms, latest: (time, position_then), position } = self;
        write!(formatter, "{next_offset:020} {next_timestamp_ms:015} {time:0TIME_WIDTH$}")?;
        for (separator, fields) in [("", position_then), (" ", position)] {
            formatter.write_str(separator)?;
            for (field, width) in fields.iter().zip(POSITION_WIDTHS) {
                write!(formatter, "{field:0width$}")?;
            }
        }
        Ok(())
    }
}
