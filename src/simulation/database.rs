//! A table that remembers every state that its rows have had.

use serde::{Deserialize, Serialize};

pub(super) type Id = u32;

/// A place in the write-ahead log. The first change has 1, and the empty table before it has 0.
pub(super) type Lsn = u64;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Row {
    pub id: Id,
    /// The change that gave the row this state.
    pub revision: Lsn,
    /// A large column, which PostgreSQL leaves out of an update that does not change it.
    pub body: String,
}

#[derive(Debug, Clone)]
pub(super) enum Operation {
    Insert(Row),
    Update(Row),
    UpdateKeepingBody(Row),
    /// The row of `from` becomes `row`.
    KeyChange {
        from: Id,
        row: Row,
        keeps_body: bool,
    },
    Delete(Id),
    Truncate,
}

#[derive(Debug, Clone)]
pub(super) struct Change {
    pub lsn: Lsn,
    pub time_us: i64,
    pub operation: Operation,
}

impl Change {
    /// What it leaves of the row `id`, if it concerns that row.
    fn result_for(&self, id: Id) -> Option<Option<&Row>> {
        match &self.operation {
            Operation::Truncate => Some(None),
            Operation::Delete(gone) | Operation::KeyChange { from: gone, .. } if *gone == id => {
                Some(None)
            }
            Operation::Delete(_) => None,
            Operation::Insert(row)
            | Operation::Update(row)
            | Operation::UpdateKeepingBody(row)
            | Operation::KeyChange { row, .. } => (row.id == id).then_some(Some(row)),
        }
    }
}

#[derive(Default)]
pub(super) struct Database {
    changes: Vec<Change>,
}

impl Database {
    pub(super) fn changes(&self) -> &[Change] {
        &self.changes
    }

    /// That of the last change.
    pub(super) fn lsn(&self) -> Lsn {
        self.changes.len() as Lsn
    }

    pub(super) fn is_truncate(&self, lsn: Lsn) -> bool {
        let change = self.changes[..lsn as usize].last();
        change.is_some_and(|change| matches!(change.operation, Operation::Truncate))
    }

    pub(super) fn row(&self, id: Id) -> Option<&Row> {
        self.row_at(id, self.lsn())
    }

    fn row_at(&self, id: Id, lsn: Lsn) -> Option<&Row> {
        self.changes[..lsn as usize].iter().rev().find_map(|change| change.result_for(id))?
    }

    /// The first place from `since` on at which the row had `state`. `None` is a row that is absent.
    pub(super) fn first_with(&self, id: Id, state: Option<&Row>, since: Lsn) -> Option<Lsn> {
        if self.row_at(id, since) == state {
            return Some(since);
        }
        let mut later = self.changes[since as usize..].iter();
        later.find(|change| change.result_for(id) == Some(state)).map(|change| change.lsn)
    }

    /// The row that had the id and the revision of `row`.
    pub(super) fn at_revision_of(&self, row: &Row) -> Option<Row> {
        self.changes.get(row.revision.checked_sub(1)? as usize)?.result_for(row.id)?.cloned()
    }

    /// Inserts or updates the row. With `keeps_body`, an update leaves the large column alone.
    pub(super) fn upsert(&mut self, id: Id, keeps_body: bool, now_ms: i64) {
        let revision = self.lsn() + 1;
        let row = Row { id, revision, body: format!("body {revision}") };
        let operation = match self.row(id) {
            None => Operation::Insert(row),
            Some(old) if keeps_body => {
                Operation::UpdateKeepingBody(Row { body: old.body.clone(), ..row })
            }
            Some(_) => Operation::Update(row),
        };
        self.commit(operation, now_ms);
    }

    /// Does nothing unless `from` has a row, and `to` has none.
    pub(super) fn change_key(&mut self, from: Id, to: Id, keeps_body: bool, now_ms: i64) {
        if let Some(old) = self.row(from).filter(|_| self.row(to).is_none()) {
            let row = Row { id: to, revision: self.lsn() + 1, body: old.body.clone() };
            self.commit(Operation::KeyChange { from, row, keeps_body }, now_ms);
        }
    }

    pub(super) fn delete(&mut self, id: Id, now_ms: i64) {
        if self.row(id).is_some() {
            self.commit(Operation::Delete(id), now_ms);
        }
    }

    pub(super) fn truncate(&mut self, now_ms: i64) {
        self.commit(Operation::Truncate, now_ms);
    }

    fn commit(&mut self, operation: Operation, now_ms: i64) {
        let earliest_us = self.changes.last().map_or(0, |last| last.time_us + 1);
        let time_us = earliest_us.max(now_ms * 1000);
        self.changes.push(Change { lsn: self.lsn() + 1, time_us, operation });
    }
}
