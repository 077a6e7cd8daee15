//! The real pipeline in memory, for the tests of a connector.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use ifnewer_store::Store;
use serde_bytes::ByteBuf;
use serde_json::Value;

use crate::job::Job;
use crate::lifetime::now_ms;
use crate::pipeline::{Owned, Partition, Pass, Topic};
use crate::stored::Pages;
use crate::{App, Config, Connectors, Summary};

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
    records: Vec<Owned>,
}

impl Trial {
    /// `settings` are those of a projection, in TOML, less `topics` and `namespace`.
    pub fn new(connectors: &Connectors, settings: &str) -> Result<Self> {
        let config = format!(
            "redis.url = 'redis://unused'\n[projections.trial]\ntopics = 'trial'\nnamespace = 'trial'\n{settings}"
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

    /// The same with headers.
    pub fn append_with_headers(
        &mut self,
        key: impl AsRef<[u8]>,
        value: Option<impl AsRef<[u8]>>,
        headers: &[(&str, &str)],
    ) -> u64 {
        let offset = self.records.len() as u64;
        self.records.push(Owned {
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
    pub fn deliver(&self, offsets: impl IntoIterator<Item = u64>) -> Result<Summary> {
        let job = self.job();
        let partition = Partition::new(
            Topic::new(&job.projection, "trial", "trial".into(), None)?,
            0,
            0,
            Pass::Whole,
        );
        job.with_feed(|feed| {
            for offset in offsets {
                let Some(record) = self.records.get(usize::try_from(offset)?) else {
                    bail!("there is no offset {offset}")
                };
                feed.push(partition.clone(), record.clone(), record.size());
                feed.finish(&job.shutdown)?;
            }
            Ok(())
        })?;
        match partition.why_stopped() {
            Some(why) => bail!("{why}"),
            None => Ok(job.tally.summary()),
        }
    }

    /// Delivers the whole log once, in order.
    pub fn deliver_all(&self) -> Result<Summary> {
        self.deliver(0..self.records.len() as u64)
    }

    /// Delivers every record twice, in an order that follows from `seed`. Events that carry their
    /// whole state must end the same for every seed.
    pub fn deliver_shuffled(&self, seed: u64) -> Result<Summary> {
        let mut turns: Vec<u64> = (0..2 * self.records.len() as u64).collect();
        turns.sort_by_key(|turn| xxhash_rust::xxh3::xxh3_64_with_seed(&turn.to_le_bytes(), seed));
        self.deliver(turns.into_iter().map(|turn| turn / 2))
    }

    /// The live rows, by what follows their keys' prefix: the id, unless `key` is set.
    pub fn rows(&self) -> Result<BTreeMap<String, Value>> {
        let job = self.job();
        let keyspace = job.projection.own_keyspace()?;
        job.runtime.block_on(async {
            let (mut pages, mut rows) = (Pages::of(&job, &keyspace), BTreeMap::new());
            while let Some(page) = pages.next().await? {
                let keys: Vec<_> = page.iter().map(String::as_str).collect();
                for (key, row) in keys.iter().zip(job.store.get_versioned(&keys).await?) {
                    if let Some(row) = row? {
                        rows.insert(
                            key[keyspace.prefix().len()..].to_owned(),
                            serde_json::from_str(&row.value)?,
                        );
                    }
                }
            }
            Ok(rows)
        })
    }

    fn job(&self) -> Job {
        self.app.job(&self.app.projections[0])
    }
}
