//! The names of the dead-letter topics of a configuration.

use std::collections::BTreeMap;

/// The dead-letter topic of each projection. Every projection has one, whatever its `on_error` says
/// today, because the topic keeps the letters from the time when it said `"dead-letter"`.
#[derive(Debug, Clone, Default)]
pub(crate) struct DeadLetterTopics {
    /// `kafka.group`, unless the configuration has no `[kafka]` table.
    pub(crate) group: Option<String>,
    /// Each projection's `dead_letter_topic`, if it is set.
    pub(crate) by_projection: BTreeMap<String, Option<String>>,
}

impl DeadLetterTopics {
    /// How every default name ends, also in other configurations.
    pub(crate) const DEFAULT_ENDING: &str = ".dead-letters";

    /// The topic to which `projection` writes its dead letters.
    pub(crate) fn of(&self, projection: &str) -> Option<String> {
        match self.by_projection.get(projection)? {
            Some(topic) => Some(topic.clone()),
            None => Some(format!("{}{}", self.group.as_ref()?, default_suffix(projection))),
        }
    }

    /// Whether `topic` is a dead-letter topic. A default name counts with any group, because
    /// `kafka.group` may have been changed.
    pub(crate) fn contains(&self, topic: &str) -> bool {
        self.by_projection.iter().any(|(projection, configured)| {
            configured.as_deref() == Some(topic) || topic.ends_with(&default_suffix(projection))
        })
    }
}

fn default_suffix(projection: &str) -> String {
    format!(".{projection}{}", DeadLetterTopics::DEFAULT_ENDING)
}
