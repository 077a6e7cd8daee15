//! Finds what belongs to a record's partition, without an allocation for each record.

use std::collections::BTreeMap;

use super::api::{Message, TopicPartition};

/// Keeps its values in the order in which they were added.
pub(crate) struct PartitionMap<T> {
    keys: Vec<TopicPartition>,
    values: Vec<T>,
    index: BTreeMap<TopicPartition, usize>,
    /// Records come in runs, so the partition of the last record is tried first.
    last: usize,
}

impl<T> PartitionMap<T> {
    pub(crate) fn new() -> Self {
        Self { keys: Vec::new(), values: Vec::new(), index: BTreeMap::new(), last: 0 }
    }

    pub(crate) fn add(&mut self, key: TopicPartition, value: T) {
        self.index.insert(key.clone(), self.keys.len());
        self.keys.push(key);
        self.values.push(value);
    }

    pub(crate) fn remove(&mut self, removed: &[TopicPartition]) {
        let old = std::mem::replace(self, Self::new());
        for (key, value) in old.keys.into_iter().zip(old.values) {
            if !removed.contains(&key) {
                self.add(key, value);
            }
        }
    }

    pub(crate) fn values(&self) -> &[T] {
        &self.values
    }

    pub(crate) fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    pub(crate) fn get(&mut self, key: &TopicPartition) -> Option<&mut T> {
        self.values.get_mut(*self.index.get(key)?)
    }

    pub(crate) fn of(&mut self, message: &dyn Message) -> Option<&mut T> {
        let topic = message.topic();
        let number = message.partition();
        if !self.keys.get(self.last).is_some_and(|key| key.1 == number && key.0 == topic) {
            self.last = *self.index.get(&(topic.to_owned(), number))?;
        }
        self.values.get_mut(self.last)
    }
}
