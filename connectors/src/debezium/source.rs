//! Reads the envelope's `source` block, which holds the change's position in commit order.

use ifnewer_core::{Position, Series};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::{Database, json};

/// The text of a scalar from JSON or from a header, without quotes. It is parsed only when needed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Field<'a>(Option<&'a str>);

impl<'a> Field<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let unquoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        Self(unquoted.or((text != "null").then_some(text)))
    }

    pub(super) fn text(self) -> Option<&'a str> {
        self.0
    }

    fn number<T: std::str::FromStr>(self) -> Option<T> {
        self.0?.parse().ok()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Field<'a> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(input).map(|json| Self::new(json.get()))
    }
}

pub(super) fn micros(micros: Field<'_>, millis: Field<'_>) -> Option<i64> {
    micros.number().or_else(|| millis.number::<i64>()?.checked_mul(1000))
}

/// Whether this JSON is a `source` block, which always names its connector.
pub(super) fn names_connector(source: &str) -> bool {
    matches!(json::member(source, "connector"), Ok(Some(_)))
}

/// Picks one field of a source.
pub(super) type FieldAccessor = for<'s, 'a> fn(&'s mut Source<'a>) -> &'s mut Field<'a>;

macro_rules! source {
    ($($name:ident),*) => {
        #[derive(Debug, Default, Deserialize)]
        #[serde(default)]
        pub(super) struct Source<'a> {
            $(#[serde(borrow)] pub $name: Field<'a>,)*
        }

        impl Source<'_> {
            pub(super) fn accessor(name: &str) -> Option<FieldAccessor> {
                match name {
                    $(stringify!($name) => Some(|source| &mut source.$name),)*
                    _ => None,
                }
            }
        }
    };
}

source!(
    version,
    connector,
    name,
    ts_ms,
    ts_us,
    snapshot,
    db,
    keyspace,
    schema,
    table,
    collection,
    sequence,
    lsn,
    server_id,
    gtid,
    file,
    pos,
    commit_lsn,
    commit_scn,
    ord,
    value_capture_type
);

impl Source<'_> {
    pub(super) fn has_connector(&self) -> bool {
        self.connector.text().is_some()
    }

    pub(super) fn is_mongo(&self) -> bool {
        self.connector.text() == Some("mongodb")
    }

    pub(super) fn database(&self) -> Database {
        Database::named(self.connector.text())
    }

    /// The major and minor number of Debezium's release.
    pub(super) fn release(&self) -> Option<(u32, u32)> {
        let mut numbers = self.version.text()?.split('.').map(|part| part.parse().ok());
        Some((numbers.next()??, numbers.next()??))
    }

    /// Writes the table's qualified name into `out`, beginning with the name of its server. It is
    /// empty if the record names no table.
    pub(super) fn table_name<'o>(&self, out: &'o mut String) -> &'o str {
        out.clear();
        let Some(table) = self.table.text().or(self.collection.text()) else { return out };
        for qualifier in [self.name, self.db, self.keyspace, self.schema] {
            if let Some(name) = qualifier.text().filter(|name| !name.is_empty()) {
                out.push_str(name);
                out.push('.');
            }
        }
        out.push_str(table);
        out
    }

    /// Tells this database's log from others. It is unnamed unless the record names both the
    /// server and the database.
    pub(super) fn series(&self) -> Series {
        match (self.name.text(), self.db.text()) {
            (Some(server), Some(database)) => Series::of_database(server, database),
            _ => Series::UNNAMED,
        }
    }

    pub(super) fn time_us(&self) -> Option<i64> {
        micros(self.ts_us, self.ts_ms)
    }

    pub(super) fn position(&self, is_flattened: bool) -> Position {
        let position = match self.connector.text() {
            Some("postgresql") => self.wal(),
            Some("mysql" | "mariadb") => self.binlog(is_flattened),
            Some("sqlserver") => self.commit_lsn(),
            Some("oracle") => self.commit_scn(),
            Some("mongodb") => self.cluster_time(),
            Some(_) => None,
            // A flattened row may not name its connector, but no two share these fields.
            None => self
                .wal()
                .or_else(|| self.binlog(is_flattened))
                .or_else(|| self.commit_lsn())
                .or_else(|| self.commit_scn()),
        };
        position.unwrap_or(Position::None)
    }

    /// Reads PostgreSQL's position. `sequence` is a string that holds `["commit","lsn"]`. `lsn`
    /// alone is not enough, because it can go down from one transaction to the next.
    fn wal(&self) -> Option<Position> {
        let number = |part: &str| part.trim_matches(['[', ']', '\\', '"', ' ']).parse().ok();
        let (commit, lsn) = self.sequence.text().and_then(|text| text.split_once(',')).unzip();
        let lsn = self.lsn.number().or_else(|| number(lsn?))?;
        Some(Position::Wal { commit: commit.and_then(number), lsn })
    }

    /// Reads MySQL's position. Each server has its own series, so that positions are not compared
    /// across a failover. `row` is not used, because it restarts within a compressed transaction.
    fn binlog(&self, is_flattened: bool) -> Option<Position> {
        let (base, number) = self.file.text()?.rsplit_once('.')?;
        let file: u64 = number.parse().ok()?;
        let pos = self.pos.number::<u64>().filter(|&pos| pos > 0);
        let gtid = self.gtid.text().and_then(split_gtid);
        let server_id = self.server_id.text();
        if is_flattened && gtid.is_none() && server_id.is_none() {
            return None;
        }
        let origin = gtid.map_or("", |(origin, _)| origin);
        let series = Series::of_server(base, server_id.unwrap_or(""), origin);
        Some(match gtid {
            // A replica has the same transaction at another place in its own files, so the GTID is
            // compared first. The file's number goes into the high bits, so that positions in
            // different files are too far apart to count as a repeat.
            Some((_, sequence)) => {
                let pos = pos.map_or(0, |pos| file << 32 | pos);
                Position::Binlog { series, unit: sequence, pos }
            }
            None => Position::Binlog { series, unit: file, pos: pos? },
        })
    }

    /// Reads SQL Server's position, such as `00000027:00000758:0005`. `change_lsn` is not used,
    /// because it is not ordered within a transaction.
    fn commit_lsn(&self) -> Option<Position> {
        let mut parts =
            self.commit_lsn.text()?.split(':').map(|part| u32::from_str_radix(part, 16).ok());
        let mut next = || parts.next().flatten().map(u64::from);
        Some(Position::Commit(next()? << 32 | next()?, next()?))
    }

    fn commit_scn(&self) -> Option<Position> {
        Some(Position::Commit(self.commit_scn.number()?, 0))
    }

    /// Reads MongoDB's position. From Debezium 3.4 there is none, because `ts_ms` then holds the
    /// wall clock instead of the cluster time.
    fn cluster_time(&self) -> Option<Position> {
        let is_cluster_time = self.release()? < (3, 4);
        is_cluster_time.then_some(Position::Commit(self.ts_ms.number()?, self.ord.number()?))
    }
}

/// Splits MySQL's `uuid:number` or MariaDB's `domain-server-number` before the number.
fn split_gtid(gtid: &str) -> Option<(&str, u64)> {
    let (origin, number) = gtid.rsplit_once(':').or_else(|| gtid.rsplit_once('-'))?;
    Some((origin, number.parse().ok()?))
}
