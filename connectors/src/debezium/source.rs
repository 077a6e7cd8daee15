//! Each database's commit-ordered position, from the `source` block.

use ifnewer_store::{Position, Series};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A scalar as it stands in JSON or in a header, less its quotes. It is parsed only if needed.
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

/// Picks one field of a source.
pub(super) type Slot = for<'s, 'a> fn(&'s mut Source<'a>) -> &'s mut Field<'a>;

macro_rules! source {
    ($($name:ident),*) => {
        #[derive(Debug, Default, Deserialize)]
        #[serde(default)]
        pub(super) struct Source<'a> {
            $(#[serde(borrow)] pub $name: Field<'a>,)*
        }

        impl Source<'_> {
            pub(super) fn slot(name: &str) -> Option<Slot> {
                match name {
                    $(stringify!($name) => Some(|source| &mut source.$name),)*
                    _ => None,
                }
            }
        }
    };
}

source!(
    version, connector, ts_ms, ts_us, snapshot, table, sequence, lsn, gtid, file, pos, commit_lsn,
    commit_scn, ord
);

impl Source<'_> {
    pub(super) fn has_connector(&self) -> bool {
        self.connector.text().is_some()
    }

    pub(super) fn is_mongo(&self) -> bool {
        self.connector.text() == Some("mongodb")
    }

    pub(super) fn time_us(&self) -> Option<i64> {
        micros(self.ts_us, self.ts_ms)
    }

    pub(super) fn position(&self) -> Position {
        let position = match self.connector.text() {
            Some("postgresql") => self.wal(),
            Some("mysql" | "mariadb") => self.binlog(),
            Some("sqlserver") => self.commit_lsn(),
            Some("oracle") => self.commit_scn(),
            Some("mongodb") => self.cluster_time(),
            Some(_) => None,
            // A flattened row may not name its connector, but no two share these fields.
            None => self
                .wal()
                .or_else(|| self.binlog())
                .or_else(|| self.commit_lsn())
                .or_else(|| self.commit_scn()),
        };
        position.unwrap_or(Position::None)
    }

    /// `sequence` is `["commit","lsn"]` inside a string. `lsn` alone falls between transactions.
    fn wal(&self) -> Option<Position> {
        let number = |part: &str| part.trim_matches(['[', ']', '\\', '"', ' ']).parse().ok();
        let (commit, lsn) = self.sequence.text().and_then(|text| text.split_once(',')).unzip();
        let lsn = self.lsn.number().or_else(|| number(lsn?))?;
        Some(Position::Wal { commit: commit.and_then(number), lsn })
    }

    /// Never `row`, which starts again within a compressed transaction.
    fn binlog(&self) -> Option<Position> {
        let file = self.file.text()?;
        let pos = self.pos.number::<u64>().filter(|&pos| pos > 0);
        if let Some((domain, sequence)) = self.gtid.text().and_then(mariadb_gtid) {
            // Another server has the same GTID at another place. Positions in different files are
            // made to lie far apart, where they prove nothing.
            let far = file
                .bytes()
                .fold(0_u32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
            let pos = pos.map_or(0, |pos| u64::from(far) << 32 | pos);
            return Some(Position::Binlog { series: Series::named(domain), unit: sequence, pos });
        }
        let (base, number) = file.rsplit_once('.')?;
        Some(Position::Binlog {
            series: Series::named(base),
            unit: number.parse().ok()?,
            pos: pos?,
        })
    }

    /// SQL Server's `00000027:00000758:0005`. `change_lsn` is not ordered within a transaction.
    fn commit_lsn(&self) -> Option<Position> {
        let mut parts =
            self.commit_lsn.text()?.split(':').map(|part| u32::from_str_radix(part, 16).ok());
        let mut next = || parts.next().flatten().map(u64::from);
        Some(Position::Commit(next()? << 32 | next()?, next()?))
    }

    fn commit_scn(&self) -> Option<Position> {
        Some(Position::Commit(self.commit_scn.number()?, 0))
    }

    /// From Debezium 3.4 `ts_ms` is the wall clock, and no longer part of the cluster time.
    fn cluster_time(&self) -> Option<Position> {
        let mut release = self.version.text()?.split('.').map(|part| part.parse::<u32>().ok());
        let is_cluster_time = (release.next()??, release.next()??) < (3, 4);
        is_cluster_time.then_some(Position::Commit(self.ts_ms.number()?, self.ord.number()?))
    }
}

/// The domain and the sequence number of `domain-server-sequence`.
fn mariadb_gtid(gtid: &str) -> Option<(&str, u64)> {
    let (domain, rest) = gtid.split_once('-')?;
    Some((domain, rest.split_once('-')?.1.parse().ok()?))
}
