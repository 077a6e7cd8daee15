//! A record that owns its bytes.

use std::fmt;

use anyhow::Result;
use ifnewer_connectors::Record;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_bytes::ByteBuf;

use super::Incoming;
use crate::view::partition::Partition;

type Headers = Vec<(ByteBuf, Option<ByteBuf>)>;

/// A record that can be read from a line of `kcat -J`, which leaves bytes that are not UTF-8 as
/// they are.
#[derive(Clone, Deserialize)]
pub(crate) struct OwnedRecord {
    pub topic: String,
    pub partition: u32,
    pub offset: u64,
    pub ts: Option<i64>,
    #[serde(default, deserialize_with = "headers")]
    pub headers: Headers,
    pub key: Option<ByteBuf>,
    /// Required, so that a line of some other kind cannot pass for a delete.
    #[serde(deserialize_with = "Option::deserialize")]
    pub payload: Option<ByteBuf>,
}

impl OwnedRecord {
    pub(crate) fn copy_of(record: &Record<'_>) -> Self {
        Self {
            topic: record.topic.to_owned(),
            partition: record.log.partition(),
            offset: record.offset,
            ts: Some(record.timestamp_ms),
            headers: record
                .headers()
                .map(|(name, value)| (ByteBuf::from(name), value.map(ByteBuf::from)))
                .collect(),
            key: record.key.map(ByteBuf::from),
            payload: record.value.map(ByteBuf::from),
        }
    }

    pub(crate) fn size(&self) -> usize {
        let header_values = self.headers.iter().map(|(_, value)| value);
        let parts = [&self.key, &self.payload].into_iter().chain(header_values);
        parts.flatten().map(|bytes| bytes.len()).sum()
    }
}

impl Incoming for OwnedRecord {
    fn record<'a>(&'a self, partition: &'a Partition) -> Record<'a> {
        let [key, value] =
            [&self.key, &self.payload].map(|bytes| bytes.as_ref().map(|bytes| &bytes[..]));
        Record {
            topic: &self.topic,
            log: partition.log,
            offset: self.offset,
            timestamp_ms: self.ts.unwrap_or(-1),
            key,
            value,
            headers: &self.headers,
        }
    }
}

/// kcat writes names and values in turn, or as an object, depending on its release.
fn headers<'de, D: Deserializer<'de>>(input: D) -> Result<Headers, D::Error> {
    struct Pairs;

    impl<'de> Visitor<'de> for Pairs {
        type Value = Headers;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("headers")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut pairs = Vec::new();
            while let Some(name) = items.next_element()? {
                pairs.push((name, items.next_element()?.flatten()));
            }
            Ok(pairs)
        }

        fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| members.next_entry().transpose()).collect()
        }
    }
    input.deserialize_any(Pairs)
}
