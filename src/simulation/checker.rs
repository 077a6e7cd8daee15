//! Holds Redis and the status against the history of the database.

use std::collections::{BTreeMap, BTreeSet};

use ifnewer_store::simulation::{ChangeCause, KeyChange, SimulatedRedis};
use ifnewer_store::{Entry, Version};

use super::database::{Database, Id, Lsn, Row};
use super::kafka::{Appended, Topic};
use super::trace::Trace;

const KEY_PREFIX: &str = "shop:item:v1:";

/// A broken rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub(super) enum Violation {
    #[error("a row is wrong: {0}")]
    WrongRow(String),
    #[error("a row went back: {0}")]
    StepBack(String),
    #[error("the status is live, but Redis is not right: {0}")]
    LiveButNotRight(String),
    #[error("a problem did not stay small: {0}")]
    NeedlessStop(String),
    #[error("a write has skipped the guard, which would have refused it: {0}")]
    Unguarded(String),
    #[error("something panicked: {0}")]
    Panic(String),
}

/// What a status of `live` promises.
pub(super) struct Promise {
    /// For each partition, the first record that Redis is not said to have.
    pub offsets: Vec<u64>,
    /// Redis also has every record from before this time.
    pub before_ms: i64,
}

pub(super) struct Checker {
    pub database: Database,
    /// The first one. Later ones may only be its consequences.
    pub violation: Option<Violation>,
    /// A repeat cannot be recognised once compaction has left a null without its delete event.
    pub allows_steps_back: bool,
    /// A partial change may have met an outdated row, which only a repair can notice.
    pub allows_outdated_merges: bool,
    pub has_outdated_merge: bool,
    /// When another program last removed each row. That takes up to 10 s to notice.
    pub removed_ms: BTreeMap<Id, i64>,
    /// How far each key has come since Redis last lost a write of it.
    reached: BTreeMap<Id, Lsn>,
    /// The keys that have lost a tombstone of this version, and have got nothing as new since.
    unguarded: BTreeMap<Id, Version>,
    /// The keys whose last write is the tombstone of a sweep, which keeps the row's version.
    swept: BTreeSet<Id>,
    trace: Trace,
}

impl Checker {
    pub(super) fn new(trace: Trace) -> Self {
        let (database, reached, unguarded, swept) = Default::default();
        Self {
            database,
            violation: None,
            allows_steps_back: false,
            allows_outdated_merges: false,
            has_outdated_merge: false,
            removed_ms: BTreeMap::new(),
            reached,
            unguarded,
            swept,
            trace,
        }
    }

    pub(super) fn report(&mut self, violation: Violation) {
        self.trace.add(format_args!("VIOLATION: {violation}"));
        self.violation.get_or_insert(violation);
    }

    /// A row may be late, but never wrong. This sees every change of every key.
    pub(super) fn check_change(&mut self, change: &KeyChange) {
        let KeyChange { key, before, after, cause, .. } = change;
        let shown = after.as_ref().map_or("nothing".into(), |entry| {
            format!("{} at {}", entry.value.as_deref().unwrap_or("a tombstone"), entry.version)
        });
        self.trace.add(format_args!("  Redis {key} holds {shown} ({cause:?})"));
        let Some(id) = id_of(key) else { return };

        let [old, new] = [before, after].map(|entry| entry.as_ref().map(|entry| entry.version));
        let is_behind = |lost: &Version| match new {
            Some(new) if new == *lost => !is_tombstone(after),
            Some(new) => new.is_newer_than(lost) != Ok(true),
            None => true,
        };
        if let Some(lost) = old.filter(|_| *cause == ChangeCause::Fault && is_tombstone(before)) {
            self.unguarded.entry(id).or_insert(lost);
        }
        self.unguarded.retain(|own, lost| *own != id || is_behind(lost));
        let was_swept = self.swept.remove(&id);
        if is_tombstone(after) && old == new && (was_swept || !is_tombstone(before)) {
            self.swept.insert(id);
        }
        let mut row = match row_of(after.as_ref()) {
            Ok(row) => row,
            Err(error) => return self.report(Violation::WrongRow(format!("{shown}: {error}"))),
        };
        if self.allows_outdated_merges
            && let Some(real) = row.as_ref().and_then(|row| self.database.at_revision_of(row))
        {
            self.has_outdated_merge |= row.as_ref() != Some(&real);
            row = Some(real);
        }
        let Some(first) = self.database.first_with(id, row.as_ref(), 0) else {
            return self.report(Violation::WrongRow(format!("row {id} never was {shown}")));
        };
        let reached = self.reached.get(&id).copied().unwrap_or(0);
        match self.database.first_with(id, row.as_ref(), reached) {
            _ if *cause == ChangeCause::Fault => self.reached.insert(id, first),
            Some(lsn) => self.reached.insert(id, lsn),
            None if self.allows_steps_back => self.reached.insert(id, first),
            // A consumer learns of another's TRUNCATE after its next write, and then takes that back.
            None if was_swept || self.database.is_truncate(reached) => {
                self.reached.insert(id, first)
            }
            None => {
                let what = format!("row {id} had come to {reached}, and now holds {shown}");
                self.report(Violation::StepBack(what));
                None
            }
        };
    }

    /// `live` means right: each key is at least as new as the records that Redis is said to have.
    pub(super) fn check_promise(
        &mut self,
        promise: &Promise,
        topic: &Topic,
        redis: &SimulatedRedis,
    ) {
        let mut records: Vec<(&Appended, bool)> = Vec::new();
        let deleted = topic.deleted_logs.iter().flat_map(|log| &log.records);
        records.extend(deleted.map(|it| (it, it.timestamp_ms < promise.before_ms)));
        for (partition, log) in topic.logs.iter().enumerate() {
            let next = promise.offsets.get(partition).copied().unwrap_or(0);
            for (offset, appended) in (0..).zip(&log.records) {
                let is_overdue =
                    appended.timestamp_ms < promise.before_ms && !appended.is_compacted;
                records.push((appended, offset < next || is_overdue));
            }
        }
        let ids: BTreeSet<_> = records.iter().filter_map(|(it, _)| it.record.id).collect();
        for id in ids {
            let row = stored_row(redis, id);
            // Until its tombstone is restored, a late writer can bring a deleted row back.
            if row.is_some() && self.unguarded.contains_key(&id) {
                continue;
            }
            if self.removed_ms.get(&id).is_some_and(|removed_ms| *removed_ms >= promise.before_ms) {
                continue;
            }
            let promised = self.promised_lsn(id, &records);
            if self.database.first_with(id, row.as_ref(), promised).is_none() {
                let what = format!("row {id} should have come to {promised}, and is {row:?}");
                return self.report(Violation::LiveButNotRight(what));
            }
        }
    }

    /// How far the row must have come, given each record and whether Redis is said to have it.
    fn promised_lsn(&self, id: Id, records: &[(&Appended, bool)]) -> Lsn {
        let own = || records.iter().filter(|(it, _)| it.record.id == Some(id));
        let is_pending = own().any(|(_, is_promised)| !is_promised);
        if is_pending && self.allows_steps_back {
            return 0;
        }
        // A record that was compacted away is made up for only by the later ones of its key.
        let rows =
            own().filter(|(it, is_promised)| *is_promised && !(is_pending && it.is_compacted));
        // A record that is still being written may not have met the TRUNCATE yet.
        let truncates = records
            .iter()
            .filter(|(it, is_promised)| it.record.id.is_none() && *is_promised && !is_pending);
        rows.chain(truncates).map(|(it, _)| it.record.lsn).max().unwrap_or(0)
    }

    /// The first deleted row whose tombstone Redis has lost and not got back, in words.
    pub(super) fn lost_tombstone(&self) -> Option<String> {
        let id = self.unguarded.keys().find(|&&id| self.database.row(id).is_none())?;
        Some(format!("the tombstone of row {id} was not restored"))
    }

    /// The first row in which Redis differs from the database, in words.
    pub(super) fn difference(&self, last_id: Id, redis: &SimulatedRedis) -> Option<String> {
        (1..=last_id).find_map(|id| {
            let (stored, expected) = (stored_row(redis, id), self.database.row(id));
            (stored.as_ref() != expected)
                .then(|| format!("row {id} is {stored:?} in Redis, and {expected:?} in the table"))
        })
    }
}

pub(super) fn id_of(key: &str) -> Option<Id> {
    key.strip_prefix(KEY_PREFIX)?.parse().ok()
}

fn is_tombstone(entry: &Option<Entry>) -> bool {
    entry.as_ref().is_some_and(|entry| entry.value.is_none())
}

fn row_of(entry: Option<&Entry>) -> serde_json::Result<Option<Row>> {
    entry.and_then(|entry| entry.value.as_deref()).map(serde_json::from_str).transpose()
}

/// A value that is no row was reported when it was written.
fn stored_row(redis: &SimulatedRedis, id: Id) -> Option<Row> {
    row_of(redis.entry(&format!("{KEY_PREFIX}{id}")).as_ref()).ok().flatten()
}
