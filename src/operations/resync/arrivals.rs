//! Compares the records that follow a signal with the number of rows that the connector has read.
//!
//! A notification can overtake the rows, and a crash can lose them, so only the table's own topic
//! shows that they have arrived. The connector sends each row that it has read, unless a change of
//! that row is sent in its place.

use foldhash::HashMap;
use ifnewer_connectors::RowEvent;

use super::scan::Scan;

/// Beyond this many record keys, the bounds on the number of arrived rows grow wider instead.
const MAX_KEYS: usize = 900_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arrival {
    /// Some rows are certainly missing.
    Lacking,
    /// All rows may have arrived, but other records could hide that some are missing.
    Plausible,
    /// Every row that was read is accounted for.
    Exact,
}

#[derive(Default)]
pub(super) struct Arrivals {
    pub snapshot_rows: u64,
    /// What is known of each record key, by its hash.
    keys: HashMap<u64, RowEvent>,
    /// The changes of keys for which `keys` had no room.
    untracked_changes: u64,
}

impl Arrivals {
    pub(super) fn add(&mut self, key_hash: u64, event: RowEvent) {
        self.snapshot_rows += u64::from(event == RowEvent::Snapshot);
        let has_room = self.keys.len() < MAX_KEYS;
        match self.keys.get_mut(&key_hash) {
            Some(RowEvent::Snapshot) => {}
            Some(_) if event == RowEvent::Update => {}
            Some(known) => *known = event,
            None if has_room => _ = self.keys.insert(key_hash, event),
            None => self.untracked_changes += u64::from(event != RowEvent::Snapshot),
        }
    }

    pub(super) fn judge(&self, scan: &Scan) -> Arrival {
        let count = |wanted| self.keys.values().filter(|&&event| event == wanted).count() as u64;
        // A row that has only been updated existed all the time, so the scan has read it. One that
        // was created or deleted may or may not have been there.
        let at_least = self.snapshot_rows + count(RowEvent::Update);
        let at_most =
            at_least + count(RowEvent::Other) + count(RowEvent::Unknown) + self.untracked_changes;
        // More rows than were read come from an earlier snapshot, or from before a restart of the
        // connector, which counts from zero again. They could stand in for missing ones.
        if scan.is_empty() || scan.has_read(at_least) {
            Arrival::Exact
        } else if scan.least_rows() <= at_most {
            Arrival::Plausible
        } else {
            Arrival::Lacking
        }
    }
}

#[cfg(test)]
mod tests {
    use ifnewer_connectors::RowEvent::{Other, Snapshot, Update};

    use super::Arrival::{Exact, Lacking, Plausible};
    use super::*;

    #[test]
    fn only_an_exact_count_proves_that_two_rows_have_arrived() {
        for (records, expected) in [
            (&[(1, Snapshot), (2, Snapshot), (3, Other)][..], Exact),
            (&[(1, Snapshot), (2, Update), (2, Update)], Exact),
            (&[(1, Update), (1, Snapshot), (1, Update), (1, Other)], Lacking),
            (&[(1, Snapshot), (3, Other), (3, Update)], Plausible),
            (&[(1, Snapshot), (3, Update), (3, Other)], Plausible),
            (&[(1, Snapshot), (2, Snapshot), (1, Snapshot)], Plausible),
        ] {
            let mut arrivals = Arrivals::default();
            for &(key, event) in records {
                arrivals.add(key, event);
            }
            let mut scan = Scan::default();
            scan.set_count(2, 0);
            assert_eq!(arrivals.judge(&scan), expected, "{records:?}");
        }
    }
}
