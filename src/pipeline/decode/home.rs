//! Whether a record lies in its key's home: the partition to which Kafka's default partitioner sends
//! that key.
//!
//! Redis knows ids, and the partitioner knows bytes. So a home counts only under a partitioning,
//! which also names the way in which an id becomes those bytes.

use ifnewer_connectors::Record;
use ifnewer_store::consumer::Partitioning;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::view::topic::Topic;

/// How one topic's keys are spread, as far as this process knows.
#[derive(Default)]
pub(crate) struct Homes {
    /// It is 0 unless Kafka has been asked.
    partitions: u32,
    /// A digest of the topic and its number of partitions.
    seed: u64,
    /// The connector takes the id from the record's key alone.
    key_is_id: bool,
}

impl Homes {
    pub(crate) fn of(topic: &Topic, key_is_id: bool) -> Self {
        let partitions = topic.partition_count().cast_unsigned();
        Self {
            partitions,
            seed: xxh3_64_with_seed(topic.id.as_bytes(), partitions.into()),
            key_is_id,
        }
    }

    /// Returns the partitioning under which the record of `id` is at home, if it is.
    pub(crate) fn partitioning(&self, record: &Record<'_>, id: &str) -> Option<Partitioning> {
        let partition = record.log.partition();
        if self.partitions <= 1 {
            return Partitioning::new(self.seed).filter(|_| partition < self.partitions);
        }
        let key = record.key?;
        if home_partition(key, self.partitions) != partition {
            return None;
        }
        Partitioning::new(self.encoding(key, id)?)
    }

    /// A digest of all that `key` has besides `id`. Two keys with the same digest and id are equal.
    fn encoding(&self, key: &[u8], id: &str) -> Option<u64> {
        // A schema spells each id in one way. Its id has four bytes, or eight that begin with zeros.
        match key {
            [0, 0, 0, 0, 0, ..] if self.key_is_id && key.len() > 9 => {
                Some(xxh3_64_with_seed(&key[..9], self.seed))
            }
            [0, _, _, _, _, _, ..] if self.key_is_id && key[1..5] != [0; 4] => {
                Some(xxh3_64_with_seed(&key[..5], self.seed))
            }
            _ => self.text_around(key, id),
        }
    }

    fn text_around(&self, mut key: &[u8], id: &str) -> Option<u64> {
        let mut digest = self.seed;
        for part in id.rsplit(':') {
            // An id is short and near its key's end, so a prepared search would cost more.
            let start = (0..=key.len()).rfind(|&at| key[at..].starts_with(part.as_bytes()))?;
            digest = xxh3_64_with_seed(&key[start + part.len()..], digest);
            key = &key[..start];
        }
        Some(xxh3_64_with_seed(key, digest))
    }
}

/// The choice of the Java producer, which Debezium uses.
pub(crate) fn home_partition(key: &[u8], partitions: u32) -> u32 {
    (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % partitions
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoding(key: &[u8], id: &str) -> Option<u64> {
        Homes { partitions: 3, seed: 1, key_is_id: true }.encoding(key, id)
    }

    #[test]
    fn the_home_is_that_of_the_java_producer() {
        // Kafka's own tests give these hashes.
        for (key, hash) in
            [("21", -973_932_308_i32), ("foobar", -790_332_482), ("abc", 479_470_107)]
        {
            assert_eq!(
                home_partition(key.as_bytes(), 1000),
                (hash & i32::MAX).cast_unsigned() % 1000
            );
        }
    }

    #[test]
    fn keys_have_one_encoding_only_if_the_id_fixes_their_bytes() {
        let alike: [&[(&[u8], &str)]; 7] = [
            &[(br#"{"id":1}"#, "1"), (br#"{"id":4711}"#, "4711")],
            &[(br#"{"id":"1"}"#, "1"), (br#"{"id":"id"}"#, "id")],
            &[(br#"{"id": 1}"#, "1")],
            &[(br#"{"a":1,"b":1}"#, "1:1"), (br#"{"a":25,"b":2}"#, "25:2")],
            &[(b"\0\0\0\0\x07\x02", "1"), (b"\0\0\0\0\x07\xce\x49", "4711")],
            &[(b"\0\0\0\0\0\0\0\0\x07\x02", "1"), (b"\0\0\0\0\0\0\0\0\x07\x04", "2")],
            &[(b"\0\0\0\0\0\0\0\0\x08\x02", "1")],
        ];
        let mut seen = Vec::new();
        for keys in alike {
            let first = encoding(keys[0].0, keys[0].1).unwrap();
            assert!(keys.iter().all(|(key, id)| encoding(key, id) == Some(first)), "{keys:?}");
            assert!(!seen.contains(&first), "{keys:?}");
            seen.push(first);
        }
        assert_eq!(encoding(br#"{"day":19782}"#, "2024-02-29"), None);
    }
}
