//! `VersionedStore` and `VersionedCache`.
//!
//! A `Collection` is a handle on a `Core`. The core reaches Redis in `read`, `write` and `cache`,
//! always through `Rows`. `Core::key` makes the name of every row.

mod blocking;
mod cache;
mod collection;
mod declaration;
mod failure;
mod id;
mod local;
mod other_version;
mod read;
mod rows;
mod statistics;
mod value;
mod write;

use std::sync::Arc;

use tokio::runtime::Handle;

pub use self::blocking::Blocking;
pub use self::cache::load::Loaded;
use self::cache::load::Source;
pub use self::collection::{
    Collection, Lookup, VersionedCache, VersionedStore, WriteOutcome, kind,
};
pub use self::declaration::builder::Builder;
pub use self::declaration::client::{Client, Settings};
pub use self::declaration::migration::Migration;
pub use self::declaration::policy::{Period, Policy, ReadFailure, UnknownRead, VolatileEviction};
use self::declaration::rules::Rules;
pub use self::failure::{Cause, Failure};
pub use self::id::Id;
use self::local::Local;
use self::local::channel::Channel;
use self::other_version::OtherVersion;
use self::rows::Rows;
pub use self::statistics::counts::Count;
use self::statistics::counts::Counts;
pub use self::value::codec::{Codec, Json};
use crate::Keyspace;

/// One declared store or cache.
pub(crate) struct Core<K, V> {
    /// The key version that is read. It never has a key template, which only `rows` applies.
    keyspace: Keyspace,
    other: Option<OtherVersion<V>>,
    /// The way to Redis. Its writes invalidate local copies.
    rows: Rows,
    rules: Rules,
    codec: Arc<dyn Codec<V>>,
    /// A store's identity.
    writer: Option<String>,
    /// A cache's loader.
    source: Option<Source<K, V>>,
    local: Arc<Local<V>>,
    counts: Arc<Counts>,
    runtime: Handle,
    _channel: Arc<Channel>,
}

impl<K, V> Core<K, V> {
    fn key<Q: Id + ?Sized>(&self, id: &Q) -> String {
        id.with_text(|id| self.keyspace.key(id))
    }
}
