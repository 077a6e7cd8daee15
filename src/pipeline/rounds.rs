//! Reads a fixed set of records again, for as long as keys wait for another partition.
//!
//! The first reading has brought every partition's earlier records, so the next one may merge across
//! partitions. A key that has moved several times can need several rounds.

use anyhow::Result;

use crate::view::View;
use crate::view::metadata::hold::HoldReason;
use crate::view::topic::Topic;

/// A key cannot wait for more partitions than it has been in.
const MAX_ROUNDS: usize = 8;

/// Calls `read_again` while keys of `topics` are waiting.
pub(crate) async fn while_keys_wait(
    view: &View,
    topics: &[&Topic],
    mut read_again: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let mut last = u64::MAX;
    let mut fruitless = 0;
    for _ in 0..MAX_ROUNDS {
        let mut waiting = 0;
        for topic in topics {
            let floors = view.floors_of(topic).await?;
            waiting += floors.iter().map(|floor| floor.holds.of(HoldReason::Waiting)).sum::<u64>();
        }
        // The keys that wait for records outside these readings stay whatever is read.
        fruitless = if waiting < last { 0 } else { fruitless + 1 };
        if waiting == 0 || fruitless > 1 {
            break;
        }
        last = waiting;
        read_again().await?;
    }
    Ok(())
}
