use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use crate::memory::Memory;
use crate::notice::Voice;
use crate::redis::{Cursor, Redis};
use crate::{
    Conflict, Entry, Error, Eviction, Layout, Outcome, RedisOptions, Version, Versioned, Write,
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
    pub(crate) voice: Option<Arc<Voice>>,
}

pub(crate) enum Backend {
    Redis(Box<Redis>),
    Memory(Memory),
}

/// One answer for each key of a batch.
pub(crate) type Each<T> = Result<Vec<Result<T, Conflict>>, Error>;

impl Store {
    /// A store on the Redis at `url`, which may be one node or any node of a Cluster.
    ///
    /// It connects on first use, and again after a failure.
    pub fn redis(url: &str) -> Result<Self, Error> {
        Self::redis_with(&RedisOptions::new(url))
    }

    /// The same with Sentinel, certificates, a password from a file, or waiting for replicas.
    pub fn redis_with(options: &RedisOptions) -> Result<Self, Error> {
        Ok(Self::on(Backend::Redis(Box::new(Redis::new(options)?))))
    }

    /// An empty store in this process.
    pub fn memory() -> Self {
        Self::on(Backend::Memory(Memory::new(None)))
    }

    /// The same for tests of races. Each request, reply and message takes as long as `delay` says,
    /// by Tokio's clock.
    #[doc(hidden)]
    pub fn memory_with_delay(delay: impl Fn() -> Duration + Send + Sync + 'static) -> Self {
        Self::on(Backend::Memory(Memory::new(Some(Box::new(delay)))))
    }

    fn on(backend: Backend) -> Self {
        Self { backend: Arc::new(backend), layout: Layout::Entry, voice: None }
    }

    /// The same backend, read and written in another layout.
    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..self.clone() }
    }

    /// Checks that the backend answers and takes the credentials.
    pub async fn ping(&self) -> Result<(), Error> {
        match &*self.backend {
            Backend::Redis(redis) => redis.ping().await,
            Backend::Memory(_) => Ok(()),
        }
    }

    /// What the primaries may evict. It is [`Error::Evicts`] if that is any key, or is not known.
    pub async fn eviction(&self) -> Result<Eviction, Error> {
        match &*self.backend {
            Backend::Redis(redis) => redis.eviction().await,
            Backend::Memory(_) => Ok(Eviction::Nothing),
        }
    }

    /// Stores each `(key, value, version)` that is newer than what its key holds.
    pub async fn put_if_newer(&self, puts: &[(&str, &RawValue, Version)]) -> Each<Outcome> {
        let writes =
            puts.iter().map(|&(key, value, version)| Write::put(key, value.get(), version));
        self.write(&writes.collect::<Vec<_>>()).await
    }

    /// Replaces each key that holds nothing as new with a tombstone, which refuses equal and older
    /// versions for `tombstone_ttl`.
    pub async fn delete_if_newer(
        &self,
        deletes: &[(&str, Version)],
        tombstone_ttl: Duration,
    ) -> Each<Outcome> {
        let writes =
            deletes.iter().map(|&(key, version)| Write::delete(key, version, tombstone_ttl));
        self.write(&writes.collect::<Vec<_>>()).await
    }

    /// Applies values and tombstones together. Writes to one key apply in the order given.
    pub async fn write(&self, writes: &[Write<'_>]) -> Each<Outcome> {
        self.write_and_announce(writes, &[]).await
    }

    /// The same, and the batch's message also names the keys `others`.
    pub async fn write_and_announce(&self, writes: &[Write<'_>], others: &[&str]) -> Each<Outcome> {
        let outcomes = match (&*self.backend, &self.voice, writes) {
            (Backend::Redis(redis), Some(voice), [write])
                if self.layout == Layout::Entry && others.is_empty() =>
            {
                let message = voice.message([write.key]);
                return redis.write(self.layout, writes, Some((&voice.channel, &message))).await;
            }
            (Backend::Redis(redis), ..) => redis.write(self.layout, writes, None).await,
            (Backend::Memory(memory), ..) => {
                Ok(memory.remotely(|| memory.write(self.layout, writes)).await)
            }
        };
        // An equal version may be the retry of a write whose message was lost.
        let is_news = |at: usize, outcome: &Outcome| {
            *outcome == Outcome::Written || *outcome == Outcome::Stale(writes[at].version)
        };
        self.announce_batch(writes.iter().map(|write| write.key), others, outcomes, is_news).await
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
            Backend::Redis(redis) => redis.read(self.layout, keys).await,
            Backend::Memory(memory) => Ok(memory.read(keys)),
        }
    }

    /// What each key holds if something else wrote it, as a value for [`crate::Condition::Takeover`].
    /// Content that the layout cannot hold is left out.
    pub async fn foreign_values(&self, keys: &[&str]) -> Result<Vec<Option<String>>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => redis.read_foreign(self.layout, keys).await,
            Backend::Memory(_) => Ok(vec![None; keys.len()]),
        }
    }

    /// How long `key` has left, if it exists and expires.
    pub async fn time_to_live(&self, key: &str) -> Result<Option<Duration>, Error> {
        match &*self.backend {
            Backend::Redis(redis) => redis.time_to_live(key).await,
            Backend::Memory(memory) => Ok(memory.time_to_live(key)),
        }
    }

    /// Walks the keys that begin with `prefix`, which is plain text, not a pattern.
    pub fn scan<'a>(&'a self, prefix: &'a str) -> Scan<'a> {
        Scan {
            store: self,
            text: prefix,
            is_anywhere: false,
            cursor: Cursor::default(),
            last: None,
        }
    }

    /// Walks the keys that hold `text` anywhere, and so their siblings too.
    pub fn scan_containing<'a>(&'a self, text: &'a str) -> Scan<'a> {
        Scan { is_anywhere: true, ..self.scan(text) }
    }
}

/// A walk over keys. One that exists throughout comes at least once.
pub struct Scan<'a> {
    store: &'a Store,
    text: &'a str,
    is_anywhere: bool,
    cursor: Cursor,
    last: Option<String>,
}

impl Scan<'_> {
    /// About how many of all keys Redis looks at for one page.
    pub const PAGE: u64 = 1000;

    /// Some more keys, perhaps none, or `None` at the end. It may be called again after an error.
    pub async fn next_page(&mut self) -> Result<Option<Vec<String>>, Error> {
        match &*self.store.backend {
            Backend::Redis(redis) => {
                redis.scan(self.text, self.is_anywhere, &mut self.cursor).await
            }
            Backend::Memory(memory) => {
                let page = memory
                    .page(if self.is_anywhere { "" } else { self.text }, self.last.as_deref());
                let Some(last) = page.last() else { return Ok(None) };
                self.last = Some(last.clone());
                Ok(Some(page.into_iter().filter(|key| key.contains(self.text)).collect()))
            }
        }
    }
}
