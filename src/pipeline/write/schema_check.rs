//! Compares the records that show a new table, key order or column with what earlier ones showed.

use std::sync::Arc;

use anyhow::Result;

use crate::pipeline::resolve::batch::{Batch, Fault};
use crate::pipeline::resolve::refusal::Refusal;
use crate::view::View;
use crate::view::metadata::known_schema::{KnownSchema, schema_key};
use crate::view::topic::Topic;

/// Checks the batch's records that show something new. Those that it refuses become the batch's
/// faults.
pub(crate) async fn check_schemas(view: &View, batch: &mut Batch<'_>) -> Result<()> {
    let mut topics: Vec<&Arc<Topic>> = Vec::new();
    for (partition, _) in &batch.schema_news {
        if !topics.iter().any(|topic| Arc::ptr_eq(topic, &partition.topic)) {
            topics.push(&partition.topic);
        }
    }
    let metadata = view.metadata();
    let mut faults = Vec::new();
    for topic in topics {
        for (index, output) in topic.outputs.iter().enumerate() {
            if !output.key_version.takes_removals() {
                continue;
            }
            let keyspace = &topic.keyspaces[index];
            let remembered = output.schema.get();
            let mut refused = Vec::new();
            let judge = |known: &mut KnownSchema| {
                known.merge(&remembered);
                refused.clear();
                for &(partition, record) in &batch.schema_news {
                    if Arc::ptr_eq(&partition.topic, topic)
                        && let Err(cause) =
                            known.admit(&record.schema_news, index, &view.projection.advice)
                    {
                        let refusal = Refusal::Bad(cause.to_string());
                        refused.push(Fault { partition, record, refusal });
                    }
                }
            };
            let known = metadata.update(&schema_key(keyspace), judge).await?;
            output.schema.set(known);
            faults.append(&mut refused);
        }
    }
    batch.reject(faults);
    Ok(())
}
