//! Writes the rows that the watermarks prove to be newer with plain commands, and without the guard.

use ifnewer_core::Watermark;
use tokio::sync::{Mutex, MutexGuard};
use xxhash_rust::xxh3::xxh3_64;

use super::Store;
use crate::backend::Transaction;
use crate::backend::watched::DirectObstacle;
use crate::protocol::watermark::{Coverage, DirectTarget, KeyspaceFinder, KnownWatermarks, READY};
use crate::{Error, Log, Write};

/// A transaction is aborted by every checkpoint of the group, and then seldom a second time.
const ATTEMPTS: usize = 2;

/// One consumer's means to skip the guard. It makes one transaction at a time, in the order of the
/// calls, because a later batch would raise the watermarks above an earlier one.
pub struct DirectWriter {
    /// The name of the group's checkpoints.
    group: String,
    transaction: Mutex<Transaction>,
}

/// How many writes of a target have skipped the guard.
pub type DirectResult = Result<usize, DirectObstacle>;

/// The watermarks of a target from the start of their scan. Writers already raise them.
pub struct PendingWatermarks {
    target: DirectTarget,
    era: u64,
    token: String,
}

/// What the transactions of one batch have done.
pub(super) struct DirectBatch<'w> {
    pub is_written: Vec<bool>,
    pub results: Vec<DirectResult>,
    /// It is kept while the guard takes the other writes, which would abort the next transaction.
    _turn: Option<MutexGuard<'w, Transaction>>,
}

impl DirectWriter {
    /// `group` is the name under which the consumer's checkpoints are stored.
    pub fn new(group: String) -> Self {
        Self { group, transaction: Mutex::default() }
    }

    /// The writes must have distinct keys.
    pub(super) async fn write(
        &self,
        store: &Store,
        targets: &[DirectTarget],
        writes: &[Write<'_>],
    ) -> Result<DirectBatch<'_>, Error> {
        let mut transaction = self.transaction.lock().await;
        let mut is_written = vec![false; writes.len()];
        let mut results = Vec::new();
        for target in targets {
            let written = self.write_target(&mut transaction, store, target, writes).await;
            let written = written.map_err(Error::after_a_write)?;
            for &index in written.iter().flatten() {
                is_written[index] = true;
            }
            results.push(written.map(|indexes| indexes.len()));
        }
        let has_watermarks = results.iter().any(Result::is_ok);
        Ok(DirectBatch { is_written, results, _turn: has_watermarks.then_some(transaction) })
    }

    /// Returns the indexes of the writes that it has made.
    async fn write_target(
        &self,
        transaction: &mut Transaction,
        store: &Store,
        target: &DirectTarget,
        writes: &[Write<'_>],
    ) -> Result<Result<Vec<usize>, DirectObstacle>, Error> {
        let candidates = writes.iter().enumerate();
        let candidates: Vec<_> =
            candidates.filter_map(|(at, it)| Some((at, target.candidate(it)?))).collect();
        let mut logs: Vec<_> = candidates.iter().map(|(_, change)| change.log()).collect();
        logs.dedup();
        logs.sort_unstable();
        logs.dedup();
        for _ in 0..ATTEMPTS {
            let (texts, era) = match self.watch(transaction, store, target, &logs).await? {
                Ok(watched) => watched,
                Err(obstacle) => return Ok(Err(obstacle)),
            };
            let Some(mut known) = KnownWatermarks::parse(&target.header(era, READY), &logs, &texts)
            else {
                return Ok(Err(DirectObstacle::Unknown));
            };
            let admitted = candidates.iter().filter(|(_, change)| known.admit(change));
            let indexes: Vec<_> = admitted.map(|(index, _)| *index).collect();
            if indexes.is_empty() {
                break;
            }
            let rows: Vec<_> = indexes.iter().map(|&index| &writes[index]).collect();
            match transaction
                .commit(&store.backend, store.layout, &rows, known.raised(target))
                .await?
            {
                Ok(true) => return Ok(Ok(indexes)),
                Ok(false) => {}
                Err(obstacle) => return Ok(Err(obstacle)),
            }
        }
        Ok(Ok(Vec::new()))
    }

    /// Returns the texts of the stray watermark and of those of `logs`, and the current era.
    async fn watch(
        &self,
        transaction: &mut Transaction,
        store: &Store,
        target: &DirectTarget,
        logs: &[Log],
    ) -> Result<Result<(Vec<Option<String>>, u64), DirectObstacle>, Error> {
        let mut keys = vec![target.stray_key()];
        keys.extend(logs.iter().map(|&log| target.log_key(log)));
        let watched = transaction.watch(&store.backend, &keys, &self.group, &target.logs).await?;
        Ok(watched.and_then(|watched| {
            if watched.has_first_release {
                return Err(DirectObstacle::FirstRelease);
            }
            // Only this group's checkpoints show a consumer of the first release.
            let era = xxh3_64(format!("{} {}", self.group, watched.era).as_bytes());
            Ok((watched.watermarks, era))
        }))
    }

    /// Replaces the target's watermarks with empty ones that are not ready. A scan of all its rows
    /// must follow. The obstacle is `Unknown` if another writer has come between.
    pub async fn begin_scan(
        &self,
        store: &Store,
        target: DirectTarget,
    ) -> Result<Result<PendingWatermarks, DirectObstacle>, Error> {
        let mut transaction = self.transaction.lock().await;
        let era = match self.watch(&mut transaction, store, &target, &[]).await? {
            Ok((_, era)) => era,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let token = format!("{:016x}", rand::random::<u64>());
        let empty = Watermark::default();
        let mut texts =
            vec![(target.stray_key(), format!("{empty} {}", target.header(era, &token)))];
        texts.extend(target.logs.iter().map(|&log| (target.log_key(log), empty.to_string())));
        let has_begun = transaction.commit(&store.backend, store.layout, &[], texts).await?;
        let pending = PendingWatermarks { target, era, token };
        Ok(has_begun
            .and_then(|has_begun| has_begun.then_some(pending).ok_or(DirectObstacle::Unknown)))
    }
}

impl PendingWatermarks {
    /// Adds what the scan has `found`, and makes them ready. It returns false if they were lost or
    /// replaced meanwhile. After an error the scan must begin again, as Redis may have failed over.
    pub async fn finish(self, store: &Store, found: &Coverage) -> Result<bool, Error> {
        let Self { target, era, token } = self;
        let headers = [&*target.header(era, &token), &*target.header(era, READY)];
        let raises = found.raises(&target.keyspace);
        Transaction::replace_header(&store.backend, &target.stray_key(), headers, raises).await
    }
}

impl Store {
    /// Returns a handle whose writes raise the watermarks of the keyspaces that `finder` names.
    /// Every writer of a keyspace that a [`DirectWriter`] writes must use such a handle.
    #[doc(hidden)]
    pub fn raising_watermarks(&self, finder: KeyspaceFinder) -> Self {
        Self { keyspace_finder: Some(finder), ..self.clone() }
    }
}
