/// Names a run of positions that can be compared, such as one server's binlog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Series(pub(super) u32);

impl Series {
    /// The series of a position whose database is not known.
    pub const UNNAMED: Self = Self(0);

    /// The series called `name`.
    pub fn named(name: &str) -> Self {
        Self((xxhash_rust::xxh3::xxh3_64(name.as_bytes()) >> 40) as u32)
    }

    /// The series of one MySQL or MariaDB server. `gtid_origin` is a GTID without its number.
    pub fn of_server(binlog_name: &str, server_id: &str, gtid_origin: &str) -> Self {
        Self::of_parts(&[binlog_name, server_id, gtid_origin])
    }

    /// The series of one database on the server called `server`.
    pub fn of_database(server: &str, database: &str) -> Self {
        Self::of_parts(&[server, database])
    }

    fn of_parts(parts: &[&str]) -> Self {
        let mut hash = 0;
        for part in parts {
            hash = xxhash_rust::xxh3::xxh3_64_with_seed(part.as_bytes(), hash);
        }
        Self((hash >> 40) as u32)
    }
}

/// A change's place in the database's own log.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Position {
    /// The record has none.
    None,
    /// A snapshot row. It has no place in the log, only the time at which it was sent.
    Snapshot {
        /// The connector's clock, in microseconds since the epoch.
        sent_us: u64,
    },
    /// PostgreSQL.
    Wal {
        /// The end of the previous commit. The first transaction of a stream has none, and its
        /// changes cannot be compared.
        commit: Option<u64>,
        /// The change itself.
        lsn: u64,
    },
    /// MySQL and MariaDB.
    Binlog {
        /// The server that made the change.
        series: Series,
        /// The GTID's sequence number, or without a GTID the file's number.
        unit: u64,
        /// The place within the unit.
        pos: u64,
    },
    /// A position that rises with every commit.
    Commit(u64, u64),
}

/// A binlog position has 32 bits and wraps in a transaction of over 4 GiB, so a later change can
/// seem to lie far behind. Within one instant only a step back shorter than this is a repeat.
const BINLOG_REPEAT_REACH: u64 = 64 << 20;

/// Kinds from this one up can be compared.
const FIRST_COMPARABLE: u64 = 3;

impl Position {
    /// Whether both positions can be compared and this one is the lower.
    pub fn is_below(&self, other: &Self) -> bool {
        self.is_comparable_with(other) && self.fields() < other.fields()
    }

    /// Whether the two positions belong to one order.
    pub fn is_comparable_with(&self, other: &Self) -> bool {
        let (own, other) = (self.fields(), other.fields());
        own[0] >= FIRST_COMPARABLE && own[..2] == other[..2]
    }

    /// As [`Self::is_below`], less the cases where a later change of the same instant looks lower.
    pub(super) fn is_surely_below(&self, other: &Self) -> bool {
        self.is_below(other)
            && match (self, other) {
                // After a restart inside a transaction `commit` can fall while `lsn` goes on rising.
                (Self::Wal { lsn, .. }, Self::Wal { lsn: other, .. }) => lsn <= other,
                (Self::Binlog { unit, pos, .. }, Self::Binlog { unit: last, pos: end, .. }) => {
                    unit < last || end - pos < BINLOG_REPEAT_REACH
                }
                _ => true,
            }
    }

    /// Whether this can be compared, but does not say itself which log it is in.
    pub(super) fn needs_database(&self) -> bool {
        matches!(self, Self::Wal { commit: Some(_), .. } | Self::Commit(..))
    }

    /// Kind, series, major and minor, as stored.
    pub(super) fn fields(&self) -> [u64; 4] {
        match *self {
            Self::None => [0; 4],
            Self::Snapshot { sent_us } => [1, 0, sent_us, 0],
            Self::Wal { commit: None, lsn } => [2, 0, 0, lsn],
            Self::Wal { commit: Some(commit), lsn } => [3, 0, commit, lsn],
            Self::Binlog { series, unit, pos } => [4, series.0.into(), unit, pos],
            Self::Commit(major, minor) => [5, 0, major, minor],
        }
    }

    pub(super) fn from_fields([kind, series, major, minor]: [u64; 4]) -> Option<Self> {
        Some(match kind {
            0 => Self::None,
            1 => Self::Snapshot { sent_us: major },
            2 => Self::Wal { commit: None, lsn: minor },
            3 => Self::Wal { commit: Some(major), lsn: minor },
            4 => Self::Binlog { series: Series(series.try_into().ok()?), unit: major, pos: minor },
            5 => Self::Commit(major, minor),
            _ => return None,
        })
    }
}
