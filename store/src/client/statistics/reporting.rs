//! Tells Redis how a store or a cache uses its key versions, and learns there of a retirement
//! and of the consumer's metadata.

use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::Usage;
use crate::client::{Core, Count, Id};

const PERIOD: Duration = Duration::from_secs(1);

/// Ends with the last handle.
pub(crate) async fn report<K: Id + Clone, V: Send + Sync + 'static>(core: Weak<Core<K, V>>) {
    let mut reported = [Usage::default(); 2];
    loop {
        tokio::time::sleep(PERIOD).await;
        let Some(core) = core.upgrade() else { return };
        core.report_usage(&mut reported).await;
        // If this fails, calls go by the last answer.
        let _ = core.learn().await;
        if let Some(other) = &core.other
            && let Ok(key_versions) = core.rows.store.key_versions(&core.keyspace).await
        {
            other.learn(&key_versions, &core.keyspace);
        }
    }
}

impl<K: Id + Clone, V: Send + Sync + 'static> Core<K, V> {
    /// A report that fails is dropped. A reader need not be allowed to write.
    async fn report_usage(self: &Arc<Self>, reported: &mut [Usage; 2]) {
        let count = |count| self.counts.get(count);
        let (hits, fallbacks) = (count(Count::RedisHit), count(Count::Fallback));
        let own = Usage {
            hits: hits.saturating_sub(fallbacks),
            fallbacks,
            misses: count(Count::Miss),
            writes: count(Count::Write),
        };
        let sums = [own, Usage { writes: count(Count::TwinWrite), ..Usage::default() }];
        let keyspaces =
            [&self.keyspace].into_iter().chain(self.other.iter().map(|it| &it.keyspace));
        for ((keyspace, mut more), reported) in keyspaces.zip(sums).zip(reported) {
            for ((kind, more), (_, reported)) in more.fields().into_iter().zip(reported.fields()) {
                *more = more.saturating_sub(*reported);
                *reported += *more;
                let (name, version) = (self.counts.name.clone(), keyspace.version().to_string());
                let labels = [("name", name), ("key_version", version), ("kind", kind.into())];
                metrics::counter!("ifnewer_library_key_version_total", &labels).increment(*more);
            }
            if more != Usage::default()
                && let Err(error) = self.rows.store.add_usage(keyspace, more).await
            {
                tracing::debug!("the use of {} is not reported: {error}", keyspace.prefix());
            }
        }
    }
}
