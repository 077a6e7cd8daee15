//! Skips a bad record, sends it to the dead-letter topic, or stops its partition.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{BoxFuture, join_all};
use ifnewer_store::ChangeVersion;
use ifnewer_store::Conflict;

use super::holding;
use crate::pipeline::Pipeline;
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::pipeline::resolve::batch::{Batch, Fault};
use crate::pipeline::resolve::refusal::Refusal;
use crate::view::metadata::Metadata;
use crate::view::partition::{Partition, Pass};
use crate::view::partition_state::{PartitionEvent, PartitionState};
use crate::view::topic::Topic;

/// How many bad records of one batch are logged one by one.
const LOGGED: usize = 5;
const SKIP_POLL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) enum OnBad {
    Stop,
    Skip,
    DeadLetter(Arc<dyn DeadLetterSink>),
    /// The bad record is only counted and logged. This is for records that a consumer has handled
    /// before.
    Report,
}

/// Keeps bad records, so that they can be retried.
pub(crate) trait DeadLetterSink: Send + Sync {
    /// Returns once the dead letter is safely stored.
    fn send<'a>(
        &'a self,
        partition: &'a Partition,
        original: Option<&'a OwnedRecord>,
        cause: String,
    ) -> BoxFuture<'a, Result<()>>;
}

/// Skips each of the batch's bad records and holds its key, or stops its partition there.
pub(crate) async fn dispose(pipeline: &Pipeline, batch: &mut Batch<'_>) -> Result<()> {
    let (mut faults, others): (Vec<_>, Vec<_>) =
        batch.faults.drain(..).partition(|fault| fault.partition.pass == Pass::Whole);
    // The pass of whole records will find the same bad records.
    batch.drop_records(&others);
    faults.sort_by_key(|fault| fault.record.offset);
    faults.dedup_by(|a, b| std::ptr::eq(a.record, b.record));
    let metadata = pipeline.view().metadata();
    let mut passed = Vec::new();
    let mut handled = Vec::new();
    for fault in faults {
        if batch.is_cut_off(&fault) {
            continue;
        }
        if !fault.partition.is_responsible_for(fault.record.offset) {
            handled.push(fault);
        } else if may_pass(pipeline, &fault).await? {
            passed.push(fault);
        } else {
            batch.stop_at(fault);
        }
    }
    if let OnBad::DeadLetter(letters) = &pipeline.on_bad {
        let sending = passed.iter().map(|fault| {
            let original = fault.record.original.as_deref();
            letters.send(fault.partition, original, fault.refusal.to_string())
        });
        let sent = join_all(sending).await;
        for (fault, sent) in std::mem::take(&mut passed).into_iter().zip(sent) {
            match sent {
                Ok(()) => {
                    pipeline.meter.dead_letters.increment(1);
                    passed.push(fault)
                }
                Err(_) if batch.is_cut_off(&fault) => {}
                Err(_) if metadata.may_skip(fault.partition, fault.record.offset).await? => {
                    passed.push(fault)
                }
                Err(error) => batch.stop_at(Fault {
                    refusal: Refusal::Bad(format!("{}; and {error}", fault.refusal)),
                    ..fault
                }),
            }
        }
    }
    log(pipeline, &passed);
    batch.summary.bad += passed.len() as u64;
    passed.append(&mut handled);
    let steps = batch.drop_records(&passed);
    holding::hold_skipped(pipeline.view(), &passed, &steps).await
}

async fn may_pass(
    pipeline: &Pipeline,
    Fault { partition, record, refusal }: &Fault<'_>,
) -> Result<bool> {
    // If a key cannot be written, the record is not to blame, so `on_error` does not apply.
    let is_records_fault = !matches!(refusal, Refusal::Conflict(_) | Refusal::KeyConflict(..));
    match &pipeline.on_bad {
        OnBad::Report => Ok(true),
        OnBad::Skip | OnBad::DeadLetter(_) if is_records_fault => Ok(true),
        _ => pipeline.view().metadata().may_skip(partition, record.offset).await,
    }
}

fn log(pipeline: &Pipeline, passed: &[Fault<'_>]) {
    let action = if matches!(pipeline.on_bad, OnBad::DeadLetter(_)) {
        "dead-lettered"
    } else {
        "passed over"
    };
    for Fault { partition, record, refusal } in passed.iter().take(LOGGED) {
        tracing::warn!("{partition} offset {} is bad, and was {action}: {refusal}", record.offset);
    }
    if passed.len() > LOGGED {
        tracing::warn!("{} more bad records were {action}", passed.len() - LOGGED);
    }
}

/// Stops `partition` at the bad record, until `ifnewer skip` names it.
pub(crate) fn stop(
    pipeline: &Pipeline,
    partition: &Arc<Partition>,
    offset: u64,
    refusal: &Refusal,
) {
    if partition.state() != PartitionState::Reading {
        return;
    }
    let topic = &partition.topic.name;
    let number = partition.number;
    let name = &pipeline.view().projection.name;
    // `on_error` does not apply to a key that cannot be written.
    let other_way = match refusal {
        Refusal::KeyConflict(_, Conflict::Foreign) => format!(
            "; or, to take over the keys of another sink, stop that sink and these consumers, and \
             run: ifnewer adopt {name} --yes"
        ),
        Refusal::Conflict(_) | Refusal::KeyConflict(..) => String::new(),
        _ if pipeline.view().projection.folds => String::new(),
        _ => "; or set on_error to \"dead-letter\" or \"skip\"".into(),
    };
    partition.stop(format_args!(
        "the record at offset {offset} is bad: {refusal}. Mend the cause and restart; or pass over \
         it with: ifnewer skip {name} --topic {topic} --partition {number} --offset {offset} \
         --yes{other_way}"
    ));
    let other_row = match refusal {
        Refusal::SharedId(_, origin) => Some(**origin),
        _ => None,
    };
    let metadata = pipeline.view().metadata().clone();
    tokio::spawn(await_way_on(metadata, Arc::downgrade(partition), offset, other_row));
}

/// Lets the partition resume once its record may be skipped. It also does so once the `other_row`
/// that was in the record's way turns out to be truncated, which another partition may say later.
async fn await_way_on(
    metadata: Metadata,
    partition: std::sync::Weak<Partition>,
    offset: u64,
    other_row: Option<ChangeVersion>,
) {
    loop {
        tokio::time::sleep(SKIP_POLL).await;
        let Some(partition) = partition.upgrade() else { return };
        let is_free = other_row.is_some_and(|origin| is_truncated(&partition.topic, &origin));
        if is_free || metadata.may_skip(&partition, offset).await.unwrap_or(false) {
            partition.apply(PartitionEvent::AllowResume);
            return;
        }
    }
}

fn is_truncated(topic: &Topic, origin: &ChangeVersion) -> bool {
    // A TRUNCATE removes nothing where several tables feed the entity.
    let has_one_table =
        topic.written().all(|(_, output)| !output.schema.get().has_several_tables());
    has_one_table && topic.has_floor(|floor| floor.truncate.is_some_and(|it| it.covers(origin)))
}
