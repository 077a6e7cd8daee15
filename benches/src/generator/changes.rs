//! The order of a topic's changes, and the state they leave.
//!
//! A row's `qty` is the number of records in its partition up to its last change. Each partition
//! has a small *marker* row that changes in every 256th record, more often among huge rows, and in
//! the last. So reading the markers from Redis tells how far any consumer has written.

use rand::{Rng, SeedableRng, rngs::SmallRng};

use super::Row;
use super::keys::{marker_ids, partitions};
use crate::workload::{Shape, Table, Traffic};

const SEED: u64 = 1;

#[derive(Clone, Copy, PartialEq)]
pub enum Op {
    Read,
    Create,
    Update,
    Delete,
    /// The null value that follows a delete.
    Tombstone,
}

pub struct Change {
    pub op: Op,
    pub row: Row,
    pub partition: u32,
}

/// What a consumer of the topic is checked and timed against.
pub struct Plan {
    /// The final row of each id, if it has one.
    pub rows: Vec<Option<Row>>,
    /// Each partition's records before the steady state: its snapshot, if updates follow.
    pub warm_up: Vec<u32>,
    /// Each partition's records.
    pub ends: Vec<u32>,
}

/// Passes each change to `emit`, in the order of the database's log.
pub fn generate(shape: &Shape, emit: impl FnMut(&Change)) -> Plan {
    let (keys, warm_up) = match shape.traffic {
        Traffic::Snapshot => (shape.records, shape.records / 5),
        Traffic::Deletes => (shape.records / 3, shape.records / 3),
        _ => (shape.records / 2, shape.records / 2),
    };
    let markers = marker_ids(shape);
    let first_id = markers.iter().max().map_or(0, |id| id + 1);
    let mut log = Log {
        emit,
        markers,
        partitions: partitions(shape).take((first_id + keys) as usize).collect(),
        marker_every: if shape.row_bytes < 100_000 { 256 } else { 32 },
        plan: Plan {
            rows: vec![None; (first_id + keys) as usize],
            warm_up: Vec::new(),
            ends: vec![0; shape.partitions as usize],
        },
    };
    for n in 0..keys {
        log.append(Op::Read, first_id + n, false);
        if n + 1 == warm_up {
            log.plan.warm_up = log.plan.ends.clone();
        }
    }

    let mut rng = SmallRng::seed_from_u64(SEED);
    let skewed = shape.traffic == Traffic::Skewed;
    let changes = if shape.traffic == Traffic::Deletes { keys } else { shape.records - keys };
    for n in 0..changes {
        let id = first_id
            + match shape.traffic {
                Traffic::Skewed => f64::from(keys).powf(rng.random()) as u32 - 1,
                Traffic::HotKey => 0,
                Traffic::Deletes => n,
                _ => rng.random_range(0..keys),
            };
        if log.plan.rows[id as usize].is_none() {
            log.append(Op::Create, id, false);
        } else if shape.traffic == Traffic::Deletes || skewed && rng.random_ratio(1, 10) {
            log.append(Op::Delete, id, false);
        } else {
            let keep_note = shape.table == Table::Toast && rng.random_ratio(9, 10);
            log.append(Op::Update, id, keep_note);
        }
    }
    (0..shape.partitions).for_each(|partition| log.mark(partition));
    log.plan
}

struct Log<F> {
    emit: F,
    markers: Vec<u32>,
    /// The partition of each id.
    partitions: Vec<u32>,
    marker_every: u32,
    plan: Plan,
}

impl<F: FnMut(&Change)> Log<F> {
    fn partition(&self, id: u32) -> u32 {
        self.partitions[id as usize]
    }

    fn append(&mut self, op: Op, id: u32, keep_note: bool) {
        let partition = self.partition(id);
        let every = self.marker_every;
        let stride = |plan: &Plan| plan.ends[partition as usize] / every;
        let before = stride(&self.plan);
        self.record(op, id, keep_note);
        if op == Op::Delete {
            self.record(Op::Tombstone, id, false);
        }
        if stride(&self.plan) > before {
            self.mark(partition);
        }
    }

    fn mark(&mut self, partition: u32) {
        self.record(Op::Update, self.markers[partition as usize], false);
    }

    fn record(&mut self, op: Op, id: u32, keep_note: bool) {
        let partition = self.partition(id);
        let end = &mut self.plan.ends[partition as usize];
        *end += 1;
        let stored = &mut self.plan.rows[id as usize];
        let mut row = Row::new(id, *end);
        if id == self.markers[partition as usize] {
            row.note_revision = None;
        } else if let (true, Some(old)) = (keep_note, &stored) {
            row.note_revision = old.note_revision;
        }
        *stored = (!matches!(op, Op::Delete | Op::Tombstone)).then_some(row);
        (self.emit)(&Change { op, row, partition });
    }
}
