//! Every kind of bookkeeping key, with its name, its lifetime and its fate after a flush.

use std::fmt::Display;
use std::time::Duration;

use crate::Keyspace;
use crate::slot::{slot, tag};

const FORMER_ROW_TTL: Duration = Duration::from_secs(3600);
const SKIP_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

/// How long a bookkeeping key lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    /// It does not expire.
    Forever,
    /// It expires this long after it was last written.
    Fixed(Duration),
    /// Its writer chooses when it expires.
    Chosen,
    /// It lives as long as the version of its row.
    Row,
}

/// How a bookkeeping key comes back after Redis was flushed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Restored {
    /// The consumers write it again when they read the topic again.
    FromTopic,
    /// Kafka's commits hold a copy of what it says.
    FromCommits,
    /// The consumers write it anew from what they know, at the latest when they start.
    ByConsumers,
    /// It does not come back.
    Never,
}

/// What a key is about. That decides which parts of a [`Keyspace`] its name holds.
#[derive(Clone, Copy)]
enum Scope {
    /// One key version of one projection.
    Own,
    /// One key version. Applications read the key, and they do not know a projection's suffix.
    KeyVersion,
    /// As `KeyVersion`, with `:keys` at the end.
    KeyForms,
    /// All key versions of an entity or an attribute.
    AllKeyVersions,
    /// An entity with all its attributes.
    Entity,
    /// The key does not depend on a keyspace.
    Global,
}

struct Properties {
    name: &'static str,
    scope: Scope,
    lifetime: Lifetime,
    restored: Restored,
}

/// Declares [`Kind`], its list and its properties from one table.
macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident: $name:literal, $scope:ident, $lifetime:expr, $restored:ident;)*) => {
        /// A kind of key that ifnewer keeps for itself, under `ifnewer:`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl Kind {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            const fn properties(self) -> Properties {
                use Lifetime::*;
                match self {
                    $(Self::$kind => Properties {
                        name: $name,
                        scope: Scope::$scope,
                        lifetime: $lifetime,
                        restored: Restored::$restored,
                    },)*
                }
            }
        }
    };
}

kinds! {
    /// The version of a row whose layout keeps it apart.
    Sibling: "version", Global, Row, FromTopic;
    /// A partition has been written. The value is its topic's name.
    Log: "log", Own, Forever, ByConsumers;
    /// The last TRUNCATE. No older row is alive.
    Truncated: "truncated", Own, Forever, FromTopic;
    /// The time of the last prune. No older row is alive.
    Pruned: "pruned", Own, Forever, FromCommits;
    /// Until when a replay or a verify needs tombstones.
    Held: "held", Own, Chosen, Never;
    /// Why rows may be wrong or missing although the topic was read, and since which offsets.
    Incomplete: "incomplete", Own, Forever, FromCommits;
    /// The offsets of the last resync or prune. No row from before them is alive.
    Cut: "cut", Own, Forever, FromCommits;
    /// The held keys, in up to 256 hashes, and their counts.
    Holds: "holds", Own, Forever, FromTopic;
    /// The row that a change of its primary key has deleted, until the new key has it.
    FormerRow: "former-row", Own, Fixed(FORMER_ROW_TTL), FromTopic;
    /// Whether the consumers must compare the rows with the topic, and repair them.
    Repair: "repair", Own, Forever, Never;
    /// The ids of the topics that have fed a projection, to notice one that replaces another.
    Topics: "topics", AllKeyVersions, Forever, ByConsumers;
    /// When the last full snapshot began.
    SnapshotFirst: "snapshot-first", Own, Forever, FromTopic;
    /// When the last full snapshot ended.
    SnapshotLast: "snapshot-last", Own, Forever, FromTopic;
    /// `ifnewer skip` has named this record.
    Skip: "skip", Own, Fixed(SKIP_TTL), FromCommits;
    /// The first release's mark of a record key whose record was skipped.
    Missed: "missed", Own, Forever, Never;
    /// The mappings that have written the rows, and whether masks or a repair are due.
    Mapping: "mapping", Own, Forever, ByConsumers;
    /// The tables, the order of the key's fields, and hashes of the columns that records have had.
    Schema: "schema", Own, Forever, FromCommits;
    /// The attributes that are kept among an entity's keys, so that no command takes them for its rows.
    Attributes: "attributes", Entity, Forever, ByConsumers;
    /// A digest of the masks that a pattern has applied to the entities whose topics are gone.
    Masked: "masked", Own, Forever, ByConsumers;
    /// `adopt` has run.
    Adopted: "adopted", Own, Forever, Never;
    /// The first release's digest of the mapping.
    Shape: "shape", Own, Forever, Never;
    /// A key template's bookkeeping has been copied from the first release's keys.
    Upgraded: "upgraded", Own, Forever, Never;
    /// `ifnewer check` writes this key to test its permissions.
    Check: "check", Own, Chosen, Never;
    /// Bounds on the stored versions, with which newer records skip the guard.
    Watermark: "watermark", Own, Forever, ByConsumers;
    /// A few dozen live rows, which show whether something else removes rows.
    Sample: "sample", Own, Forever, ByConsumers;
    /// The topics that have a partitioned table's snapshot, and never get its changes.
    Silent: "silent", Own, Forever, ByConsumers;
    /// Why a projection has failed in a process that goes on running.
    Failed: "failed", Own, Chosen, ByConsumers;
    /// The state that [readers can ask for](crate::Status), as plain JSON.
    Status: "status", KeyVersion, Chosen, ByConsumers;
    /// Whether the consumer's versions are numbers, so that a loader may share the keys.
    Scheme: "scheme", KeyVersion, Forever, ByConsumers;
    /// The layout and the scheme of each key template, for the library.
    KeyForms: "scheme", KeyForms, Forever, ByConsumers;
    /// An entity's key versions: who writes each, and whether it is retired.
    Versions: "versions", AllKeyVersions, Forever, ByConsumers;
    /// A hash of the library's reads and writes by key version, for each 5 s.
    Usage: "usage", AllKeyVersions, Fixed(super::Usage::KEPT), Never;
    /// The lock that lets one process at a time send signals to a source connector.
    Signal: "signal", Global, Chosen, Never;
    /// A hash of a consumer group's checkpoints, on each primary.
    Checkpoint: "checkpoint", Global, Forever, ByConsumers;
}

impl Kind {
    /// What every bookkeeping key begins with.
    pub const PREFIX: &str = "ifnewer:";

    /// The second segment of its keys.
    pub const fn name(self) -> &'static str {
        self.properties().name
    }

    /// How long its keys live.
    pub const fn lifetime(self) -> Lifetime {
        self.properties().lifetime
    }

    /// The time to live of its keys, if that is always the same.
    pub const fn ttl(self) -> Option<Duration> {
        match self.lifetime() {
            Lifetime::Fixed(ttl) => Some(ttl),
            _ => None,
        }
    }

    /// How its keys come back after a flush.
    pub const fn restored(self) -> Restored {
        self.properties().restored
    }

    /// What its keys begin with in every keyspace, such as `ifnewer:log:`.
    pub fn prefix(self) -> String {
        [Self::PREFIX, self.name(), ":"].concat()
    }

    /// Its key for `keyspace`. If a kind has many keys there, they all begin with this and a colon.
    pub fn key(self, keyspace: &Keyspace) -> String {
        let prefix = self.prefix();
        let path = keyspace.path();
        let version = keyspace.version();
        let attribute = attribute_part(keyspace);
        match self.properties().scope {
            Scope::Own => prefix + &own_part(keyspace),
            Scope::KeyVersion => format!("{prefix}{path}:v{version}{attribute}"),
            Scope::KeyForms => format!("{prefix}{path}:v{version}{attribute}:keys"),
            Scope::AllKeyVersions => format!("{prefix}{path}:v*{attribute}"),
            Scope::Entity => format!("{prefix}{path}"),
            Scope::Global => [Self::PREFIX, self.name()].concat(),
        }
    }

    /// [`Self::key`], a colon, and `rest`.
    pub fn key_with(self, keyspace: &Keyspace, rest: impl Display) -> String {
        format!("{}:{rest}", self.key(keyspace))
    }

    /// Whether `key` is bookkeeping of exactly this key version of this projection, of any kind.
    pub fn belongs_to(key: &str, keyspace: &Keyspace) -> bool {
        let Some((_, about)) = key.strip_prefix(Self::PREFIX).and_then(|key| key.split_once(':'))
        else {
            return false;
        };
        let rest = about.strip_prefix(&own_part(keyspace));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }

    /// The kind of `key`, if it is a bookkeeping key.
    pub fn of(key: &str) -> Option<Self> {
        let (name, rest) = key.strip_prefix(Self::PREFIX)?.split_once(':')?;
        match Self::ALL.iter().find(|kind| kind.name() == name)? {
            Self::Scheme if rest.ends_with(":keys") => Some(Self::KeyForms),
            kind => Some(*kind),
        }
    }
}

/// What follows the kind's name in a key of [`Scope::Own`].
fn own_part(keyspace: &Keyspace) -> String {
    let (path, version) = (keyspace.path(), keyspace.version());
    format!("{path}:v{version}{}{}", attribute_part(keyspace), keyspace.bookkeeping_suffix())
}

fn attribute_part(keyspace: &Keyspace) -> String {
    keyspace.attribute_name().map(|name| format!(".{name}")).unwrap_or_default()
}

/// The key that holds the version of `key`. It has a hash tag of its own, because `key` itself may
/// hold braces.
pub(crate) fn sibling(key: &str) -> String {
    [Kind::PREFIX, Kind::Sibling.name(), ":{", tag(slot(key)), "}:", key].concat()
}

/// The hash of a group's checkpoints on the primary that has the slot `anchor`.
pub(crate) fn checkpoint_key(group: &str, anchor: u16) -> String {
    format!("{}{{{}}}:{group}", Kind::Checkpoint.prefix(), tag(anchor))
}

/// In a Cluster, the hash that says for each log in which slots its checkpoints are.
pub(crate) fn anchors_key(group: &str) -> String {
    format!("{}anchors:{group}", Kind::Checkpoint.prefix())
}
