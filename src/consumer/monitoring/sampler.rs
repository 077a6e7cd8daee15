//! Keeps the samples of rows up to date, and requests a repair when sampled rows have vanished.
//!
//! For each topic, the consumer that holds partition 0 does this. A sample is filled from recent
//! writes while it is short, and a slow SCAN keeps exchanging its rows, so that it stands for the
//! whole table. A row that is written again leaves the sample, because its next change would hide
//! that it had vanished.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::Keyspace;
use ifnewer_store::consumer::ScanPosition;
use ifnewer_store::metadata::Kind;
use tokio::time::Instant;
use tracing::{error, warn};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::metadata::repair::RepairCause;
use crate::view::metadata::sample::{Fate, LONGEST_KEY, SAMPLE_SIZE, Sample, SampledRow};
use crate::view::partition::Partition;
use crate::view::recent_rows::RecentRow;
use crate::view::rows::{is_row, next_page};

const INTERVAL: Duration = Duration::from_secs(2);
/// One page of the SCAN exchanges this many rows of a full sample.
const EXCHANGED_ROWS: usize = 4;
/// One page of the SCAN goes to at most this many samples, however many tables there are.
const SAMPLES_PER_PAGE: usize = 4;

#[derive(Default)]
pub(crate) struct Sampler {
    last_round: Option<Instant>,
    rounds: u64,
    /// The prefix that is being scanned, and how far.
    scan: Option<(String, ScanPosition)>,
    /// Each sample's count of purges in the last round, by its key.
    purges: BTreeMap<String, u64>,
}

/// A keyspace that this consumer watches.
struct Watched<'a> {
    keyspace: &'a Keyspace,
    /// This consumer's partitions that write to it.
    partitions: Vec<&'a Partition>,
}

impl Sampler {
    /// Makes the next call of [`Self::tend`] do a round.
    pub(crate) fn hurry(&mut self) {
        self.last_round = None;
    }

    /// Does a round if one is due, and returns whether it has requested a repair.
    pub(crate) async fn tend(
        &mut self,
        view: &View,
        group: &str,
        partitions: &[Arc<Partition>],
    ) -> bool {
        let watched = watched_keyspaces(partitions);
        let is_due = self.last_round.is_none_or(|last| last.elapsed() >= INTERVAL);
        if !is_due || watched.is_empty() || !view.is_sampled() {
            return false;
        }
        self.last_round = Some(Instant::now());
        self.rounds += 1;
        self.round(view, group, &watched).await.unwrap_or_else(|error| {
            warn!("cannot check whether rows have vanished from Redis: {error:#}");
            false
        })
    }

    async fn round(&mut self, view: &View, group: &str, watched: &[Watched<'_>]) -> Result<bool> {
        let keyspaces: Vec<_> = watched.iter().map(|it| it.keyspace).collect();
        let stored = view.samples(&keyspaces).await?;
        let mut samples = stored.clone();
        for (watched, sample) in watched.iter().zip(&mut samples) {
            self.add_recent_rows(watched, sample);
        }
        let fates = view.fates(group, &keyspaces, &samples).await?;
        let mut has_requested = false;
        for ((keyspace, sample), fates) in keyspaces.iter().zip(&mut samples).zip(fates) {
            let sampled = sample.rows.len();
            let vanished = apply_fates(sample, &fates);
            if vanished > 0 {
                error!(
                    "{vanished} of {sampled} sampled rows of {} have vanished from Redis; restoring \
                     the rows from the topic. Find out what deletes these keys",
                    keyspace.key_pattern()
                );
                view.metadata().request_repair(keyspace, RepairCause::Vanished).await?;
                has_requested = true;
            }
        }
        self.add_scanned_rows(view, &keyspaces, &mut samples).await?;

        for ((watched, sample), stored) in watched.iter().zip(&samples).zip(&stored) {
            if sample != stored {
                view.store_sample(watched.keyspace, sample).await?;
            }
            if sample.rows.len() < SAMPLE_SIZE {
                for partition in &watched.partitions {
                    partition.recent_rows.ask_for_more();
                }
            }
        }
        Ok(has_requested)
    }

    fn add_recent_rows(&mut self, watched: &Watched<'_>, sample: &mut Sample) {
        // A purge cannot reach the rows that wait here, so after one they are not used.
        let known = self.purges.insert(Kind::Sample.key(watched.keyspace), sample.purges);
        let has_been_purged = known.unwrap_or(0) != sample.purges;
        for partition in &watched.partitions {
            for row in partition.recent_rows.take(watched.keyspace.version()) {
                if !has_been_purged && sample.rows.len() < SAMPLE_SIZE {
                    sample.rows.entry(row.key).or_insert_with(|| SampledRow::new(row.origin));
                }
            }
        }
    }

    /// Scans one page, and gives its rows to some of the samples. The short ones come first.
    async fn add_scanned_rows(
        &mut self,
        view: &View,
        keyspaces: &[&Keyspace],
        samples: &mut [Sample],
    ) -> Result<()> {
        let seed = self.rounds;
        let rank = |text: &str| xxh3_64_with_seed(text.as_bytes(), seed);
        let mut page = self.next_page(view, common_prefix(keyspaces)).await?;
        page.sort_by_cached_key(|key| rank(key));

        let mut takers: Vec<_> = keyspaces.iter().zip(samples).collect();
        takers.retain(|(keyspace, sample)| page.iter().any(|key| is_new(keyspace, sample, key)));
        takers.sort_by_key(|(it, sample)| (sample.rows.len() >= SAMPLE_SIZE, rank(it.prefix())));
        for (keyspace, sample) in takers.into_iter().take(SAMPLES_PER_PAGE) {
            let attributes = view.metadata().attributes(&view.projection, keyspace).await?;
            let wanted = SAMPLE_SIZE.saturating_sub(sample.rows.len()).max(EXCHANGED_ROWS);
            let keys = page.iter().map(String::as_str).filter(|key| {
                is_new(keyspace, sample, key) && is_row(view, keyspace, &attributes, key)
            });
            // Some of the keys are tombstones, so more are read than are wanted.
            let keys: Vec<_> = keys.take(4 * wanted).collect();
            let heads = retry_while_unavailable(None, || view.store.versions(&keys)).await?;
            let live = keys.into_iter().zip(heads).filter_map(|(key, head)| {
                let origin = head.ok()?.filter(|head| head.has_value)?.origin?;
                Some((key.to_owned(), SampledRow::new(origin)))
            });
            let live: Vec<_> = live.take(wanted).collect();

            // The rows that have raised an alarm stay until they are back.
            let mut leaving: Vec<_> = sample.rows.keys().cloned().collect();
            leaving.retain(|key| sample.rows[key].alarms == 0);
            leaving.sort_by_cached_key(|key| rank(key));
            for (key, row) in live {
                if sample.rows.len() >= SAMPLE_SIZE {
                    let Some(old) = leaving.pop() else { break };
                    sample.rows.remove(&old);
                }
                sample.rows.insert(key, row);
            }
        }
        Ok(())
    }

    /// Returns the next page of a scan that begins again whenever it has ended.
    async fn next_page(&mut self, view: &View, prefix: &str) -> Result<Vec<String>> {
        if let Some((_, position)) = self.scan.take().filter(|(scanned, _)| scanned == prefix) {
            let mut scan = view.store.scan(prefix).resume(position);
            if let Some(page) = next_page(&mut scan).await? {
                self.scan = Some((prefix.to_owned(), scan.position()));
                return Ok(page);
            }
        }
        let mut scan = view.store.scan(prefix);
        let page = next_page(&mut scan).await?;
        self.scan = Some((prefix.to_owned(), scan.position()));
        Ok(page.unwrap_or_default())
    }
}

/// Fills short samples with the first rows of new readings. Every member does this before it saves
/// checkpoints, or rows could count as written, and vanish, before any sample knows of them.
pub(crate) async fn seed_samples(view: &View, partitions: &[Arc<Partition>]) -> Result<()> {
    let mut seeds: BTreeMap<String, Vec<RecentRow>> = BTreeMap::new();
    for partition in partitions.iter().filter(|_| view.is_sampled()) {
        for row in partition.recent_rows.first() {
            let keyspace =
                partition.topic.keyspaces.iter().find(|it| it.version() == row.key_version);
            let Some(keyspace) = keyspace else { continue };
            seeds.entry(Kind::Sample.key(keyspace)).or_default().push(row);
        }
    }
    for (key, rows) in seeds {
        let seed = |sample: &mut Sample| {
            // A purge may have removed one of these rows. A sample that knows of one is not new.
            let room =
                if sample.purges == 0 { SAMPLE_SIZE.saturating_sub(sample.rows.len()) } else { 0 };
            for row in rows.iter().take(room) {
                sample.rows.entry(row.key.clone()).or_insert_with(|| SampledRow::new(row.origin));
            }
        };
        view.metadata().update(&key, seed).await?;
    }
    Ok(())
}

/// Returns the written keyspaces of the topics whose partition 0 is being read here.
fn watched_keyspaces(partitions: &[Arc<Partition>]) -> Vec<Watched<'_>> {
    let open = partitions.iter().filter(|it| it.checkpoint().is_some() && !it.is_void());
    let mut watched: BTreeMap<&str, Watched<'_>> = BTreeMap::new();
    for first in open.clone().filter(|partition| partition.number == 0) {
        for (keyspace, _) in first.topic.written() {
            watched.insert(keyspace.prefix(), Watched { keyspace, partitions: Vec::new() });
        }
    }
    for partition in open {
        for (keyspace, _) in partition.topic.written() {
            if let Some(watched) = watched.get_mut(keyspace.prefix()) {
                watched.partitions.push(partition);
            }
        }
    }
    watched.into_values().collect()
}

/// Drops the rows that have changed, and counts those that have vanished.
fn apply_fates(sample: &mut Sample, fates: &[Fate]) -> usize {
    let mut each = fates.iter();
    sample.rows.retain(|_, row| {
        match each.next() {
            Some(Fate::Unchanged) => row.alarms = 0,
            Some(Fate::Vanished) => row.alarms += 1,
            Some(Fate::Unconfirmed) => {}
            Some(Fate::Changed) | None => return false,
        }
        true
    });
    fates.iter().filter(|fate| **fate == Fate::Vanished).count()
}

/// Whether `key` could join the sample of `keyspace`.
fn is_new(keyspace: &Keyspace, sample: &Sample, key: &str) -> bool {
    key.starts_with(keyspace.prefix()) && key.len() <= LONGEST_KEY && !sample.rows.contains_key(key)
}

fn common_prefix<'a>(keyspaces: &[&'a Keyspace]) -> &'a str {
    let mut common = keyspaces[0].prefix();
    for keyspace in keyspaces {
        let pairs = common.bytes().zip(keyspace.prefix().bytes());
        let len = pairs.take_while(|(own, other)| own == other).count();
        common = &common[..common.floor_char_boundary(len)];
    }
    common
}
