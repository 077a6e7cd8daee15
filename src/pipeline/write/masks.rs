//! Applies a new mask or drop to the rows that are stored already. It needs no records.

use anyhow::{Result, anyhow};
use futures_util::future::try_join_all;
use ifnewer_connectors::{Action, Database, Mapping, json};
use ifnewer_store::{Condition, Entry, Keyspace, Outcome, Write};

use super::row_writer::RowWriter;
use super::sweep::Sweeper;
use crate::projection::Projection;
use crate::projection::shape::Shape;
use crate::runtime::retry::retry_while_unavailable;
use crate::view::metadata::mapping_history::MappingHistory;
use crate::view::rows::RowScan;
use crate::view::topic::Topic;

/// Hides columns in stored values.
pub(crate) struct StoredRowMask {
    mapping: Option<Mapping>,
    /// If this is set, each stored value is the value of this one column.
    attribute: Option<String>,
}

impl StoredRowMask {
    /// Hides what `shape` hides, in the rows of the keyspace that has this `history`.
    pub(crate) fn new(
        projection: &Projection,
        shape: &Shape,
        history: Option<&MappingHistory>,
    ) -> Result<Self> {
        let earlier = history.map_or(&[][..], MappingHistory::writers);
        let writers: Vec<_> = earlier.iter().chain([shape]).collect();
        let mapping = Mapping::new(&shape.for_stored_rows(&writers));
        Ok(Self {
            mapping: mapping.map_err(|problem| anyhow!(problem))?,
            attribute: projection.settings.attribute.clone(),
        })
    }

    /// Returns the masked value, or `None` if `value` has nothing to hide.
    pub(crate) fn apply(&mut self, value: &str) -> Option<String> {
        let mut row = String::new();
        if let Some(attribute) = &self.attribute {
            row.push('{');
            json::push_name(&mut row, attribute);
            row.extend([value, "}"]);
        }
        let row = if self.attribute.is_some() { &row } else { value };
        // A value that is no object has no columns.
        let mapped =
            self.mapping.as_mut()?.apply(Action::Put(row), None, Database::Unknown).ok()?;
        let Action::Put(masked) = mapped.action else { return None };
        let masked = match &self.attribute {
            Some(attribute) => json::member(masked, attribute).ok()?.unwrap_or("null"),
            None => masked,
        };
        (masked != value).then(|| masked.to_owned())
    }
}

/// Masks the stored rows of each key version of `topic` that needs it.
pub(crate) async fn apply_masks(writer: &RowWriter, topic: &Topic) -> Result<()> {
    let metadata = writer.view.metadata();
    let keyspaces: Vec<_> = topic.keyspaces.iter().collect();
    let histories = MappingHistory::read_all(metadata, &keyspaces).await?;
    for (index, history) in histories.iter().enumerate() {
        let keyspace = keyspaces[index];
        let output = &topic.outputs[index];
        let shape = writer.view.shape(output);
        let is_due = |history: &&MappingHistory| {
            output.key_version.takes_rows() && history.needs_masks() && history.current == shape
        };
        let Some(history) = history.as_ref().filter(is_due) else { continue };
        mask_keyspace(writer, topic, keyspace, &shape, Some(history)).await?;

        // Readers can fall back on a key version that is no longer written. It keeps its other
        // columns, but it must not show one that its mapping masks or drops.
        for (old, old_output) in topic.outputs.iter().enumerate() {
            let old_shape = writer.view.shape(old_output).without_keep();
            let key_version = &old_output.key_version;
            if !key_version.takes_rows()
                && key_version.takes_removals()
                && old_shape.hides_columns()
            {
                let old_history = histories[old].as_ref();
                mask_keyspace(writer, topic, keyspaces[old], &old_shape, old_history).await?;
            }
        }
        let finish = |stored: &mut Option<MappingHistory>| {
            if let Some(stored) = stored {
                stored.finish_masks(history.masks_requested);
            }
        };
        metadata.update(&MappingHistory::key(keyspace), finish).await?;
    }
    Ok(())
}

async fn mask_keyspace(
    writer: &RowWriter,
    topic: &Topic,
    keyspace: &Keyspace,
    shape: &Shape,
    history: Option<&MappingHistory>,
) -> Result<()> {
    let mut mask = StoredRowMask::new(&writer.view.projection, shape, history)?;
    let sweeper = Sweeper::new(writer, keyspace, topic.tombstone_ttl());
    let mut pages = RowScan::of(&writer.view, keyspace);
    let mut count = 0;
    while let Some(page) = pages.next_entries().await? {
        let mut masked = Vec::new();
        for (key, entry) in page {
            let Ok(Some(entry)) = entry else { continue };
            if let Some(value) = entry.value.as_deref().and_then(|value| mask.apply(value)) {
                masked.push((key, Entry { value: Some(value), ..entry }));
            }
        }
        let masked = pages.keep_own(masked, |entry| entry.origin).await?;
        let outcomes = rewrite(writer, topic, &masked).await?;
        for ((key, _), outcome) in masked.into_iter().zip(outcomes) {
            match outcome {
                Outcome::Written => count += 1,
                Outcome::Stale(_) => pages.read_again(key),
                Outcome::Gone => {}
            }
        }
    }
    if count > 0 {
        tracing::info!(
            "the masks and drops were applied to {count} rows of {}*",
            keyspace.prefix()
        );
        sweeper.sweep_below_floor().await?;
    }
    writer.view.metadata().drop_all_former_rows(keyspace).await
}

/// Stores the masked rows. Each keeps its version and its time to live. A row whose outcome is
/// stale must be read again.
async fn rewrite(
    writer: &RowWriter,
    topic: &Topic,
    rows: &[(String, Entry)],
) -> Result<Vec<Outcome>> {
    let ttls = rows
        .iter()
        .map(|(key, _)| retry_while_unavailable(None, || writer.view.store.time_to_live(key)));
    let ttls = try_join_all(ttls).await?;
    // A row that has just expired has no time to live either, and its version may still be there.
    if writer.view.projection.rows_expire() && ttls.contains(&None) {
        let keys: Vec<_> = rows.iter().map(|(key, _)| key.as_str()).collect();
        let now = retry_while_unavailable(None, || writer.view.store.versions(&keys)).await?;
        if now.iter().any(|head| !matches!(head, Ok(Some(head)) if head.has_value)) {
            return Ok(rows.iter().map(|(_, entry)| Outcome::Stale(entry.version)).collect());
        }
    }
    let writes = rows.iter().zip(ttls).map(|((key, entry), ttl)| Write {
        ttl,
        fence: topic.tombstone_ttl(),
        condition: Condition::Unchanged(Some(&entry.version)),
        ..entry.write_to(key)
    });
    let writes: Vec<_> = writes.collect();
    let outcomes = writer.write(&writes).await?;
    Ok(outcomes.into_iter().map(|outcome| outcome.unwrap_or(Outcome::Gone)).collect())
}
