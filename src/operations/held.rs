//! Lists the held keys, releases them on request, and reviews them for the consumers.

use anyhow::Result;
use ifnewer_store::Keyspace;
use serde::Serialize;

use crate::pipeline::write::holding::release_outdated;
use crate::pipeline::write::row_writer::RowWriter;
use crate::view::View;
use crate::view::metadata::hold::{Hold, HoldReason, Lack};
use crate::view::topic::Topic;

/// A held key, and the first record that it lacks.
#[derive(Serialize)]
pub(crate) struct HeldKey {
    pub key: String,
    pub reason: HoldReason,
    pub topic: Option<String>,
    pub partition: u32,
    pub offset: u64,
}

/// Gives `each` the held keys of `keyspace`, without holding many of them in memory.
pub(crate) async fn list(
    view: &View,
    keyspace: &Keyspace,
    mut each: impl FnMut(HeldKey) -> Result<()>,
) -> Result<()> {
    let holds = view.metadata().holds(keyspace);
    for number in holds.counts().await?.pages() {
        let mut lacks = Vec::new();
        for (key, hold) in holds.page(number).await? {
            lacks.extend(
                hold.lacks().iter().max_by_key(|lack| lack.reason).map(|lack| (key, *lack)),
            );
        }
        let logs: Vec<_> = lacks.iter().map(|(_, lack)| (keyspace, lack.first.log())).collect();
        for ((key, Lack { reason, first, .. }), topic) in
            lacks.into_iter().zip(view.metadata().topics_of(&logs).await?)
        {
            each(HeldKey {
                key,
                reason,
                topic,
                partition: first.log().partition(),
                offset: first.offset(),
            })?;
        }
    }
    Ok(())
}

/// Releases the keys with these `names` as they are, and counts those that were held.
pub(crate) async fn release(view: &View, keyspace: &Keyspace, names: &[&str]) -> Result<usize> {
    let holds = view.metadata().holds(keyspace);
    let count = holds.read(names).await?.iter().filter(|hold| hold.reason().is_some()).count();
    holds.update(names, |_, hold| *hold = Hold::default()).await?;
    Ok(count)
}

/// Ends the holds whose cause has gone without a new record, as when another program's data was
/// deleted or a repair has written the key.
pub(crate) async fn review(writer: &RowWriter, topic: &Topic) -> Result<()> {
    let view = &writer.view;
    for (keyspace, _) in topic.written() {
        let holds = view.metadata().holds(keyspace);
        for number in holds.counts().await?.pages() {
            let page = holds.page(number).await?;
            let names: Vec<_> = page.iter().map(|(name, _)| name.as_str()).collect();
            release_outdated(view, keyspace, &names).await?;

            let foreign =
                page.iter().filter(|(_, hold)| hold.reason() == Some(HoldReason::Foreign));
            let freed =
                writer.without_foreign_data(foreign.map(|(key, _)| key.as_str()).collect()).await?;
            holds.update(&freed, |_, hold| reopen(view, hold)).await?;

            // No consumer reads the log of an earlier topic or a file again.
            let is_former = |lack: &Lack| {
                let log = lack.first.log();
                !view.projection.merges_topics() && log != topic.log(log.partition().cast_signed())
            };
            let is_orphan = |lack: &Lack| lack.reason == HoldReason::Waiting && is_former(lack);
            let orphans = page.iter().filter(|(_, hold)| hold.lacks().iter().any(is_orphan));
            let orphans: Vec<_> = orphans.map(|(name, _)| name.as_str()).collect();
            let give_up = |_, hold: &mut Hold| {
                hold.change_reason(HoldReason::Waiting, HoldReason::MissingBase, is_former);
            };
            holds.update(&orphans, give_up).await?;
        }
    }
    Ok(())
}

/// Has the consumers read the records again that another program's data was in the way of.
fn reopen(view: &View, hold: &mut Hold) {
    if view.projection.settings.is_cache() {
        hold.release_if(|lack| lack.reason == HoldReason::Foreign);
    }
    hold.change_reason(HoldReason::Foreign, HoldReason::Waiting, |_| true);
}
