//! The kinds of source database, and the advice that works for each.

use ifnewer_core::Position;

/// The kind of database that a change came from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Database {
    /// PostgreSQL.
    Postgres,
    /// MySQL or MariaDB.
    MySql,
    /// MongoDB.
    MongoDb,
    /// Oracle.
    Oracle,
    /// SQL Server.
    SqlServer,
    /// A database that is not PostgreSQL, and has no advice of its own.
    Other,
    /// The record does not say.
    #[default]
    Unknown,
}

impl Database {
    /// Returns the database that Debezium's `source.connector` field names.
    pub fn named(connector: Option<&str>) -> Self {
        match connector {
            Some("postgresql") => Self::Postgres,
            Some("mysql" | "mariadb") => Self::MySql,
            Some("mongodb") => Self::MongoDb,
            Some("oracle") => Self::Oracle,
            Some("sqlserver") => Self::SqlServer,
            Some(_) => Self::Other,
            None => Self::Unknown,
        }
    }

    /// Returns the database that a change's position points to, or `Unknown`.
    pub fn of(position: Position) -> Self {
        match position {
            Position::Wal { .. } => Self::Postgres,
            Position::Binlog { .. } => Self::MySql,
            Position::Commit(..) => Self::Other,
            Position::None | Position::Snapshot { .. } => Self::Unknown,
        }
    }

    /// Returns the remedy that makes updates and deletes carry the whole old row.
    pub fn old_row_remedy(self) -> &'static str {
        match self {
            Self::Postgres => "run ALTER TABLE … REPLICA IDENTITY FULL",
            Self::MySql => "set binlog_row_image=FULL on the server",
            Self::MongoDb => {
                "enable changeStreamPreAndPostImages on the collection, and set \
                 capture.mode=change_streams_update_full_with_pre_image"
            }
            Self::Oracle => "run ALTER TABLE … ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS",
            Self::SqlServer => "include every column in the table's capture instance",
            Self::Other => "configure the database and its connector to send the whole old row",
            Self::Unknown => {
                "configure the database to log the whole old row (in PostgreSQL, run ALTER TABLE … \
                 REPLICA IDENTITY FULL)"
            }
        }
    }

    /// Returns the remedy that makes an update carry the large values that it did not change.
    pub fn large_value_remedy(self) -> &'static str {
        match self {
            Self::Postgres | Self::MySql => self.old_row_remedy(),
            Self::Unknown => {
                "add Debezium's ReselectColumnsPostProcessor to the connector (or in PostgreSQL, \
                 run ALTER TABLE … REPLICA IDENTITY FULL)"
            }
            _ => "add Debezium's ReselectColumnsPostProcessor to the connector",
        }
    }
}
