//! The ends at which `--until-end` stops.

use super::assignment::{Assignment, Held};
use super::catalog::Topics;
use super::offsets::place;
use super::{Catalog, Offsets};
use crate::pipeline::Pass;

/// A partition is dropped from it once another member has committed its end.
pub(super) struct Goal(pub Offsets);

impl Goal {
    fn end(&self, held: &Held) -> u64 {
        self.0.get(&place(&held.partition)).copied().unwrap_or(0)
    }

    /// Whether all that is left of this member's part is for Redis to vouch for it.
    pub(super) fn is_near(&self, assignment: &Assignment<'_>) -> bool {
        assignment.all().iter().all(|held| held.partition.confirmed() >= self.end(held))
    }

    /// The partitions of other members are judged by their commits.
    pub(super) fn is_reached(
        &mut self,
        assignment: &mut Assignment<'_>,
        catalog: &Catalog,
        topics: &Topics,
    ) -> bool {
        let is_done = |held: &Held| {
            let partition = &held.partition;
            let has_arrived = partition.certified().is_some_and(|it| it.offset >= self.end(held));
            let has_arrived = has_arrived && !partition.memo().is_backfilling();
            partition.is_stopped()
                || has_arrived && held.is_reading() && partition.pass == Pass::Whole
        };
        if !assignment.all().iter().all(is_done) {
            return false;
        }
        let others =
            self.0.iter().filter(|&(place, &end)| end > 0 && assignment.get(place).is_none());
        let mut others: Vec<_> = others.map(|(place, _)| place.clone()).collect();
        for (place, commit) in catalog.committed(&others, topics).unwrap_or_default() {
            if commit.offset >= self.0[&place]
                && commit.note.is_none_or(|it| !it.memo.is_backfilling())
            {
                self.0.remove(&place);
                others.retain(|other| *other != place);
            }
        }
        others.is_empty()
    }
}
