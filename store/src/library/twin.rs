//! The key version that a migrating store or cache keeps up beside the one that it reads.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::migration::Side;
use super::write::Change;
use super::{Codec, Core, Count, Failure, Id, Migration};
use crate::upkeep::Reading;
use crate::{Conflict, Entry, Error, Keyspace, Outcome, Roster, Store, Write};

pub(super) struct Twin<V> {
    pub keyspace: Keyspace,
    codec: Arc<dyn Codec<V>>,
    /// Reads fall back on it. Otherwise it is the new one, which is only written.
    is_old: bool,
    takes_values: bool,
    /// It is retired, or its entries cannot be ordered against the others.
    is_off: AtomicBool,
}

/// Each key's outcome.
type Outcomes = Vec<Result<Outcome, Conflict>>;

impl<V: 'static> Twin<V> {
    /// The side that is read, and its twin.
    pub(super) fn of(new: Side<V>, migration: Migration<V>) -> (Side<V>, Self) {
        let Migration { old_version, reads_new, shape } = migration;
        let takes_values = shape.is_written();
        let old: Side<V> = (new.0.with_version(old_version), Arc::new(shape));
        let (read, (keyspace, codec)) = if reads_new { (new, old) } else { (old, new) };
        (read, Self { keyspace, codec, is_old: reads_new, takes_values, is_off: false.into() })
    }
}

impl<V> Twin<V> {
    pub(super) fn learn(&self, roster: &Roster, read: &Keyspace) {
        let [own, other] = [&self.keyspace, read].map(|keyspace| roster.get(&keyspace.version()));
        let forms = own.and_then(|own| own.form).zip(other.and_then(|other| other.form));
        let is_retired = own.is_some_and(|own| own.retired_ms.is_some());
        self.is_off.store(is_retired || forms.is_some_and(|(own, other)| own != other), Relaxed);
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> Core<K, V> {
    pub(super) fn twin(&self) -> Option<&Twin<V>> {
        self.twin.as_ref().filter(|twin| !twin.is_off.load(Relaxed))
    }

    pub(super) fn old_twin(&self) -> Option<&Twin<V>> {
        self.twin().filter(|twin| twin.is_old)
    }

    fn twin_key(&self, twin: &Twin<V>, key: &str) -> String {
        twin.keyspace.key(&key[self.keyspace.prefix().len()..])
    }

    pub(super) fn twin_json(&self, value: &V) -> Result<Option<String>, super::Cause> {
        let twin = self.twin().filter(|twin| twin.takes_values);
        twin.map(|twin| Ok(twin.codec.encode(value)?.get().to_owned())).transpose()
    }

    /// Reads both versions of each key, as the new may still be filling, and takes the newer. It says
    /// whether that was the old, whose value is then upgraded.
    pub(super) async fn read_both(
        &self,
        twin: &Twin<V>,
        keys: &[&str],
    ) -> Vec<Result<(Reading, bool), Failure>> {
        let old_keys: Vec<_> = keys.iter().map(|key| self.twin_key(twin, key)).collect();
        let both: Vec<_> =
            old_keys.iter().map(String::as_str).chain(keys.iter().copied()).collect();
        let mut old = self.readings(&both, true).await;
        let new = old.split_off(keys.len());
        let newer = old.into_iter().zip(new).zip(&old_keys).map(|((old, new), old_key)| {
            let (mut old, new) = (old?, new?);
            let version = new.entry.as_ref().map(|entry| entry.version);
            let is_newer = |entry: &&mut Entry| {
                version.is_none_or(|version| entry.version.is_newer_than(&version) == Ok(true))
            };
            let Some(entry) = old.entry.as_mut().filter(is_newer) else { return Ok((new, false)) };
            if let Some(json) = &mut entry.value {
                let upgraded = twin.codec.decode(json).and_then(|value| self.codec.encode(&value));
                let upgraded = upgraded.inspect_err(|_| self.counts.add(Count::ReadError));
                upgraded.map_err(|cause| Failure::codec(old_key, cause))?.get().clone_into(json);
            }
            Ok((old, true))
        });
        newer.collect()
    }

    pub(super) async fn read_with_fallback(
        &self,
        twin: &Twin<V>,
        keys: &[&str],
    ) -> Vec<Result<Reading, Failure>> {
        let readings = self.read_both(twin, keys).await;
        let carried = carried(keys, &readings);
        for (_, entry, _) in &carried {
            entry.value.iter().for_each(|_| self.counts.add(Count::Fallback));
        }
        if !carried.is_empty() {
            let store = self.store.silent();
            // If it fails, the next read falls back again.
            self.runtime.spawn(async move { carry_over(&store, &carried).await });
        }
        readings.into_iter().map(|reading| Ok(reading?.0)).collect()
    }

    /// Before a write, so that the new key refuses whatever the old one would.
    pub(super) async fn catch_up(&self, keys: &[&str]) -> Result<(), Error> {
        let Some(twin) = self.old_twin() else { return Ok(()) };
        let readings = self.read_both(twin, keys).await;
        for reading in &readings {
            if let Err(Failure::Redis(error)) = reading {
                return Err(error.clone());
            }
        }
        carry_over(&self.store.silent(), &carried(keys, &readings)).await
    }

    /// Writes the old version, and then the new. The outcomes are those of the one that is read.
    pub(super) async fn write_both(
        &self,
        twin: &Twin<V>,
        changes: &[Change],
        writes: &[Write<'_>],
    ) -> Result<Outcomes, Error> {
        self.catch_up(&writes.iter().map(|write| write.key).collect::<Vec<_>>()).await?;
        let keys: Vec<_> = writes.iter().map(|write| self.twin_key(twin, write.key)).collect();
        let twin_write = |at: usize| {
            let value = changes[at].twin_json.as_deref();
            (value.is_some() || writes[at].value.is_none()).then(|| Write {
                key: &keys[at],
                value,
                ..writes[at]
            })
        };
        let twin_writes = |is_due: &dyn Fn(usize) -> bool| -> Vec<_> {
            let due = (0..writes.len()).filter(|&at| is_due(at)).filter_map(twin_write);
            due.inspect(|write| write.value.iter().for_each(|_| self.counts.add(Count::TwinWrite)))
                .collect()
        };
        if twin.is_old {
            let old = twin_writes(&|_| true);
            self.store.write(&old).await?;
            let outcomes = self.store.write(writes).await.map_err(Error::after_a_write)?;
            // If the new key ended first, a read would fall back on the value that it replaced.
            let may_end = self.rules.expires() || self.source.is_some();
            let outdated = (0..writes.len()).filter(|&at| may_end && twin_write(at).is_none());
            let markers = outdated.map(|at| Write {
                evicts: true,
                ..Write::delete(&keys[at], writes[at].version, self.rules.tombstone_ttl)
            });
            let marked = self.store.write(&markers.collect::<Vec<_>>()).await;
            return marked.map_err(Error::after_a_write).map(|_| outcomes);
        }
        let outcomes = self.store.write(writes).await?;
        // An equal version may be the retry of a write that got no further.
        let new = twin_writes(&|at| {
            [Ok(Outcome::Written), Ok(Outcome::Stale(writes[at].version))].contains(&outcomes[at])
        });
        self.store.write(&new).await.map_err(Error::after_a_write).map(|_| outcomes)
    }

    /// `key` in each version, oldest first.
    pub(super) fn in_each_version(&self, key: &str) -> Vec<String> {
        let mut keys = vec![key.to_owned()];
        if let Some(twin) = self.twin() {
            keys.insert(usize::from(!twin.is_old), self.twin_key(twin, key));
        }
        keys
    }
}

/// A new key, the upgraded entry of its old one, and how long that has left.
type Carried = (String, Entry, Option<std::time::Duration>);

fn carried(keys: &[&str], readings: &[Result<(Reading, bool), Failure>]) -> Vec<Carried> {
    let each = keys.iter().zip(readings).filter_map(|(key, reading)| match reading {
        Ok((Reading { entry: Some(entry), ttl, .. }, true)) => {
            Some(((*key).to_owned(), entry.clone(), *ttl))
        }
        _ => None,
    });
    each.collect()
}

async fn carry_over(store: &Store, carried: &[Carried]) -> Result<(), Error> {
    let writes = carried.iter().map(|(key, entry, ttl)| Write { ttl: *ttl, ..entry.write_to(key) });
    store.write(&writes.collect::<Vec<_>>()).await.map(drop)
}
