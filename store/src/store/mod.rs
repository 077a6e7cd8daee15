//! [`Store`], the untyped API. This file reads rows, and `change` is the only code that changes them.

mod bookkeeping;
mod change;
mod direct;
mod hold_table;
mod messages;
mod scan;
mod status;

use std::sync::Arc;
use std::time::Duration;

pub use self::direct::{DirectResult, DirectWriter, PendingWatermarks};
pub use self::scan::{Scan, ScanPosition};
use crate::backend::Backend;
use crate::backend::memory::Memory;
use crate::backend::redis::{Redis, bounded, bulk, cache_read, eviction, permissions, read};
use crate::error::Each;
use crate::metadata::scheme::KnownSchemes;
use crate::metadata::{Kind, anchors_key, sibling};
use crate::protocol::invalidation::Publisher;
use crate::protocol::layout::{Layout, Sibling};
use crate::protocol::operation::Reading;
use crate::protocol::watermark::KeyspaceFinder;
use crate::{
    Checkpoint, Claim, Conflict, Entry, EntryHead, Error, Eviction, Footprint, Keyspace, Log,
    MissingPermission, RedisOptions, Versioned,
};

/// Versioned entries in Redis or in memory. Clones share connections and content.
///
/// Every call takes a batch and answers key by key, in order. Each write is atomic; a batch as a
/// whole is not. Nothing is retried after a call has returned.
///
/// ```
/// use ifnewer_store::{Keyspace, Outcome, Store, Version};
/// use serde_json::value::to_raw_value;
///
/// # tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async {
/// let store = Store::memory(); // or Store::redis("redis://localhost:6379")?
/// let key = Keyspace::new("shop", "order", 1)?.key("42");
/// let (paid, open) = (to_raw_value("paid")?, to_raw_value("open")?);
///
/// let outcomes = store
///     .put_if_newer(&[(&key, &paid, Version::from(2)), (&key, &open, Version::from(1))])
///     .await?;
/// assert_eq!(outcomes, [Ok(Outcome::Written), Ok(Outcome::Stale(Version::from(2)))]);
/// # Ok::<(), Box<dyn std::error::Error>>(()) }).unwrap();
/// ```
#[derive(Clone)]
pub struct Store {
    pub(crate) backend: Arc<Backend>,
    pub(crate) layout: Layout,
    pub(crate) publisher: Option<Arc<Publisher>>,
    pub(crate) known_schemes: Arc<KnownSchemes>,
    pub(crate) keyspace_finder: Option<KeyspaceFinder>,
}

impl Store {
    /// A store on the Redis at `url`, which may be one node or any node of a Cluster.
    ///
    /// It connects on first use, and again after a failure.
    pub fn redis(url: &str) -> Result<Self, Error> {
        Self::redis_with(&RedisOptions::new(url))
    }

    /// Creates a store with options such as Sentinel, certificates, or waiting for replicas.
    pub fn redis_with(options: &RedisOptions) -> Result<Self, Error> {
        Ok(Self::on(Backend::Redis(Box::new(Redis::new(options)?))))
    }

    /// An empty store in this process.
    pub fn memory() -> Self {
        Self::on(Backend::Memory(Memory::new(None)))
    }

    /// Creates a store in memory for tests of races. Each request, reply and message takes as long
    /// as `delay` says, by Tokio's clock.
    #[doc(hidden)]
    pub fn memory_with_delay(delay: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self::on(Backend::Memory(Memory::new(Some(Box::new(delay)))))
    }

    pub(crate) fn on(backend: Backend) -> Self {
        Self {
            backend: Arc::new(backend),
            layout: Layout::Entry,
            publisher: None,
            known_schemes: Arc::default(),
            keyspace_finder: None,
        }
    }

    /// Returns a handle that reads and writes the same backend in another layout.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..self.clone() }
    }

    /// Checks that the backend answers and takes the credentials.
    pub async fn ping(&self) -> Result<(), Error> {
        match &*self.backend {
            Backend::Redis(redis) => redis.ping().await,
            Backend::Memory(memory) => memory.read(|_| ()).await,
        }
    }

    /// What the primaries may evict. It is [`Error::Evicts`] if that is any key, or is not known.
    #[doc(hidden)]
    pub async fn eviction(&self) -> Result<Eviction, Error> {
        match &*self.backend {
            Backend::Redis(redis) => eviction::eviction(redis).await,
            Backend::Memory(memory) => memory.eviction().await,
        }
    }

    /// Each key's value as JSON, with its version. A deleted key has none.
    pub async fn get_versioned(&self, keys: &[&str]) -> Each<Option<Versioned<String>>> {
        let live = |entry: Entry| Some(Versioned { value: entry.value?, version: entry.version });
        let entries = self.entries(keys).await?;
        Ok(entries.into_iter().map(|entry| Ok(entry?.and_then(live))).collect())
    }

    /// What each key holds, tombstones included.
    pub async fn entries(&self, keys: &[&str]) -> Each<Option<Entry>> {
        match &*self.backend {
            Backend::Redis(redis) => read::read(redis, self.layout, keys).await,
            Backend::Memory(memory) => memory.read(|all| all.entries(keys)).await,
        }
    }

    /// Works as [`Self::entries`] does, but only for as many of the first `keys` as hold about
    /// `max_bytes`. It always answers for the first key, however large its value is.
    ///
    /// Redis sends at most a few times `max_bytes`, and that first value. Call it again with the
    /// keys that are left.
    pub async fn entries_within(&self, keys: &[&str], max_bytes: usize) -> Each<Option<Entry>> {
        match &*self.backend {
            Backend::Redis(redis) => {
                bounded::read_within(redis, self.layout, keys, max_bytes).await
            }
            Backend::Memory(memory) => memory.read(|all| all.entries_within(keys, max_bytes)).await,
        }
    }

    /// Returns the entries without their values, which never leave Redis.
    pub async fn versions(&self, keys: &[&str]) -> Each<Option<EntryHead>> {
        match &*self.backend {
            Backend::Redis(redis) => read::read_heads(redis, self.layout, keys).await,
            Backend::Memory(memory) => memory.read(|all| all.heads(keys)).await,
        }
    }

    /// Whether the layout keeps the version of `key` apart, and that version is of a live row. If the
    /// key itself is gone all the same, it has expired, or something else has removed it.
    #[doc(hidden)]
    pub async fn has_live_sibling(&self, key: &str) -> Result<bool, Error> {
        if self.layout.format().sibling() != Sibling::Version {
            return Ok(false);
        }
        let head = self.with_layout(Layout::Entry).versions(&[&sibling(key)]).await?.swap_remove(0);
        Ok(matches!(head, Ok(Some(EntryHead { has_value: true, .. }))))
    }

    /// What each key holds if something else wrote it, as a value for [`crate::Condition::Takeover`].
    /// Content that the layout cannot hold is left out.
    #[doc(hidden)]
    pub async fn foreign_values(&self, keys: &[&str]) -> Result<Vec<Option<String>>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => read::read_foreign(redis, self.layout, keys).await,
            Backend::Memory(memory) => memory.read(|_| vec![None; keys.len()]).await,
        }
    }

    /// How long `key` has left, if it exists and expires.
    pub async fn time_to_live(&self, key: &str) -> Result<Option<Duration>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => read::time_to_live(redis, self.layout, key).await,
            Backend::Memory(memory) => memory.read(|all| all.time_to_live(key)).await,
        }
    }

    /// Walks the keys that begin with `prefix`, which is plain text, not a pattern. In
    /// [`Layout::Hash`] they include the rows that have no fields, and so no key in Redis.
    pub fn scan<'a>(&'a self, prefix: &'a str) -> Scan<'a> {
        Scan::new(self, prefix, false)
    }

    /// Walks the keys that hold `text` anywhere, and so their siblings too.
    pub fn scan_containing<'a>(&'a self, text: &'a str) -> Scan<'a> {
        Scan::new(self, text, true)
    }

    /// Reads keys of [`crate::Layout::Entry`]. A failure of one key does not affect the others.
    /// If `with_ttl` is false, no reading has a time to live.
    pub(crate) async fn readings(
        &self,
        keys: &[&str],
        with_ttl: bool,
    ) -> Vec<Result<Result<Reading, Conflict>, Error>> {
        match &*self.backend {
            Backend::Redis(redis) => cache_read::readings(redis, keys, with_ttl).await,
            Backend::Memory(memory) => memory.readings(keys).await,
        }
    }

    /// How many keys all primaries hold, of any kind.
    #[doc(hidden)]
    pub async fn key_count(&self) -> Result<u64, Error> {
        match &*self.backend {
            Backend::Redis(redis) => bulk::key_count(redis).await,
            Backend::Memory(memory) => memory.read(|all| all.count()).await,
        }
    }

    /// The footprint of each key that exists. No value leaves Redis.
    #[doc(hidden)]
    pub async fn footprints(&self, keys: &[&str]) -> Result<Vec<Option<Footprint>>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => bulk::footprints(redis, keys).await,
            Backend::Memory(memory) => {
                let footprint = |value: Option<String>| Footprint {
                    has_value: value.is_some(),
                    is_whole_row: false,
                    bytes: value.map_or(0, |value| value.len() as u64),
                };
                Ok(memory
                    .read(|all| all.entries(keys))
                    .await?
                    .into_iter()
                    .map(|it| Some(footprint(it.ok()??.value)))
                    .collect())
            }
        }
    }

    /// What the user's ACL lacks for a consumer that writes `keyspace` in this store's layout.
    #[doc(hidden)]
    pub async fn missing_permissions(
        &self,
        keyspace: &Keyspace,
    ) -> Result<Vec<MissingPermission>, Error> {
        let Backend::Redis(redis) = &*self.backend else { return Ok(Vec::new()) };
        let row = keyspace.sample_key();
        let mut bookkeeping =
            vec![Kind::Log.key(keyspace), Kind::Scheme.key(keyspace), anchors_key("group")];
        if self.layout.has_sibling() {
            bookkeeping.push(sibling(&row));
        }
        let mut keys = vec![(row, keyspace.key_pattern())];
        keys.extend(bookkeeping.into_iter().map(|key| (key, format!("{}*", Kind::PREFIX))));
        let channel = self.publisher.as_ref().map(|publisher| publisher.channel.as_str());
        permissions::missing_permissions(redis, self.layout, &keys, channel).await
    }

    /// The checkpoints that `group` has for `logs`: the lowest among the primaries, or none if one
    /// of those lacks it. This writes nothing, and takes nothing from another claim.
    #[doc(hidden)]
    pub async fn checkpoints(
        &self,
        group: &str,
        logs: &[Log],
    ) -> Result<(Vec<Option<Checkpoint>>, Claim), Error> {
        Claim::read(&self.backend, group, logs).await
    }
}
