//! How far a migration has come, whether a key version may go, and what to do next.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use ifnewer_store::Keyspace;
use ifnewer_store::metadata::Usage;
use serde::Serialize;

use crate::group::topic_snapshot::TopicSnapshot;
use crate::runtime::clock::now_ms;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::View;
use crate::view::metadata::floor::Floor;
use crate::view::partition_range::PartitionRange;

const MAX_FALLBACK_RATE: f64 = 0.05;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Phase {
    DualWrite,
    DualRead,
    /// A retirement is running, or was interrupted.
    Retiring,
    Done,
}

#[derive(Serialize)]
pub(crate) struct MigrationStatus {
    pub projection: String,
    pub phase: Phase,
    /// The key version to move to: the newest in the configuration.
    pub newest: u32,
    pub versions: BTreeMap<u32, VersionStatus>,
    /// The share of the topic that has been written to the newest version. It is `None` if Kafka
    /// was not asked.
    pub backfill: Option<f64>,
    /// The newest version has held keys, or lacks rows that neither the topic nor the old keys have.
    pub is_incomplete: bool,
    /// The share of the newest version's reads that an older version answered, if there were any
    /// reads.
    pub fallback_rate: Option<f64>,
    pub next: String,
}

#[derive(Default, Serialize)]
pub(crate) struct VersionStatus {
    /// Whether this configuration, the running consumers or an application writes the version.
    pub is_written: bool,
    pub is_retired: bool,
    /// It is retired, and some of its keys may have been neither removed nor made to expire.
    pub is_retiring: bool,
    /// How much longer the keys of a retired version may stay.
    #[serde(skip)]
    time_left: Duration,
    #[serde(flatten)]
    pub usage: Usage,
}

impl MigrationStatus {
    /// `keyspaces` are those of the newest version. Reads count within `window`.
    pub(crate) async fn take(
        view: &View,
        topic_snapshot: Option<&TopicSnapshot>,
        keyspaces: &[Keyspace],
        window: Duration,
    ) -> Result<Self> {
        let projection = &view.projection;
        let own = view.own_keyspace()?;
        let mut versions = BTreeMap::<u32, VersionStatus>::new();
        let partition_ranges =
            topic_snapshot.map_or(&[][..], |topic_snapshot| &topic_snapshot.partition_ranges);
        let consumed = partition_ranges
            .iter()
            .flat_map(|it| &it.recovery)
            .flat_map(|recovery| &recovery.key_versions);
        for version in consumed.chain(&view.key_versions.written()) {
            versions.entry(*version).or_default().is_written = true;
        }
        for keyspace in keyspaces {
            let usage =
                retry_while_unavailable(None, || view.store.usage(keyspace, window)).await?;
            for (version, more) in usage {
                let known = versions.entry(version).or_default();
                known.usage += more;
                known.is_written |= more.writes > 0;
            }
        }
        for (version, known) in
            retry_while_unavailable(None, || view.store.key_versions(&own)).await?
        {
            let status = versions.entry(version).or_default();
            status.is_retired = known.retired_ms.is_some();
            status.is_retiring = known.is_retiring;
            let left_ms = known.retired_ms.map_or(0, |gone_ms| gone_ms.saturating_sub(now_ms()));
            status.time_left = Duration::from_secs(u64::try_from(left_ms / 1000).unwrap_or(0));
        }
        let floors =
            Floor::read_all(view.metadata(), &keyspaces.iter().collect::<Vec<_>>()).await?;

        let newest = own.version();
        let Usage { hits, fallbacks, misses, .. } = versions.entry(newest).or_default().usage;
        let others = || versions.iter().filter(|(number, it)| **number != newest && !it.is_retired);
        let mut status = Self {
            projection: projection.name.clone(),
            phase: match others().map(|(_, it)| it.is_written).max() {
                _ if versions.values().any(|it| it.is_retiring) => Phase::Retiring,
                Some(true) => Phase::DualWrite,
                Some(false) => Phase::DualRead,
                None => Phase::Done,
            },
            newest,
            versions,
            backfill: topic_snapshot.map(|_| filled(partition_ranges, newest)),
            is_incomplete: floors
                .iter()
                .any(|floor| floor.loss.is_some() || floor.holds.stuck() > 0),
            fallback_rate: (hits + fallbacks + misses > 0)
                .then(|| fallbacks as f64 / (hits + fallbacks).max(1) as f64),
            next: String::new(),
        };
        status.next = status.advice();
        Ok(status)
    }

    /// Returns the reasons why `version` cannot be retired yet, each with its remedy, in the order
    /// in which to handle them.
    pub(crate) fn objections(&self, version: u32) -> Vec<String> {
        let newest = self.newest;
        let mut objections = Vec::new();
        let Some(old) = self.versions.get(&version).filter(|old| !old.is_retired) else {
            return objections;
        };
        match self.backfill {
            None => objections.push("the backfill's progress is unknown without [kafka]".into()),
            Some(share) if share < 1.0 => objections.push(format!(
                "the backfill of v{newest} is unfinished; keep ifnewer run going with this \
                 configuration"
            )),
            Some(_) if self.is_incomplete => objections.push(format!(
                "the backfill of v{newest} lacks rows; ifnewer status says how to mend that"
            )),
            Some(_) => {}
        }
        if old.usage.hits + old.usage.fallbacks + old.usage.misses > 0 {
            objections.push(format!("v{version} is still read; move its readers to dual read"));
        }
        if old.is_written {
            objections.push(format!(
                "v{version} is still written; once its readers have moved, set key_version = \
                 {newest}, restart the consumers, and move the applications that write it to dual \
                 read"
            ));
        }
        match self.fallback_rate {
            None => objections.push(format!(
                "the fallback rate is unknown, as no reader has reported on v{newest}; readers \
                 that do not use the library need --force"
            )),
            Some(rate) if rate > MAX_FALLBACK_RATE => objections.push(format!(
                "the fallback rate is {:.1}%, which is above 5%; wait for it to fall",
                100.0 * rate
            )),
            Some(_) => {}
        }
        objections
    }

    fn advice(&self) -> String {
        let name = &self.projection;
        let newest = self.newest;
        if let Some((old, status)) = self.versions.iter().find(|(_, it)| it.is_retiring) {
            let expire = match status.time_left.as_secs() {
                0 => String::new(),
                seconds => format!(" --expire {seconds}s"),
            };
            return format!(
                "the retirement of v{old} is unfinished; unless it is still running, run: ifnewer \
                 migrate {name} --retire {old}{expire}"
            );
        }
        let old = self.versions.iter().find(|(number, it)| **number != newest && !it.is_retired);
        match old.map(|(&old, _)| (old, self.objections(old).into_iter().next())) {
            Some((_, Some(objection))) => objection,
            Some((old, None)) => format!("run: ifnewer migrate {name} --retire {old}"),
            None => {
                let next = self.versions.keys().next_back().unwrap_or(&newest).saturating_add(1);
                format!("nothing; to change the shape, set key_version = [{newest}, {next}]")
            }
        }
    }
}

/// Returns the share of the topic that has been written to `version`. It is 1 only when every
/// partition is finished.
fn filled(partition_ranges: &[PartitionRange], version: u32) -> f64 {
    let mut done = 0;
    let mut total = 0;
    for PartitionRange { earliest, end, recovery, .. } in partition_ranges {
        let recovery =
            recovery.as_ref().filter(|recovery| recovery.key_versions.contains(&version));
        let (next, until) =
            match recovery.map(|recovery| (&recovery.backfill, recovery.rebuild_until)) {
                None => (0, *end),
                Some((Some(it), _)) if !it.is_done() && it.versions.contains(&version) => {
                    (it.next.min(it.until), it.until + 1)
                }
                Some((_, Some(until))) => (0, until),
                Some(_) => (*end, *end),
            };
        done += next.saturating_sub(*earliest);
        total += until.saturating_sub(*earliest).max(u64::from(next < until));
    }
    if done == total { 1.0 } else { done as f64 / total as f64 }
}
