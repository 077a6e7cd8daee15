//! What becomes of a bad record.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use ifnewer_store::ChangeVersion;

use super::batch::{Batch, Fault};
use super::{Floor, Notes, Partition, Pass, Refusal};
use crate::job::Job;
use crate::kafka::DeadLetters;

/// How many bad records of one batch are logged one by one.
const LOGGED: usize = 5;
const SKIP_POLL: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) enum OnBad {
    Stop,
    Skip,
    DeadLetter(Arc<DeadLetters>),
    /// For records that a consumer has dealt with before: they are only counted and logged.
    Report,
}

/// Bad records by the hash of their key, as Redis knows only each key's last: those of one batch, or
/// of all in a second reading.
pub(super) type Reported = foldhash::HashMap<u64, Vec<ChangeVersion>>;

impl fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bad(cause) | Self::Baseless(cause) | Self::Unavailable(cause) => {
                formatter.write_str(cause)
            }
            Self::Missed(offset) => write!(
                formatter,
                "it changes part of a value, and its key missed the bad record at offset {offset}"
            ),
            Self::Conflict(conflict) => write!(formatter, "its key cannot be written: {conflict}"),
        }
    }
}

/// Passes over each of the batch's faults, or stops its partition there.
pub(super) async fn dispose(
    job: &Job,
    batch: &mut Batch<'_>,
    reported: &Mutex<Reported>,
) -> Result<()> {
    let (mut faults, early): (Vec<_>, Vec<_>) =
        batch.faults.drain(..).partition(|fault| fault.partition.pass == Pass::Whole);
    // The pass of whole records that follows will come to the same faults.
    batch.drop_records(&early);
    faults.sort_by_key(|fault| fault.record.offset);
    faults.dedup_by(|a, b| std::ptr::eq(a.record, b.record));
    let (notes, mut passed) = (job.notes(), Vec::new());
    for fault in faults {
        if batch.is_cut_off(&fault) {
            continue;
        }
        let is_passed = may_pass(job, &fault).await?;
        if is_passed { passed.push(fault) } else { batch.stop_at(fault) }
    }
    if let OnBad::DeadLetter(letters) = &job.on_bad {
        let sent = join_all(passed.iter().map(|fault| {
            letters.send(fault.partition, fault.record.original.as_deref(), &fault.refusal)
        }))
        .await;
        for (fault, sent) in std::mem::take(&mut passed).into_iter().zip(sent) {
            match sent {
                Ok(()) => {
                    job.projection.meter.dead_letters.increment(1);
                    passed.push(fault)
                }
                Err(_) if batch.is_cut_off(&fault) => {}
                Err(_) if notes.may_skip(fault.partition, fault.record.offset).await? => {
                    passed.push(fault)
                }
                Err(error) => batch.stop_at(Fault {
                    refusal: Refusal::Bad(format!("{}; and {error}", fault.refusal)),
                    ..fault
                }),
            }
        }
    }
    let causes = passed.iter().filter(|fault| {
        job.projection.notes_missed && !matches!(fault.refusal, Refusal::Missed(_))
    });
    for (hash, place) in
        causes.clone().filter_map(|fault| Some((fault.record.key_hash?, fault.place())))
    {
        crate::lock(reported).entry(hash).or_default().push(place);
    }
    if !matches!(job.on_bad, OnBad::Report) {
        let missed: Vec<_> =
            causes
                .flat_map(|fault| {
                    fault.partition.topic.keyspaces.iter().filter_map(|keyspace| {
                        Some((keyspace, fault.record.key_hash?, fault.place()))
                    })
                })
                .collect();
        notes.add_missed(missed.into_iter()).await?;
    }
    log(job, &passed);
    batch.summary.bad += batch.drop_records(&passed);
    Ok(())
}

async fn may_pass(job: &Job, Fault { partition, record, refusal }: &Fault<'_>) -> Result<bool> {
    let (notes, topic) = (job.notes(), &partition.topic);
    if matches!(refusal, Refusal::Baseless(_)) {
        if !topic.is_incomplete()
            && partition.may_have_lost_base(record.offset)
            && !notes.may_skip(partition, record.offset).await?
        {
            notes.set_incomplete(topic).await?;
            Floor::observe(job, std::slice::from_ref(partition)).await?;
        }
        // The snapshot that mends the view brings this row too.
        if topic.is_incomplete() {
            return Ok(true);
        }
    }
    // A key that cannot be written is not the record's fault. A key that missed a record is one
    // that someone has agreed to leave outdated.
    match (&job.on_bad, refusal) {
        (OnBad::Report, _)
        | (_, Refusal::Missed(_))
        | (OnBad::Skip | OnBad::DeadLetter(_), Refusal::Bad(_) | Refusal::Baseless(_)) => Ok(true),
        _ => notes.may_skip(partition, record.offset).await,
    }
}

fn log(job: &Job, passed: &[Fault<'_>]) {
    let fate =
        if matches!(job.on_bad, OnBad::DeadLetter(_)) { "dead-lettered" } else { "passed over" };
    for Fault { partition, record, refusal } in passed.iter().take(LOGGED) {
        tracing::warn!("{partition} offset {} is bad, and was {fate}: {refusal}", record.offset);
    }
    if passed.len() > LOGGED {
        tracing::warn!("{} more bad records were {fate}", passed.len() - LOGGED);
    }
}

/// Stops `partition` at the bad record, until `ifnewer skip` names it.
pub(super) fn stop(job: &Job, partition: &Arc<Partition>, offset: u64, refusal: &Refusal) {
    if partition.is_stopped() {
        return;
    }
    let (topic, number) = (&partition.topic.name, partition.number);
    let policies =
        if job.projection.folds { "" } else { "; or set on_error to \"dead-letter\" or \"skip\"" };
    partition.stop(format_args!(
        "the record at offset {offset} is bad: {refusal}. Mend the cause and restart; or pass over \
         it with: ifnewer skip {} --topic {topic} --partition {number} --offset {offset} --yes{policies}",
        job.projection.name
    ));
    job.runtime.spawn(await_skip(job.notes(), Arc::downgrade(partition), offset));
}

async fn await_skip(notes: Notes, partition: std::sync::Weak<Partition>, offset: u64) {
    loop {
        tokio::time::sleep(SKIP_POLL).await;
        let Some(partition) = partition.upgrade() else { return };
        if notes.may_skip(&partition, offset).await.unwrap_or(false) {
            return partition.allow_resuming();
        }
    }
}
