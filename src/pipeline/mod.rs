//! Takes records from any source to Redis: it decodes them, resolves each key's changes, and
//! writes.
//!
//! A source hands its records to a [`Feed`], which decodes them into chunks. The writer takes the
//! chunks that are waiting as one batch, so batches grow under load and leave at once when idle.

pub(crate) mod decode;
pub(crate) mod feed;
pub(crate) mod meter;
pub(crate) mod resolve;
pub(crate) mod rounds;
pub(crate) mod summary;
pub(crate) mod tally;
pub(crate) mod write;

use std::sync::Arc;

use anyhow::Result;

use self::decode::Incoming;
use self::feed::{Feed, PendingChunks};
use self::meter::Meter;
use self::summary::Summary;
use self::tally::Tally;
use self::write::bad_records::OnBad;
use self::write::direct::DirectPath;
use self::write::expiring_keys::ExpiringKeys;
use self::write::row_writer::RowWriter;
use self::write::scheduler::write_all;
use crate::view::View;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::hold::HoldReason;
use crate::view::topic::Topic;

/// The settings of one run of records into a view. Clones count into the same tally.
#[derive(Clone)]
pub(crate) struct Pipeline {
    /// It writes old records beside the consumers.
    pub is_replay: bool,
    pub writer: RowWriter,
    pub on_bad: OnBad,
    pub tally: Arc<Tally>,
    pub meter: Arc<Meter>,
    pub expiring_keys: Arc<ExpiringKeys>,
    /// Only a consumer has one.
    pub direct_path: Option<Arc<DirectPath>>,
    pub decode_threads: usize,
}

impl Pipeline {
    pub(crate) fn view(&self) -> &View {
        &self.writer.view
    }

    pub(crate) fn with_writer(&self, writer: RowWriter) -> Self {
        Self { writer, ..self.clone() }
    }

    /// Returns a pipeline for a second reading beside the consumer's own. Its records are not
    /// counted again, and bad ones are left to the consumer.
    pub(crate) fn for_second_reading(&self) -> Self {
        Self { on_bad: OnBad::Report, tally: Arc::default(), ..self.clone() }
    }

    /// Counts the held keys and the incomplete entities of `topics`, at the end of a run.
    pub(crate) async fn count_problems(&self, topics: impl Iterator<Item = &Topic>) -> Result<()> {
        let mut counted = Vec::new();
        for topic in topics {
            if counted.contains(&topic.newest()) {
                continue;
            }
            counted.push(topic.newest());
            let floors = self.view().floors_of(topic).await?;
            self.view().tell_floors(topic, &floors);
            let held = |floor: &Floor| floor.holds.stuck() - floor.holds.of(HoldReason::Skipped);
            self.tally.add(Summary {
                held_keys: floors.iter().map(held).max().unwrap_or(0),
                incomplete: floors.iter().any(|floor| floor.loss.is_some()).into(),
                ..Summary::default()
            });
        }
        Ok(())
    }

    /// Opens a feed whose records are written to the view.
    pub(crate) fn feed<M: Incoming>(&self) -> Result<Feed<M>> {
        self.feed_to(|pending_chunks| write_all(self.clone(), pending_chunks))
    }

    /// Opens a feed whose decoded records go to `sink`.
    pub(crate) fn feed_to<M: Incoming, F>(
        &self,
        sink: impl FnOnce(PendingChunks) -> F,
    ) -> Result<Feed<M>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Feed::new(&self.view().projection, self.decode_threads, self.tally.is_observed(), sink)
    }
}
