//! An application's writes.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;

use super::{Core, Count, Failure, Id, WriteOutcome};
use crate::{Conflict, Error, Outcome, Write};

/// A value, or without one a tombstone.
pub(crate) struct Change {
    pub key: String,
    pub json: Option<Box<RawValue>>,
    /// The value in the shape of a migration's other key version.
    pub other_json: Option<String>,
    pub version: i64,
    pub ttl: Option<Duration>,
}

impl Change {
    pub(crate) fn write(&self) -> Write<'_> {
        let value = self.json.as_deref().map(RawValue::get);
        Write { value, ttl: self.ttl, ..Write::put(&self.key, "", self.version.into()) }
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> Core<K, V> {
    pub(crate) fn put(&self, key: String, value: &V, version: i64) -> Result<Change, Failure> {
        let encoded = self.codec.encode(value).and_then(|json| Ok((json, self.other_json(value)?)));
        let (json, other_json) = encoded.map_err(|cause| {
            self.counts.add(Count::WriteError);
            Failure::codec(&key, cause)
        })?;
        Ok(Change { key, json: Some(json), other_json, version, ttl: self.rules.draw_ttl() })
    }

    pub(crate) fn delete(&self, key: String, version: i64, ttl: Option<Duration>) -> Change {
        Change {
            key,
            json: None,
            other_json: None,
            version,
            ttl: ttl.or(Some(self.rules.tombstone_ttl)),
        }
    }

    pub(crate) async fn apply_one(
        self: &Arc<Self>,
        change: Change,
    ) -> Result<WriteOutcome, Failure> {
        let key = change.key.clone();
        let outcome = self.apply(vec![change]).await?.swap_remove(0);
        outcome.map_err(|conflict| Failure::conflict(&key, conflict))
    }

    /// Every versioned write of an application goes through here.
    pub(crate) async fn apply(
        self: &Arc<Self>,
        changes: Vec<Change>,
    ) -> Result<Vec<Result<WriteOutcome, Conflict>>, Failure> {
        let core = self.clone();
        let outcomes = self.to_the_end(async move {
            core.recheck().await;
            if core.has_change_versions() {
                return Ok(vec![Err(Conflict::Scheme); changes.len()]);
            }
            let writer = core.writer.as_deref();
            let writes: Vec<_> =
                changes.iter().map(|change| Write { writer, ..change.write() }).collect();
            let keys: Vec<_> = writes.iter().map(|write| write.key).collect();
            writes.iter().flat_map(|write| write.value).for_each(|_| core.counts.add(Count::Write));
            match core.other_version() {
                Some(other) => {
                    core.changing(&keys, core.write_both(other, &changes, &writes)).await
                }
                None => core.changing(&keys, core.rows.write(&writes)).await,
            }
        });
        let outcome = |outcome: Result<Outcome, Conflict>| match outcome
            .inspect_err(|_| self.counts.add(Count::WriteError))?
        {
            Outcome::Stale(current) => {
                self.counts.add(Count::StaleWrite);
                Ok(WriteOutcome::Stale(current))
            }
            _ => Ok(WriteOutcome::Written),
        };
        Ok(outcomes.await?.into_iter().map(outcome).collect())
    }

    pub(crate) async fn evict(self: &Arc<Self>, key: String) -> Result<(), Failure> {
        let core = self.clone();
        self.to_the_end(async move {
            core.recheck().await;
            let evict = async {
                core.catch_up(&[&key]).await?;
                let mut outcome = Ok(());
                for key in core.in_each_version(&key) {
                    let evicted = core.rows.evict(&key).await?;
                    outcome =
                        outcome.and(evicted.map(drop).map_err(|it| Failure::conflict(&key, it)));
                }
                Ok(outcome)
            };
            core.changing(&[&key], evict).await?
        })
        .await
    }

    pub(crate) async fn purge(self: &Arc<Self>, key: String) -> Result<bool, Failure> {
        let core = self.clone();
        self.to_the_end(async move {
            core.recheck().await;
            let purge = async {
                let mut existed = false;
                for key in core.in_each_version(&key) {
                    existed |= core.rows.purge(&key).await?;
                }
                Ok(existed)
            };
            core.changing(&[&key], purge).await
        })
        .await
    }

    /// Drops the copies of `keys` before and after `call`, so that this instance reads its own writes.
    pub(crate) async fn changing<T>(
        &self,
        keys: &[&str],
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Failure> {
        let invalidate = || keys.iter().for_each(|key| self.local.invalidate(key));
        invalidate();
        let result = call.await.map_err(|error| self.unconfirmed(error));
        invalidate();
        result
    }

    pub(crate) fn unconfirmed(&self, error: Error) -> Failure {
        self.counts.add(Count::WriteError);
        let may_have_landed = error.may_have_landed();
        if may_have_landed {
            self.local.doubt();
        }
        Failure::Write { error, may_have_landed }
    }

    /// Runs `work` even if the caller stops waiting, or a write could land without its invalidations.
    async fn to_the_end<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, Failure>> + Send + 'static,
    ) -> Result<T, Failure> {
        self.runtime.spawn(work).await.unwrap_or_else(|ended| {
            let error = Error::Setting(format!("the runtime that it was built on: {ended}"));
            Err(Failure::Write { error, may_have_landed: true })
        })
    }
}
