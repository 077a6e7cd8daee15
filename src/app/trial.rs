//! The real pipeline in memory, for the tests of a connector.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use ifnewer_store::Store;
use serde_bytes::ByteBuf;
use serde_json::Value;

use super::App;
use super::classify;
use crate::config::Config;
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::pipeline::summary::Summary;
use crate::projection::connectors::Connectors;
use crate::runtime::clock::now_ms;
use crate::runtime::error::Error;
use crate::view::partition::{Partition, Pass};
use crate::view::rows::RowScan;
use crate::view::topic::Topic;

/// One partition and a store, with no server. Records can be delivered again and in any order.
///
/// ```
/// use ifnewer::{Connectors, Trial};
///
/// let mut trial = Trial::new(&Connectors::default(), "connector = 'events'\nversion = 'seq'")?;
/// trial.append("lamp", Some(r#"{"seq":2,"on":true}"#));
/// trial.append("lamp", Some(r#"{"seq":1,"on":false}"#));
/// trial.deliver_shuffled(7)?;
/// assert_eq!(trial.rows()?["lamp"]["on"], true);
/// # anyhow::Ok(())
/// ```
pub struct Trial {
    app: App,
    records: Vec<OwnedRecord>,
}

impl Trial {
    /// `settings` are those of a projection, in TOML, less `topics` and `namespace`.
    pub fn new(connectors: &Connectors, settings: &str) -> Result<Self, Error> {
        let config = format!(
            "redis.url = 'redis://unused'\n[projections.trial]\ntopics = 'trial'\nnamespace = \
             'trial'\n{settings}"
        );
        Ok(Self {
            app: App::new(&Config::from_toml(&config)?, connectors)?.with_store(Store::memory()),
            records: Vec::new(),
        })
    }

    /// Adds a record to the log, and returns its offset. Nothing is delivered yet.
    pub fn append(&mut self, key: impl AsRef<[u8]>, value: Option<impl AsRef<[u8]>>) -> u64 {
        self.append_with_headers(key, value, &[])
    }

    /// Like [`Self::append`], for a record with headers.
    pub fn append_with_headers(
        &mut self,
        key: impl AsRef<[u8]>,
        value: Option<impl AsRef<[u8]>>,
        headers: &[(&str, &str)],
    ) -> u64 {
        let offset = self.records.len() as u64;
        self.records.push(OwnedRecord {
            topic: "trial".into(),
            partition: 0,
            offset,
            ts: Some(now_ms()),
            headers: headers
                .iter()
                .map(|&(name, value)| (ByteBuf::from(name), Some(ByteBuf::from(value))))
                .collect(),
            key: Some(ByteBuf::from(key.as_ref())),
            payload: value.map(|value| ByteBuf::from(value.as_ref())),
        });
        offset
    }

    /// Delivers the records at these offsets, in this order, each in a batch of its own. A record
    /// that stops the partition is an error.
    pub fn deliver(&self, offsets: impl IntoIterator<Item = u64>) -> Result<Summary, Error> {
        self.app.wait_for(self.write(offsets)).map_err(classify)
    }

    async fn write(&self, offsets: impl IntoIterator<Item = u64>) -> Result<Summary> {
        let pipeline = self.app.pipeline(&self.app.projections[0]);
        let topic = Topic::new(pipeline.view(), "trial", "trial".into(), None)?;
        let partition = Partition::new(topic, 0, 0, Pass::Whole);
        partition.set_ordered_until(u64::MAX);
        let mut feed = pipeline.feed()?;
        for offset in offsets {
            let Some(record) = self.records.get(usize::try_from(offset)?) else {
                bail!("there is no offset {offset}")
            };
            feed.push(partition.clone(), record.clone(), record.size());
            feed.settle().await?;
        }
        feed.finish().await?;
        match partition.why_stopped() {
            Some(why) => bail!("{why}"),
            None => Ok(pipeline.tally.summary()),
        }
    }

    /// Delivers the whole log once, in order.
    pub fn deliver_all(&self) -> Result<Summary, Error> {
        self.deliver(0..self.records.len() as u64)
    }

    /// Delivers every record twice, in an order that follows from `seed`. Events that carry their
    /// whole state must end the same for every seed.
    pub fn deliver_shuffled(&self, seed: u64) -> Result<Summary, Error> {
        let mut turns: Vec<u64> = (0..2 * self.records.len() as u64).collect();
        turns.sort_by_key(|turn| xxhash_rust::xxh3::xxh3_64_with_seed(&turn.to_le_bytes(), seed));
        self.deliver(turns.into_iter().map(|turn| turn / 2))
    }

    /// The live rows, by what follows their keys' prefix: the id, unless `key` is set.
    pub fn rows(&self) -> Result<BTreeMap<String, Value>, Error> {
        self.app.wait_for(self.read_rows()).map_err(classify)
    }

    async fn read_rows(&self) -> Result<BTreeMap<String, Value>> {
        let view = &self.app.projections[0].view;
        let keyspace = view.own_keyspace()?;
        let mut pages = RowScan::of(view, &keyspace);
        let mut rows = BTreeMap::new();
        while let Some(page) = pages.next_entries().await? {
            for (key, entry) in page {
                if let Some(value) = entry?.and_then(|entry| entry.value) {
                    let id = key[keyspace.prefix().len()..].to_owned();
                    rows.insert(id, serde_json::from_str(&value)?);
                }
            }
        }
        Ok(rows)
    }
}
