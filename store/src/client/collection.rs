//! What an application calls.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::read::Answer;
use super::{Blocking, Core, Count, Failure, Id, UnknownRead};
use crate::{Conflict, Status, Version, Versioned};

/// What tells the two types apart.
pub mod kind {
    /// See [`crate::VersionedStore`].
    pub enum Store {}

    /// See [`crate::VersionedCache`].
    pub enum Cache {}
}

/// Values of which Redis holds the only copy. [`crate::Client::store`] declares one.
///
/// ```
/// use ifnewer_store::{Client, Keyspace, VersionedStore, WriteOutcome};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let stock: VersionedStore<String, u32> =
///     Client::memory().store(Keyspace::new("shop", "stock", 1)?).build().await?;
///
/// stock.put_if_newer("nails", &500, 1).await?;
/// stock.delete_if_newer("nails", 2, None).await?;
/// assert_eq!(stock.put_if_newer("nails", &500, 1).await?, WriteOutcome::Stale(2.into()));
/// assert_eq!(stock.get("nails").await?, None);
/// # Ok(()) }
/// ```
pub type VersionedStore<K, V> = Collection<K, V, kind::Store>;

/// Values that a source can rebuild. [`crate::Client::cache`] declares one, with its loader.
///
/// ```
/// use ifnewer_store::{Client, Keyspace, Loaded};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let loader = |id: i64| async move { Ok(Loaded::Value(format!("user {id}"), 3)) };
/// let users = Client::memory().cache(Keyspace::new("shop", "user", 1)?, loader).build().await?;
///
/// assert_eq!(*users.get(&7).await?.unwrap(), "user 7");
/// users.invalidate_if_newer(&7, 4).await?;
/// assert_eq!(users.get(&7).await?, None);
/// # Ok(()) }
/// ```
///
/// It has no `delete_if_newer`, as a store has no `evict`:
///
/// ```compile_fail,E0599
/// async fn delete(users: ifnewer_store::VersionedCache<i64, String>) {
///     users.delete_if_newer(&7, 4, None).await;
/// }
/// ```
pub type VersionedCache<K, V> = Collection<K, V, kind::Cache>;

/// A [`VersionedStore`] or a [`VersionedCache`]. Clones share the local copies.
///
/// A write goes on if its future is dropped.
pub struct Collection<K, V, Kind> {
    pub(crate) core: Arc<Core<K, V>>,
    kind: PhantomData<fn() -> Kind>,
}

/// What a read has found out.
#[derive(Debug)]
pub enum Lookup<V> {
    /// There is a row.
    Present(Versioned<Arc<V>>),
    /// There is none.
    Absent,
    /// The read failed, so there may be one.
    Unknown(Failure),
}

/// What became of a write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WriteOutcome {
    /// The key now holds it.
    Written,
    /// The key has this version, which is equal or newer, and was left alone.
    Stale(Version),
}

impl<V> Lookup<V> {
    fn of(answer: Answer<V>) -> Self {
        match answer.map(|found| found.value.zip(found.version)) {
            Ok(Some((value, version))) => Self::Present(Versioned { value, version }),
            Ok(None) => Self::Absent,
            Err(failure) => Self::Unknown(failure),
        }
    }
}

impl<K, V, Kind> Clone for Collection<K, V, Kind> {
    fn clone(&self) -> Self {
        Self { core: self.core.clone(), kind: PhantomData }
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static, Kind> Collection<K, V, Kind> {
    pub(crate) fn new(core: Core<K, V>) -> Self {
        Self { core: Arc::new(core), kind: PhantomData }
    }

    /// The value, shared with the local copy.
    #[inline]
    pub async fn get<Q>(&self, id: &Q) -> Result<Option<Arc<V>>, Failure>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(found) = self.core.read_locally(id) {
            return Ok(found.value);
        }
        // Boxed, so that a hit does not pay for the size of this future.
        let lookup = Lookup::of(Box::pin(self.core.read_remotely(id)).await);
        Ok(self.known(lookup)?.map(|row| row.value))
    }

    /// The value and its version. A tombstone gives none.
    pub async fn get_versioned<Q>(&self, id: &Q) -> Result<Option<Versioned<Arc<V>>>, Failure>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        self.known(self.lookup(id).await)
    }

    /// The value of each id, in order, with one round trip for those without a local copy.
    pub async fn get_all(&self, ids: &[K]) -> Result<Vec<Option<Arc<V>>>, Failure> {
        let lookups = self.lookup_all(ids).await.into_iter();
        lookups.map(|lookup| Ok(self.known(lookup)?.map(|row| row.value))).collect()
    }

    /// As [`Self::get_versioned`], and a failure is never taken for absence.
    pub async fn lookup<Q>(&self, id: &Q) -> Lookup<V>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        if let Some(found) = self.core.read_locally(id) {
            return Lookup::of(Ok(found));
        }
        Lookup::of(Box::pin(self.core.read_remotely(id)).await)
    }

    /// Looks up each id, and answers in order. A failure of one id does not affect the others.
    pub async fn lookup_all(&self, ids: &[K]) -> Vec<Lookup<V>> {
        self.core.read_all(ids).await.into_iter().map(Lookup::of).collect()
    }

    fn known(&self, lookup: Lookup<V>) -> Result<Option<Versioned<Arc<V>>>, Failure> {
        match lookup {
            Lookup::Present(row) => Ok(Some(row)),
            Lookup::Unknown(failure) if self.core.rules.unknown_read == UnknownRead::Error => {
                Err(failure)
            }
            _ => Ok(None),
        }
    }

    /// Stores `value`, unless the key has this version or a newer one.
    pub async fn put_if_newer<Q>(
        &self,
        id: &Q,
        value: &V,
        version: i64,
    ) -> Result<WriteOutcome, Failure>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        self.core.apply_one(self.core.put(self.core.key(id), value, version)?).await
    }

    /// The same for each `(id, value, version)`, with one message for all. Each write is atomic; the
    /// batch is not.
    pub async fn put_all_if_newer(
        &self,
        rows: &[(K, V, i64)],
    ) -> Result<Vec<Result<WriteOutcome, Conflict>>, Failure> {
        let core = &self.core;
        let changes =
            rows.iter().map(|(id, value, version)| core.put(core.key(id), value, *version));
        let changes = changes.collect::<Result<_, _>>()?;
        core.apply(changes).await
    }

    /// Removes the key with its version, and says whether it existed. Any write is then accepted,
    /// however old. Do not retry it blindly: that could remove a newer write.
    pub async fn purge<Q>(&self, id: &Q) -> Result<bool, Failure>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        self.core.purge(self.core.key(id)).await
    }

    /// What the `ifnewer` consumers say about the key version that is read. It is `None` unless one
    /// of them is running and reaches Kafka. Each call asks Redis.
    pub async fn status(&self) -> Result<Option<Status>, Failure> {
        Ok(self.core.rows.store.status(&self.core.keyspace).await?)
    }

    /// How often this has happened since it was built.
    pub fn count(&self, count: Count) -> u64 {
        self.core.counts.get(count)
    }

    /// A view for threads that are not async. The runtime that built it must keep running.
    pub fn blocking(&self) -> Blocking<K, V, Kind> {
        Blocking(self.clone())
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> VersionedStore<K, V> {
    /// Leaves a tombstone that refuses equal and older versions for `ttl`, or for `tombstone_ttl`.
    pub async fn delete_if_newer<Q>(
        &self,
        id: &Q,
        version: i64,
        ttl: Option<Duration>,
    ) -> Result<WriteOutcome, Failure>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        self.core.apply_one(self.core.delete(self.core.key(id), version, ttl)).await
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> VersionedCache<K, V> {
    /// Says that the source has deleted the row. It leaves a tombstone, which reads as absent without
    /// a load. For a row that has only changed, use [`Self::put_if_newer`] or [`Self::evict`].
    pub async fn invalidate_if_newer<Q>(
        &self,
        id: &Q,
        version: i64,
    ) -> Result<WriteOutcome, Failure>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        self.core.apply_one(self.core.delete(self.core.key(id), version, None)).await
    }

    /// Drops the value everywhere, so that the next read loads it. The version stays for
    /// `tombstone_ttl`, and refuses what is older.
    pub async fn evict<Q>(&self, id: &Q) -> Result<(), Failure>
    where
        Q: Id + ToOwned<Owned = K> + ?Sized,
    {
        self.core.evict(self.core.key(id)).await
    }
}
