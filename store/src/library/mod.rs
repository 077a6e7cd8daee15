//! `VersionedStore` and `VersionedCache`.
//!
//! A `Collection` is a handle on a `Core`. That reaches Redis in `read`, `write`, `load` and `fill`, and
//! `Core::key` makes every key.

mod blocking;
mod builder;
mod channel;
mod client;
mod clock;
mod codec;
mod collection;
mod copies;
mod counts;
mod failure;
mod fill;
mod id;
mod load;
mod local;
mod migration;
mod policy;
mod read;
mod refresh;
mod reporting;
mod rules;
mod scheme;
mod twin;
mod write;

use std::sync::Arc;

use tokio::runtime::Handle;

pub use self::blocking::Blocking;
pub use self::builder::Builder;
use self::channel::Channel;
pub use self::client::{Client, Settings};
pub use self::codec::{Codec, Json};
pub use self::collection::{
    Collection, Lookup, VersionedCache, VersionedStore, WriteOutcome, kind,
};
pub use self::counts::Count;
use self::counts::Counts;
pub use self::failure::{Cause, Failure};
pub use self::id::Id;
pub use self::load::Loaded;
use self::load::Source;
use self::local::Local;
pub use self::migration::Migration;
pub use self::policy::{Period, Policy, ReadFailure, UnknownRead, VolatileEviction};
use self::rules::Rules;
use self::scheme::Scheme;
use self::twin::Twin;
use crate::{Keyspace, Store};

/// One declared store or cache.
struct Core<K, V> {
    /// The key version that is read.
    keyspace: Keyspace,
    twin: Option<Twin<V>>,
    /// It announces its writes.
    store: Store,
    rules: Rules,
    scheme: Scheme,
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
