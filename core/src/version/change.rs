use super::{Position, Series};

/// One partition of one topic. A topic that is deleted and created again is another log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Log {
    pub(super) topic: u64,
    pub(super) partition: u32,
}

impl Log {
    /// `topic` is the topic's id, or any other bytes that tell this log from all others.
    pub fn new(topic: &[u8], partition: u32) -> Self {
        Self { topic: xxhash_rust::xxh3::xxh3_64(topic) >> 28, partition: partition & 0xFF_FFFF }
    }

    /// The partition's number.
    pub fn partition(&self) -> u32 {
        self.partition
    }

    /// Reads the text that [`std::fmt::Display`] gives.
    pub fn parse(text: &str) -> Option<Self> {
        let (topic, partition) = text.split_once('-')?;
        Some(Self {
            topic: u64::from_str_radix(topic, 16).ok()?,
            partition: partition.parse().ok()?,
        })
    }

    /// Whether `other` is another partition of the same topic.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        self.topic == other.topic && self.partition != other.partition
    }
}

impl std::fmt::Display for Log {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:09x}-{}", self.topic, self.partition)
    }
}

/// A change record's place in its log.
///
/// The log's order is the truth. The source position only proves that a record is a repeat,
/// because no database's position is safe to order by on its own.
#[derive(Debug, Clone, Copy, Eq)]
pub struct ChangeVersion {
    pub(super) log: Log,
    pub(super) offset: u64,
    pub(super) timestamp_ms: u64,
    pub(super) source_time_us: u64,
    pub(super) position: Position,
    pub(super) database: Series,
}

/// Two versions are equal if they are of the same record. A stored entry may hold that record's
/// position in a series that names no server.
impl PartialEq for ChangeVersion {
    fn eq(&self, other: &Self) -> bool {
        let is_same_position = match (self.position, other.position) {
            (Position::Binlog { series, .. }, Position::Binlog { series: other, .. })
                if series != other =>
            {
                true
            }
            (own, other) => own == other,
        };
        self.log == other.log
            && self.offset == other.offset
            && self.timestamp_ms == other.timestamp_ms
            && self.source_time_us == other.source_time_us
            && is_same_position
    }
}

impl ChangeVersion {
    /// The version of a record that says nothing about its source. A missing timestamp is 0.
    pub fn new(log: Log, offset: u64, timestamp_ms: i64) -> Self {
        let timestamp_ms = clamp(timestamp_ms, 48);
        let (position, database) = (Position::None, Series::UNNAMED);
        Self { log, offset, timestamp_ms, source_time_us: 0, position, database }
    }

    /// Adds when and where the database made the change.
    pub fn with_source(self, time_us: i64, position: Position) -> Self {
        Self { source_time_us: clamp(time_us, 54), position, database: Series::UNNAMED, ..self }
    }

    /// Names the database whose log the position is in. Positions of two different databases are
    /// never compared. A binlog position names its server itself, and is unchanged.
    pub fn in_database(self, database: Series) -> Self {
        if self.position.needs_database() { Self { database, ..self } } else { self }
    }

    /// The log that holds the record.
    pub fn log(&self) -> Log {
        self.log
    }

    /// The record's offset.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The record's Kafka timestamp, in milliseconds since the epoch.
    pub fn timestamp_ms(&self) -> i64 {
        self.timestamp_ms.cast_signed()
    }

    /// The database's time of the change, in microseconds since the epoch, or 0.
    pub fn source_time_us(&self) -> i64 {
        self.source_time_us.cast_signed()
    }

    /// The change's place in the database's own log.
    pub fn position(&self) -> Position {
        self.position
    }

    /// Whether this record is provably an older change, which the connector may have sent again.
    pub fn is_repeat_before(&self, stored: &Self) -> bool {
        let are_named = self.database != Series::UNNAMED && stored.database != Series::UNNAMED;
        if are_named && self.database != stored.database {
            return false;
        }
        match self.source_time_us.cmp(&stored.source_time_us) {
            std::cmp::Ordering::Less => self.position.is_below(&stored.position),
            std::cmp::Ordering::Equal => self.position.is_surely_below(&stored.position),
            std::cmp::Ordering::Greater => false,
        }
    }

    /// Whether the two records are in different logs and nothing else tells them apart.
    pub fn ties_with(&self, stored: &Self) -> bool {
        self.log != stored.log && self.rank_across_logs() == stored.rank_across_logs()
    }

    /// Whether this record replaces `stored`.
    pub fn is_newer_than(&self, stored: &Self) -> bool {
        if self.is_repeat_before(stored) {
            false
        } else if self.log == stored.log {
            self.offset > stored.offset
        } else {
            // A producer's clock can be wrong, so a position that proves the order comes first.
            stored.is_repeat_before(self) || self.rank_across_logs() > stored.rank_across_logs()
        }
    }

    fn rank_across_logs(&self) -> (u64, u64, [u64; 4]) {
        (self.timestamp_ms, self.source_time_us, self.position_fields())
    }

    /// The position's kind, series, major and minor, as stored.
    pub(super) fn position_fields(&self) -> [u64; 4] {
        let [kind, own_series, major, minor] = self.position.fields();
        let series =
            if self.position.needs_database() { self.database.0.into() } else { own_series };
        [kind, series, major, minor]
    }
}

fn clamp(time: i64, bits: u32) -> u64 {
    time.clamp(0, (1 << bits) - 1).cast_unsigned()
}
