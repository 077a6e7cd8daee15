//! The key version that a migrating store or cache keeps up beside the one that it reads.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::declaration::migration::KeyVersionCodec;
use super::write::Change;
use super::{Codec, Core, Count, Failure, Id, Migration, Rows};
use crate::protocol::operation::Reading;
use crate::{Condition, Conflict, Entry, Error, KeyVersions, Keyspace, Outcome, Write};

pub(crate) struct OtherVersion<V> {
    pub keyspace: Keyspace,
    codec: Arc<dyn Codec<V>>,
    /// Reads fall back on an old key version. A new one is only written.
    is_old: bool,
    takes_values: bool,
    /// The key version is retired, or its entries cannot be ordered against those that are read.
    is_off: AtomicBool,
}

/// Each key's outcome.
type Outcomes = Vec<Result<Outcome, Conflict>>;

impl<V: 'static> OtherVersion<V> {
    /// The key version that is read, and the other one.
    pub(crate) fn of(
        new: KeyVersionCodec<V>,
        migration: Migration<V>,
    ) -> (KeyVersionCodec<V>, Self) {
        let Migration { old_version, reads_new, shape } = migration;
        let takes_values = shape.is_written();
        let old: KeyVersionCodec<V> = (new.0.with_version(old_version), Arc::new(shape));
        let (read, (keyspace, codec)) = if reads_new { (new, old) } else { (old, new) };
        (read, Self { keyspace, codec, is_old: reads_new, takes_values, is_off: false.into() })
    }
}

impl<V> OtherVersion<V> {
    pub(crate) fn learn(&self, key_versions: &KeyVersions, read: &Keyspace) {
        let [own, other] =
            [&self.keyspace, read].map(|keyspace| key_versions.get(&keyspace.version()));
        let forms = own.and_then(|own| own.form).zip(other.and_then(|other| other.form));
        let is_retired = own.is_some_and(|own| own.retired_ms.is_some());
        self.is_off.store(is_retired || forms.is_some_and(|(own, other)| own != other), Relaxed);
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> Core<K, V> {
    pub(crate) fn other_version(&self) -> Option<&OtherVersion<V>> {
        self.other.as_ref().filter(|other| !other.is_off.load(Relaxed))
    }

    pub(crate) fn older_version(&self) -> Option<&OtherVersion<V>> {
        self.other_version().filter(|other| other.is_old)
    }

    fn other_key(&self, other: &OtherVersion<V>, key: &str) -> String {
        other.keyspace.key(&key[self.keyspace.prefix().len()..])
    }

    pub(crate) fn other_json(&self, value: &V) -> Result<Option<String>, super::Cause> {
        let other = self.other_version().filter(|other| other.takes_values);
        other.map(|other| Ok(other.codec.encode(value)?.get().to_owned())).transpose()
    }

    /// Reads both versions of each key, as the new may still be filling, and takes the newer. It says
    /// whether that was the old, whose value is then upgraded.
    pub(crate) async fn read_both(
        &self,
        other: &OtherVersion<V>,
        keys: &[&str],
    ) -> Vec<Result<(Reading, bool), Failure>> {
        let old_keys: Vec<_> = keys.iter().map(|key| self.other_key(other, key)).collect();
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
                let upgraded = other.codec.decode(json).and_then(|value| self.codec.encode(&value));
                let upgraded = upgraded.inspect_err(|_| self.counts.add(Count::ReadError));
                upgraded.map_err(|cause| Failure::codec(old_key, cause))?.get().clone_into(json);
            }
            Ok((old, true))
        });
        newer.collect()
    }

    pub(crate) async fn read_with_fallback(
        &self,
        other: &OtherVersion<V>,
        keys: &[&str],
    ) -> Vec<Result<Reading, Failure>> {
        let readings = self.read_both(other, keys).await;
        let carried = carried(keys, &readings);
        for (_, entry, _) in &carried {
            entry.value.iter().for_each(|_| self.counts.add(Count::Fallback));
        }
        if !carried.is_empty() {
            let rows = self.rows.silent();
            // If it fails, the next read falls back again.
            self.runtime.spawn(async move { carry_over(&rows, &carried).await });
        }
        readings.into_iter().map(|reading| Ok(reading?.0)).collect()
    }

    /// Copies old entries to the new keys before a write, so that these refuse what the old would.
    pub(crate) async fn catch_up(&self, keys: &[&str]) -> Result<(), Error> {
        let Some(other) = self.older_version() else { return Ok(()) };
        // The fences are read first, so that none is newer than a live value that is read after it.
        let fences = self.old_fences(other, keys).await?;
        let readings = self.read_both(other, keys).await;
        for reading in &readings {
            if let Err(Failure::Redis(error)) = reading {
                return Err(error.clone());
            }
        }
        let mut carried = carried(keys, &readings);
        for ((key, reading), fence) in keys.iter().zip(&readings).zip(fences) {
            if let (Ok((_, false)), Some(entry)) = (reading, fence.entry) {
                carried.push(((*key).to_owned(), entry, fence.ttl));
            }
        }
        carry_over(&self.rows.silent(), &carried).await
    }

    /// The versions that the old keys keep in their siblings. It is empty if they have no siblings.
    async fn old_fences(
        &self,
        other: &OtherVersion<V>,
        keys: &[&str],
    ) -> Result<Vec<Reading>, Error> {
        if !self.rows.placements.of(other.keyspace.prefix()).0.is_fenced() {
            return Ok(Vec::new());
        }
        let old_keys: Vec<_> = keys.iter().map(|key| self.other_key(other, key)).collect();
        let old_keys: Vec<_> = old_keys.iter().map(String::as_str).collect();
        let fences = self.rows.fences(&old_keys).await;
        fences.into_iter().map(|fence| Ok(fence?.unwrap_or_default())).collect()
    }

    /// Writes the old version, and then the new. The outcomes are those of the one that is read.
    pub(crate) async fn write_both(
        &self,
        other: &OtherVersion<V>,
        changes: &[Change],
        writes: &[Write<'_>],
    ) -> Result<Outcomes, Error> {
        self.catch_up(&writes.iter().map(|write| write.key).collect::<Vec<_>>()).await?;
        let keys: Vec<_> = writes.iter().map(|write| self.other_key(other, write.key)).collect();
        let other_write = |at: usize| {
            let value = changes[at].other_json.as_deref();
            (value.is_some() || writes[at].value.is_none()).then(|| Write {
                key: &keys[at],
                value,
                ..writes[at]
            })
        };
        let other_writes = |is_due: &dyn Fn(usize) -> bool| -> Vec<_> {
            let due = (0..writes.len()).filter(|&at| is_due(at)).filter_map(other_write);
            due.inspect(|write| write.value.iter().for_each(|_| self.counts.add(Count::TwinWrite)))
                .collect()
        };
        if other.is_old {
            let old = other_writes(&|_| true);
            self.rows.write(&old).await?;
            let outcomes = self.rows.write(writes).await.map_err(Error::after_a_write)?;
            // If the new key ended first, a read would fall back on the value that it replaced.
            let may_end = self.rules.expires() || self.source.is_some();
            let outdated = (0..writes.len()).filter(|&at| may_end && other_write(at).is_none());
            let markers = outdated.map(|at| Write {
                evicts: true,
                ..Write::delete(&keys[at], writes[at].version, self.rules.tombstone_ttl)
            });
            let marked = self.rows.write(&markers.collect::<Vec<_>>()).await;
            return marked.map_err(Error::after_a_write).map(|_| outcomes);
        }
        let outcomes = self.rows.write(writes).await?;
        // An equal version may be the retry of a write that got no further.
        let new = other_writes(&|at| {
            [Ok(Outcome::Written), Ok(Outcome::Stale(writes[at].version))].contains(&outcomes[at])
        });
        self.rows.write(&new).await.map_err(Error::after_a_write).map(|_| outcomes)
    }

    /// `key` in each version, oldest first.
    pub(crate) fn in_each_version(&self, key: &str) -> Vec<String> {
        let mut keys = vec![key.to_owned()];
        if let Some(other) = self.other_version() {
            keys.insert(usize::from(!other.is_old), self.other_key(other, key));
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

/// A copy lacks what only the new shape has, so it is marked, and the real value replaces it.
async fn carry_over(rows: &Rows, carried: &[Carried]) -> Result<(), Error> {
    let writes = carried.iter().map(|(key, entry, ttl)| Write {
        ttl: *ttl,
        condition: Condition::Copied,
        ..entry.write_to(key)
    });
    rows.write(&writes.collect::<Vec<_>>()).await.map(drop)
}
