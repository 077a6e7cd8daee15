use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::FutureExt as _;
use serde::Deserialize;

use crate::client::cache::load::Loader;
use crate::client::local::channel::Channel;
use crate::client::{Builder, Cause, Failure, Loaded, Policy, kind};
use crate::settings::Span;
use crate::{Error, Keyspace, Layout, RedisOptions, Store, lock};

/// A request is waiting for most calls.
const TIMEOUT: Duration = Duration::from_secs(2);

/// What a deployment says about all its stores and caches, in a form that serde can read.
///
/// A setting comes from the last of these that gives it: the type's default, `store_defaults` or
/// `cache_defaults`, the declaration, `overrides`, `names`.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The defaults of every store.
    pub store_defaults: Policy,
    /// The defaults of every cache.
    pub cache_defaults: Policy,
    /// Limits for every store and cache. An override applies only if it is stricter. A longer `ttl`
    /// or `tombstone_ttl` wins, otherwise the smaller limit wins, and `fail` wins over `degrade`.
    pub overrides: Policy,
    /// The settings of one store or cache, by its [name](Builder::name).
    pub names: BTreeMap<String, Policy>,
    /// What a store's writes record as their writer. The default is `program@host:pid`.
    pub identity: Option<String>,
    /// How often the channel of invalidations is checked. The default is 5 s.
    pub heartbeat: Option<Span>,
}

/// Declares stores and caches. They share its connections, and one subscription for each namespace.
#[derive(Clone)]
pub struct Client {
    pub(crate) store: Store,
    pub(crate) settings: Arc<Settings>,
    pub(crate) declared: Arc<Mutex<Declared>>,
}

#[derive(Default)]
pub(crate) struct Declared {
    pub names: BTreeSet<String>,
    pub channels: HashMap<String, Weak<Channel>>,
}

impl Client {
    /// Creates a client of the Redis at `url`, which may be one node or any node of a Cluster.
    pub fn redis(url: &str) -> Result<Self, Error> {
        Self::redis_with(&RedisOptions::new(url))
    }

    /// Creates a client with options such as Sentinel or certificates. Here `timeout` is 2 s by default.
    pub fn redis_with(options: &RedisOptions) -> Result<Self, Error> {
        let timeout = options.timeout.or(Some(Span(TIMEOUT)));
        Store::redis_with(&RedisOptions { timeout, ..options.clone() }).map(Self::new)
    }

    /// Creates a client of an empty store in this process.
    pub fn memory() -> Self {
        Self::new(Store::memory())
    }

    /// Creates a client on the backend of `store`. Two such clients behave as two applications.
    pub fn new(store: Store) -> Self {
        let (settings, declared) = Default::default();
        Self { store: store.with_layout(Layout::Entry).silent(), settings, declared }
    }

    /// Applies `settings` to the stores and caches that are declared from now on.
    #[must_use]
    pub fn with_settings(self, settings: Settings) -> Self {
        Self { settings: Arc::new(settings), ..self }
    }

    /// Declares a [`crate::VersionedStore`].
    pub fn store<K, V>(&self, keyspace: Keyspace) -> Builder<K, V, kind::Store> {
        Builder::new(self, keyspace, None)
    }

    /// Declares a [`crate::VersionedCache`], which calls `loader` for what Redis lacks.
    pub fn cache<K, V, F>(
        &self,
        keyspace: Keyspace,
        loader: impl Fn(K) -> F + Send + Sync + 'static,
    ) -> Builder<K, V, kind::Cache>
    where
        F: Future<Output = Result<Loaded<V>, Cause>> + Send + 'static,
    {
        let loader: Loader<K, V> = Box::new(move |id| loader(id).boxed());
        Builder::new(self, keyspace, Some(loader))
    }

    /// Fails if [`Settings::names`] has a name that nothing was built with. Call it after the last.
    pub fn check_names(&self) -> Result<(), Failure> {
        let known = &lock(&self.declared).names;
        self.settings.names.keys().find(|name| !known.contains(*name)).map_or(Ok(()), |name| {
            let problem = format!("names: nothing has this name; there are {known:?}");
            Err(Failure::Policy { name: name.clone(), problem })
        })
    }
}

impl Settings {
    pub(crate) fn identity(&self) -> String {
        self.identity.clone().unwrap_or_else(|| {
            let program = std::env::current_exe().unwrap_or_default();
            let host = std::env::var("HOSTNAME").or_else(|_| std::env::var("COMPUTERNAME"));
            let host =
                host.or_else(|_| std::fs::read_to_string("/etc/hostname")).unwrap_or_default();
            let program = program.file_stem().unwrap_or_default().display();
            format!("{program}@{}:{}", host.trim(), std::process::id())
        })
    }
}
