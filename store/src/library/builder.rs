use std::marker::PhantomData;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::channel::Channel;
use super::load::{Loader, Source};
use super::{
    Blocking, Client, Codec, Collection, Core, Counts, Failure, Id, Json, Local, Policy,
    ReadFailure, Rules, VolatileEviction, blocking,
};
use crate::notice::Voice;
use crate::{Error, Eviction, Keyspace, Store, lock};

/// The declaration of a store or a cache, from [`Client::store`] or [`Client::cache`].
#[must_use]
pub struct Builder<K, V, Kind, C = Json> {
    declaration: Declaration<K, V>,
    codec: C,
    kind: PhantomData<Kind>,
}

struct Declaration<K, V> {
    client: Client,
    keyspace: Keyspace,
    name: String,
    policy: Policy,
    loader: Option<Loader<K, V>>,
}

impl<K, V, Kind> Builder<K, V, Kind> {
    pub(super) fn new(client: &Client, keyspace: Keyspace, loader: Option<Loader<K, V>>) -> Self {
        let (client, name) = (client.clone(), path(&keyspace));
        let declaration = Declaration { client, keyspace, name, policy: Policy::new(), loader };
        Self { declaration, codec: Json, kind: PhantomData }
    }
}

impl<K, V, Kind, C> Builder<K, V, Kind, C> {
    /// Its name in [`crate::Settings::names`] and in metrics. The default is `namespace:entity`.
    pub fn name(mut self, name: &str) -> Self {
        name.clone_into(&mut self.declaration.name);
        self
    }

    /// The declaration's layer of policy.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.declaration.policy = self.declaration.policy.under(&policy);
        self
    }

    /// Another codec than [`Json`].
    pub fn codec<Other: Codec<V>>(self, codec: Other) -> Builder<K, V, Kind, Other> {
        Builder { declaration: self.declaration, codec, kind: PhantomData }
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static, Kind, C: Codec<V>> Builder<K, V, Kind, C> {
    /// Checks the policy and Redis, and subscribes. Background work runs on the current runtime.
    ///
    /// A cache that may degrade is built even while Redis is down.
    pub async fn build(self) -> Result<Collection<K, V, Kind>, Failure> {
        let Declaration { client, keyspace, name, policy, loader } = self.declaration;
        let fault = |problem| Failure::Policy { name: name.clone(), problem };
        let is_cache = loader.is_some();
        let rules = Rules::new(&client.settings, &name, &policy, is_cache).map_err(fault)?;
        if !is_cache && let Some(problem) = eviction_problem(&client.store, &rules).await? {
            match rules.volatile_eviction {
                VolatileEviction::Fail => return Err(fault(problem)),
                VolatileEviction::Warn => tracing::warn!("the policy of {name}: {problem}"),
                VolatileEviction::Off => {}
            }
        }

        let voice = Arc::new(Voice::new(&path(&keyspace)));
        let store = Store { voice: Some(voice.clone()), ..client.store.clone() };
        let (channel, counts) = (Channel::of(&client, &voice.channel), Counts::start(name.clone()));
        let local = Arc::new(Local::new(&keyspace, &rules, voice.sender, &channel, counts.clone()));
        channel.add(Arc::downgrade(&local) as _);
        match async { store.announce(&[]).await.and(channel.ready().await) }.await {
            Err(error @ Error::Unavailable { .. })
                if is_cache && rules.read_failure == ReadFailure::Degrade =>
            {
                tracing::warn!("{name} reads from its source for now: {error}");
            }
            checked => checked?,
        }
        lock(&client.declared).names.insert(name);
        Ok(Collection::new(Core {
            writer: (!is_cache).then(|| client.settings.identity()),
            source: loader.map(Source::new),
            codec: Box::new(self.codec),
            runtime: Handle::current(),
            _channel: channel,
            keyspace,
            store,
            rules,
            local,
            counts,
        }))
    }

    /// The same for a program without Tokio. Background work runs on one thread that all share.
    pub fn build_blocking(self) -> Result<Blocking<K, V, Kind>, Failure> {
        blocking::RUNTIME.block_on(self.build()).map(|collection| collection.blocking())
    }
}

async fn eviction_problem(store: &Store, rules: &Rules) -> Result<Option<String>, Error> {
    let may_lose_rows = store.eviction().await? == Eviction::ExpiringKeys && rules.expires();
    Ok(may_lose_rows.then(|| {
        "ttl: Redis has a volatile maxmemory-policy, and so may evict these rows early; set that to \
         noeviction, or volatile_eviction to \"off\""
            .into()
    }))
}

/// `{namespace}:{entity}`.
fn path(keyspace: &Keyspace) -> String {
    let key = keyspace.bookkeeping_key("");
    let segments: Vec<_> = key.split(':').skip(2).collect();
    segments[..segments.len() - 1].join(":")
}
