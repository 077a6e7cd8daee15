use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::runtime::{self, Handle};

use super::{Collection, Failure, Id, Lookup, WriteOutcome, kind};
use crate::{Conflict, Status, Versioned};

/// For programs that have no runtime.
pub(crate) static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("a runtime needs only a few file descriptors");
    let handle = runtime.handle().clone();
    let thread = std::thread::Builder::new().name("ifnewer".into());
    thread.spawn(move || runtime.block_on(std::future::pending::<()>())).expect("a thread");
    handle
});

/// The calls of a [`Collection`] for threads that are not async. In async code they panic.
///
/// ```
/// use ifnewer_store::{Client, Keyspace};
///
/// let stock = Client::memory().store::<i64, u32>(Keyspace::new("shop", "stock", 1)?).build_blocking()?;
/// stock.put_if_newer(&7, &500, 1)?;
/// assert_eq!(stock.get(&7)?.as_deref(), Some(&500));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Blocking<K, V, Kind>(pub(crate) Collection<K, V, Kind>);

impl<K, V, Kind> Clone for Blocking<K, V, Kind> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

macro_rules! by_id {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {$(
        #[doc = concat!("See [`Collection::", stringify!($name), "`].")]
        pub fn $name<Q>(&self, id: &Q, $($argument: $kind),*) -> $answer
        where
            Q: Id + ToOwned<Owned = K> + ?Sized,
        {
            self.0.core.runtime.block_on(self.0.$name(id, $($argument),*))
        }
    )*};
}

impl<K: Id + Clone, V: Send + Sync + 'static, Kind> Blocking<K, V, Kind> {
    by_id! {
        get() -> Result<Option<Arc<V>>, Failure>;
        get_versioned() -> Result<Option<Versioned<Arc<V>>>, Failure>;
        lookup() -> Lookup<V>;
        put_if_newer(value: &V, version: i64) -> Result<WriteOutcome, Failure>;
        purge() -> Result<bool, Failure>;
    }

    /// See [`Collection::get_all`].
    pub fn get_all(&self, ids: &[K]) -> Result<Vec<Option<Arc<V>>>, Failure> {
        self.0.core.runtime.block_on(self.0.get_all(ids))
    }

    /// See [`Collection::lookup_all`].
    pub fn lookup_all(&self, ids: &[K]) -> Vec<Lookup<V>> {
        self.0.core.runtime.block_on(self.0.lookup_all(ids))
    }

    /// See [`Collection::put_all_if_newer`].
    pub fn put_all_if_newer(
        &self,
        rows: &[(K, V, i64)],
    ) -> Result<Vec<Result<WriteOutcome, Conflict>>, Failure> {
        self.0.core.runtime.block_on(self.0.put_all_if_newer(rows))
    }

    /// See [`Collection::status`].
    pub fn status(&self) -> Result<Option<Status>, Failure> {
        self.0.core.runtime.block_on(self.0.status())
    }

    /// The async view.
    pub fn as_async(&self) -> &Collection<K, V, Kind> {
        &self.0
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> Blocking<K, V, kind::Store> {
    by_id! {
        delete_if_newer(version: i64, ttl: Option<Duration>) -> Result<WriteOutcome, Failure>;
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> Blocking<K, V, kind::Cache> {
    by_id! {
        invalidate_if_newer(version: i64) -> Result<WriteOutcome, Failure>;
        evict() -> Result<(), Failure>;
    }
}
