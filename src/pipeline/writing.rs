//! Forms batches, has them written, and confirms their offsets in order.

use anyhow::Result;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesOrdered;

use super::Pass;
use super::bad;
use super::batch::{Batch, Reached};
use super::feed::{Parcel, Parcels, WINDOW_BYTES};
use super::writer::Writer;
use crate::job::Job;
use crate::lifetime::now_ms;

const IN_FLIGHT: usize = 3;

/// A batch that Redis has confirmed. It keeps its share of the window until its offsets have moved.
struct Receipt {
    reached: Vec<Reached>,
    _parcels: Vec<Parcel>,
}

/// Ends when the feed is dropped and all is written, or when Redis refuses a request.
///
/// Batches that need no stored value overlap, so that Redis never waits for the next one. The guard
/// makes their order harmless.
pub(crate) async fn write_all(job: Job, mut parcels: Parcels) -> Result<()> {
    let writer = Writer::new(&job)?;
    let mut flying = FuturesOrdered::new();
    let mut depth = IN_FLIGHT;
    loop {
        tokio::select! {
            biased;
            Some(receipt) = flying.next() => confirm(&job, receipt?),
            Some(first) = parcels.recv(), if flying.len() < depth => {
                let taken = take_waiting(first, &mut parcels);
                depth = if taken.iter().all(|(chunk, _)| chunk.stands_alone()) { IN_FLIGHT } else { 1 };
                while flying.len() >= depth && let Some(receipt) = flying.next().await {
                    confirm(&job, receipt?);
                }
                flying.push_back(write(&writer, taken));
            }
            else => return Ok(()),
        }
    }
}

fn take_waiting(first: Parcel, parcels: &mut Parcels) -> Vec<Parcel> {
    let mut weight = first.0.weight();
    let mut taken = vec![first];
    while weight < WINDOW_BYTES / (IN_FLIGHT + 2)
        && let Ok(parcel) = parcels.try_recv()
    {
        weight += parcel.0.weight();
        taken.push(parcel);
    }
    taken
}

async fn write(writer: &Writer<'_>, parcels: Vec<Parcel>) -> Result<Receipt> {
    let mut batch = Batch::admit(parcels.iter().map(|(chunk, _)| chunk));
    writer.apply(&mut batch).await?;
    let reached = batch.reached();
    Ok(Receipt { reached, _parcels: parcels })
}

fn confirm(job: &Job, receipt: Receipt) {
    for Reached { partition, next_offset, timestamp_ms, refusal } in &receipt.reached {
        partition.confirm(*next_offset);
        if let (Some(time), Pass::Whole, true) =
            (timestamp_ms, partition.pass, partition.is_active())
        {
            let time = now_ms().min(*time);
            partition.freshen(time);
            partition.reach(time);
        }
        if let Some(refusal) = refusal {
            bad::stop(job, partition, *next_offset, refusal);
        }
    }
}
