//! What a connector has noticed in each of its topics.

use foldhash::HashMap;

use crate::{Database, DecodeError, Record};

/// What earlier records of a topic have shown. A tombstone needs this, because it has no value that
/// could show it.
#[derive(Default)]
pub(crate) struct TopicFacts {
    pub database: Database,
    /// A record's key was not the id that its value gave.
    pub has_other_keys: bool,
    /// A record's key was a binary integer.
    pub has_integer_keys: bool,
    pub deletes: Deletes,
}

/// Follows where a topic's deletes are.
#[derive(Default)]
pub(crate) struct Deletes {
    has_several_partitions: bool,
    /// The offset after the last record that was not a delete.
    offset_after_row: u64,
}

impl Deletes {
    /// Notes a record, and returns whether no delete can be directly before it. That is unknown if
    /// the previous record was not seen, or could be in another partition.
    pub(crate) fn note(&mut self, record: &Record<'_>, is_delete: bool) -> bool {
        self.has_several_partitions |= record.log.partition() > 0;
        let follows_no_delete = record.offset == 0 || record.offset == self.offset_after_row;
        if !is_delete {
            self.offset_after_row = record.offset.saturating_add(1);
        }
        follows_no_delete && !self.has_several_partitions
    }
}

impl TopicFacts {
    /// Refuses a key that reads both as text and as a binary integer, if others were integers.
    pub(crate) fn check_is_text(&self) -> Result<(), DecodeError> {
        if self.has_integer_keys {
            return Err(DecodeError::bad(
                "the key could be text or a binary integer, and other keys of this topic are \
                 integers; set integer_keys = true, or false if the keys are text",
            ));
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct FactsByTopic {
    /// The last record's topic is kept outside the map. The next record usually has the same topic,
    /// and then needs no lookup.
    last_name: String,
    last: TopicFacts,
    others: HashMap<String, TopicFacts>,
}

impl FactsByTopic {
    pub(crate) fn facts(&mut self, topic: &str) -> &mut TopicFacts {
        if self.last_name != topic {
            let known = self.others.remove_entry(topic);
            let (name, facts) = known.unwrap_or_else(|| (topic.into(), TopicFacts::default()));
            let former_name = std::mem::replace(&mut self.last_name, name);
            let former_facts = std::mem::replace(&mut self.last, facts);
            self.others.insert(former_name, former_facts);
        }
        &mut self.last
    }
}
