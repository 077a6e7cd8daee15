use std::marker::PhantomData;
use std::sync::Arc;

use tokio::runtime::Handle;

use crate::backend::Backend;
use crate::client::cache::load::{Loader, Source};
use crate::client::local::channel::Channel;
use crate::client::local::clock::Clock;
use crate::client::rows::tracker::Placements;
use crate::client::{
    Blocking, Client, Codec, Collection, Core, Counts, Failure, Id, Json, Local, Migration,
    OtherVersion, Policy, ReadFailure, Rows, Rules, VolatileEviction, blocking,
    statistics::reporting,
};
use crate::protocol::invalidation::Publisher;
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
    migration: Option<Migration<V>>,
}

impl<K, V, Kind> Builder<K, V, Kind> {
    pub(crate) fn new(client: &Client, keyspace: Keyspace, loader: Option<Loader<K, V>>) -> Self {
        let (client, name, policy) = (client.clone(), keyspace.name(), Policy::new());
        let declaration = Declaration { client, keyspace, name, policy, loader, migration: None };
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

    /// Keeps an older key version beside this one.
    pub fn migrating(mut self, migration: Migration<V>) -> Self {
        self.declaration.migration = Some(migration);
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
        let Declaration { client, keyspace, name, policy, loader, migration } = self.declaration;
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

        let with_template = keyspace;
        let keyspace = with_template.with_version(with_template.version());
        let declared = (keyspace, Arc::new(self.codec) as Arc<dyn Codec<V>>);
        let ((keyspace, codec), other) = match migration {
            Some(migration) if migration.old_version == declared.0.version() => {
                return Err(fault("migrating: declare it with the new key version".into()));
            }
            Some(migration) => {
                let (read, other) = OtherVersion::of(declared, migration);
                (read, Some(other))
            }
            None => (declared, None),
        };
        // If Redis is down, what follows decides.
        let key_versions = client.store.key_versions(&keyspace).await.unwrap_or_default();
        if key_versions.get(&keyspace.version()).is_some_and(|known| known.retired_ms.is_some()) {
            return Err(fault(format!("key_version: {} is retired", keyspace.version())));
        }
        other.iter().for_each(|other| other.learn(&key_versions, &keyspace));

        let versions = [&keyspace].into_iter().chain(other.iter().map(|other| &other.keyspace));
        let versions = versions
            .map(|it| if it.version() == with_template.version() { &with_template } else { it });
        let placements = Arc::new(Placements::new(versions.cloned().collect()));

        let publisher = Arc::new(Publisher::new(keyspace.path()));
        let store = Store { publisher: Some(publisher.clone()), ..client.store.clone() };
        let (channel, counts) =
            (Channel::of(&client, &publisher.channel), Counts::start(name.clone()));
        let is_real = matches!(*store.backend, Backend::Redis(_));
        let clock = if is_real { Clock::coarse() } else { Clock::default() };
        let local =
            Local::new(&keyspace, &rules, publisher.sender, &channel, counts.clone(), clock);
        let local =
            Arc::new(local.hearing(other.as_ref().map(|other| &other.keyspace), &placements));
        channel.add(Arc::downgrade(&local) as _);
        let rows = Rows { store, placements, fence: rules.tombstone_ttl };
        let checked = async {
            rows.store.announce(&[]).await.and(channel.ready().await)?;
            rows.placements.learn(&rows.store).await?;
            rows.check(is_cache).await
        };
        match checked.await {
            Err(error @ Error::Unavailable { .. })
                if is_cache && rules.read_failure == ReadFailure::Degrade =>
            {
                tracing::warn!("{name} reads from its source for now: {error}");
            }
            checked => checked?,
        }
        lock(&client.declared).names.insert(name);
        let collection = Collection::new(Core {
            writer: (!is_cache).then(|| client.settings.identity()),
            source: loader.map(Source::new),
            runtime: Handle::current(),
            _channel: channel,
            keyspace,
            rows,
            rules,
            local,
            counts,
            codec,
            other,
        });
        tokio::spawn(reporting::report(Arc::downgrade(&collection.core)));
        Ok(collection)
    }

    /// Builds it for a program without Tokio. All background work shares one thread.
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
