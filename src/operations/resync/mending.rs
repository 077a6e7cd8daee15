//! Decides what the consumers resync by themselves, and waits longer each time that it has not
//! helped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use tokio::time::Instant;

use super::{MAX_IDS, Resync, Turn, id_of};
use crate::view::metadata::floor::Floor;
use crate::view::metadata::holds::is_row_key;

const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(6 * 3600);
/// A run that must end gives up after this many attempts.
const LAST_ATTEMPT: u32 = 3;

/// Something that a resync may mend.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    /// The entity is incomplete since this time.
    Loss(i64),
    /// Keys are held that are too many to name, or whose ids are unknown.
    Table,
    /// The key of this id is held.
    Row(String),
}

#[derive(Debug, Clone, Copy, Default)]
struct Rest {
    attempts: u32,
    until: Option<Instant>,
}

impl Rest {
    fn is_over(&self) -> bool {
        self.until.is_none_or(|until| until <= Instant::now())
    }

    fn extend(&mut self) {
        let rest = FIRST_REST.saturating_mul(4_u32.saturating_pow(self.attempts));
        self.until = Some(Instant::now() + rest.min(LONGEST_REST));
        self.attempts = self.attempts.saturating_add(1);
    }
}

/// The attempts to mend one entity. Each need rests by itself, so that a key which cannot be mended
/// does not delay the others.
#[derive(Debug, Clone, Default)]
pub(crate) struct Attempts {
    needs: BTreeMap<Need, Rest>,
    /// After a failure, all needs rest.
    failures: Rest,
}

impl Attempts {
    /// Whether a run that must end has tried enough.
    pub(crate) fn are_exhausted(&self) -> bool {
        let is_exhausted = |rest: &Rest| rest.attempts >= LAST_ATTEMPT;
        is_exhausted(&self.failures)
            || !self.needs.is_empty() && self.needs.values().all(is_exhausted)
    }

    /// Takes in the current needs, and returns those that are not resting.
    fn due(&mut self, needs: BTreeSet<Need>) -> Vec<Need> {
        let rest = |need: Need| (need.clone(), self.needs.get(&need).copied().unwrap_or_default());
        self.needs = needs.into_iter().map(rest).collect();
        let due = self.needs.iter().filter(|(_, rest)| rest.is_over() && self.failures.is_over());
        due.map(|(need, _)| need.clone()).collect()
    }

    fn note(&mut self, tried: &[Need]) {
        for need in tried {
            self.needs.entry(need.clone()).or_default().extend();
        }
    }
}

impl Resync<'_> {
    /// Resyncs what is incomplete or held, unless that has been tried too recently.
    pub(crate) async fn mend(&self, attempts: &mut Attempts) -> Result<()> {
        let result = self.mend_if_due(attempts).await;
        if result.is_err() {
            attempts.failures.extend();
        }
        result
    }

    async fn mend_if_due(&self, attempts: &mut Attempts) -> Result<()> {
        if attempts.due(self.needs().await?).is_empty() {
            return Ok(());
        }
        let turn = self.await_turn().await?;
        // The consumers may have held more keys meanwhile, and another process may have mended them.
        let due = attempts.due(self.needs().await?);
        let result = self.serve(&turn, &due).await;
        turn.end().await?;
        result?;
        attempts.note(&due);
        attempts.failures = Rest::default();
        Ok(())
    }

    async fn serve(&self, turn: &Turn, needs: &[Need]) -> Result<()> {
        let ids = needs.iter().map(|need| match need {
            Need::Row(id) => Some(id.clone()),
            Need::Loss(_) | Need::Table => None,
        });
        if let Some(ids) = ids.collect::<Option<Vec<_>>>() {
            if ids.is_empty() {
                return Ok(());
            }
            tracing::info!("asking for the rows of {} held keys", ids.len());
            if self.resync_ids(turn, &ids).await?.is_some() {
                return Ok(());
            }
        }
        self.resync_table(turn, 0).await.map(drop)
    }

    async fn needs(&self) -> Result<BTreeSet<Need>> {
        let view = self.view();
        let mut needs = BTreeSet::new();
        for version in view.key_versions.written() {
            let keyspace = view.projection.identity.keyspace(self.entity, version)?;
            let floor = Floor::read(view.metadata(), &keyspace).await?;
            // The sweep that is due may end the loss and release the keys.
            if floor.cut.needs_sweep() {
                return Ok(BTreeSet::new());
            }
            needs.extend(floor.loss.as_ref().map(|loss| Need::Loss(loss.since_ms)));
            let held = floor.holds.mendable();
            if held > MAX_IDS as u64 {
                needs.insert(Need::Table);
            } else if held > 0 {
                let holds = view.metadata().holds(&keyspace);
                for number in floor.holds.pages() {
                    for (name, hold) in holds.page(number).await? {
                        if hold.reason().is_some_and(|reason| reason.is_mendable()) {
                            let id = id_of(&keyspace, &name).filter(|_| is_row_key(&name));
                            needs.insert(id.map_or(Need::Table, Need::Row));
                        }
                    }
                }
            }
        }
        Ok(needs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_that_stays_held_rests_ever_longer_and_delays_no_other() {
        let (stuck, new) = (Need::Row("1".into()), Need::Row("2".into()));
        let mut attempts = Attempts::default();
        let mut seconds_of_attempts = Vec::new();
        for second in 0..100 {
            let due = attempts.due([stuck.clone()].into());
            seconds_of_attempts.extend(due.iter().map(|_| second));
            attempts.note(&due);
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        assert_eq!(seconds_of_attempts, [0, 1, 5, 21, 85]);
        assert!(attempts.are_exhausted());
        assert_eq!(attempts.due([stuck, new.clone()].into()), [new]);
        assert!(!attempts.are_exhausted());
    }
}
