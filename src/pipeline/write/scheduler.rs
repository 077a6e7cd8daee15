//! Forms batches, passes them to the batch writer, and confirms their offsets in order.

use anyhow::Result;
use futures_util::StreamExt as _;
use futures_util::stream::FuturesOrdered;

use super::bad_records;
use super::batch_writer::BatchWriter;
use crate::pipeline::Pipeline;
use crate::pipeline::feed::{PendingChunk, PendingChunks, WINDOW_BYTES};
use crate::pipeline::resolve::batch::{Batch, Reached};
use crate::runtime::clock::now_ms;
use crate::view::partition::Pass;

const IN_FLIGHT: usize = 3;

/// A batch that Redis has confirmed. It keeps its share of the window until its offsets have moved.
struct Receipt {
    reached: Vec<Reached>,
    _pending_chunks: Vec<PendingChunk>,
}

/// Writes chunks until the feed is dropped and everything is written, or until Redis refuses a
/// request.
///
/// Batches that need no stored value overlap, so that Redis never waits for the next one. The guard
/// makes their order harmless.
pub(crate) async fn write_all(pipeline: Pipeline, mut pending_chunks: PendingChunks) -> Result<()> {
    let writer = BatchWriter::new(&pipeline)?;
    let mut in_flight = FuturesOrdered::new();
    let mut depth = IN_FLIGHT;
    loop {
        tokio::select! {
            biased;
            Some(receipt) = in_flight.next() => confirm(&pipeline, receipt?),
            Some(first) = pending_chunks.recv(), if in_flight.len() < depth => {
                let taken = take_waiting(first, &mut pending_chunks);
                let may_overlap = taken.iter().all(|(chunk, _)| chunk.stands_alone());
                depth = if may_overlap { IN_FLIGHT } else { 1 };
                while in_flight.len() >= depth && let Some(receipt) = in_flight.next().await {
                    confirm(&pipeline, receipt?);
                }
                in_flight.push_back(write(&writer, taken));
            }
            else => return Ok(()),
        }
    }
}

fn take_waiting(first: PendingChunk, pending_chunks: &mut PendingChunks) -> Vec<PendingChunk> {
    let mut weight = first.0.weight();
    let mut taken = vec![first];
    while weight < WINDOW_BYTES / (IN_FLIGHT + 2)
        && let Ok(pending_chunk) = pending_chunks.try_recv()
    {
        weight += pending_chunk.0.weight();
        taken.push(pending_chunk);
    }
    taken
}

async fn write(writer: &BatchWriter<'_>, pending_chunks: Vec<PendingChunk>) -> Result<Receipt> {
    let mut batch = Batch::admit(pending_chunks.iter().map(|(chunk, _)| chunk));
    writer.apply(&mut batch).await?;
    let reached = batch.reached();
    Ok(Receipt { reached, _pending_chunks: pending_chunks })
}

fn confirm(pipeline: &Pipeline, receipt: Receipt) {
    for Reached { partition, next_offset, timestamp_ms, refusal } in &receipt.reached {
        partition.confirm(*next_offset);
        if let Some(time) = timestamp_ms
            && partition.pass == Pass::Whole
            && partition.is_active()
        {
            let mut recovery = partition.recovery();
            recovery.last_record = recovery.last_record.max(Some((next_offset - 1, *time)));
            let time = now_ms().min(*time);
            partition.freshen(time);
            partition.reach(time);
        }
        if let Some(refusal) = refusal {
            bad_records::stop(pipeline, partition, *next_offset, refusal);
        }
    }
}
