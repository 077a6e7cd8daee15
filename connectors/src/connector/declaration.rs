//! What a connector declares about itself, so that the framework needs to know none by name.

/// What the framework may assume about a connector's changes.
///
/// The default assumes nothing, and is safe for every connector. Start from it, and set the fields
/// that are true of yours.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Capabilities {
    /// The kind of version that every change has. With `None`, the framework learns the kind from
    /// the first records.
    pub version_kind: Option<VersionKind>,
    /// The changes of an id are in the topic in the order of their versions. Otherwise a row with a
    /// `ttl` keeps its version after it expires, so that an older change cannot bring it back.
    pub is_ordered: bool,
    /// A connector that [folds](crate::Connector::folds) may feed a cache, in which a state can
    /// expire before the next event for it arrives.
    pub can_fold_in_cache: bool,
    /// A topic named `prefix.schema.table` holds that one table. The framework then refuses the
    /// topics of two tables for one entity.
    pub topics_name_tables: bool,
}

/// What orders the changes of an id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum VersionKind {
    /// The version is the record's place in the Kafka log, from [`crate::Record::place`].
    Log,
    /// The version is a number or a time that the record carries.
    Number,
}

/// How a connector's own settings affect the stored rows.
///
/// The framework stores digests of the settings, to notice when a change of the configuration
/// changes the rows. A connector that declares other roles than before gets other digests, as if
/// its settings had changed. A name that the connector does not have counts as a setting left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SettingRoles {
    /// The settings that decide what a version is. Their order is part of the digest. The default
    /// is `version` and `preset`.
    pub define_version: &'static [&'static str],
    /// The settings that never change a stored row. The default is `max_future`.
    pub leave_rows_unchanged: &'static [&'static str],
    /// The tables whose keys are names of columns, not of settings. The default is `types`.
    pub keyed_by_column: &'static [&'static str],
}

impl Default for SettingRoles {
    fn default() -> Self {
        Self {
            define_version: &["version", "preset"],
            leave_rows_unchanged: &["max_future"],
            keyed_by_column: &["types"],
        }
    }
}

/// The parts of the framework's messages that depend on who produces the records.
///
/// Each is a clause that begins in lower case and has no full stop at its end.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Advice {
    /// Tells the operator how to get every row into the topic again.
    pub resend_rows: &'static str,
    /// Explains why a topic may not exist yet.
    pub missing_topic: &'static str,
    /// Tells the operator how to recover after a change with [`crate::Change::needs_free_id`] was
    /// refused and skipped.
    pub after_shared_id: &'static str,
    /// Tells the operator how to make the id from the given key fields, in the given order.
    pub name_key_order: fn(&[&str]) -> String,
    /// Tells the operator how to have the changes of a partitioned table sent to that table's own
    /// topic. Set it only if they can go to a topic for each of its partitions instead. The framework
    /// then looks for that among the topics named `prefix.schema.table`.
    pub partitioned_table: Option<&'static str>,
}

impl Default for Advice {
    /// A custom connector often wraps a built-in one, so the default covers those.
    fn default() -> Self {
        Self {
            resend_rows: "have every row sent again (for Debezium, send its execute-snapshot signal)",
            missing_topic: "Debezium creates a topic with its first record",
            after_shared_id: "take a new snapshot of the table; with key_columns, also run ifnewer \
                              prune after it",
            name_key_order,
            partitioned_table: None,
        }
    }
}

fn name_key_order(columns: &[&str]) -> String {
    let fields: Vec<_> = columns.iter().map(|column| format!("key.{column}")).collect();
    format!(
        "name the order with key_columns = {columns:?} for Debezium, or with id = {fields:?} for \
         events. If id names an object in the value, list its members instead, and raise key_version"
    )
}
