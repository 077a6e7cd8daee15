//! Decides which writes of a batch are offered to skip the guard, and starts the scans that the
//! watermarks need. The store decides which of them really do.

mod watermark_scan;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use ifnewer_store::Keyspace;
use ifnewer_store::consumer::{
    DirectObstacle, DirectResult, DirectTarget, DirectWriter, Partitioning,
};
use tokio::time::Instant;

use self::watermark_scan::scan_for_watermarks;
use super::row_writer::RowWriter;
use crate::pipeline::resolve::batch::Step;
use crate::runtime::lock;
use crate::runtime::task::Task;
use crate::view::View;
use crate::view::topic::Topic;

/// For fewer rows and bytes than these, a transaction saves less than its second round trip costs.
pub(crate) const FEWEST_ROWS: usize = 64;
const FEWEST_BYTES: usize = 64 << 10;
/// How long an obstacle that only a person can remove is taken to last.
const LONG_REST: Duration = Duration::from_secs(300);
const SHORT_REST: Duration = Duration::from_secs(1);
/// Scans take at most a fifth of the time, however many tables there are.
const REST_PER_SCAN: u32 = 4;

const NOT_AT_HOME: &str = "its keys are not in the partitions that Kafka's default partitioner gives them, or do not show their ids";

/// One consumer's way to skip the guard.
pub(crate) struct DirectPath {
    pub writer: Arc<DirectWriter>,
    fewest_rows: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The keyspaces that are not tried again before some time.
    resting: HashMap<Keyspace, Instant>,
    scan: Option<Task<()>>,
    /// When the next scan may begin. It is `None` while one runs.
    next_scan: Option<Instant>,
}

/// The targets of one request, each with its topic.
#[derive(Default)]
pub(super) struct Offer<'a> {
    pub targets: Vec<DirectTarget>,
    topics: Vec<&'a Arc<Topic>>,
}

/// The steps that one topic has for one keyspace.
struct Share<'a> {
    topic: &'a Arc<Topic>,
    keyspace: &'a Keyspace,
    bytes: usize,
    homes: Vec<Option<Partitioning>>,
}

impl Share<'_> {
    /// The partitioning of the last step that has one, if most steps are at home under it.
    fn partitioning(&self) -> Option<Partitioning> {
        let last = self.homes.iter().rev().find_map(|home| *home)?;
        let count = self.homes.iter().filter(|home| **home == Some(last)).count();
        (4 * count > 3 * self.homes.len()).then_some(last)
    }
}

impl DirectPath {
    /// Returns `None` for a projection that can never skip the guard.
    pub(crate) fn new(view: &View, group: &str, fewest_rows: usize) -> Option<Arc<Self>> {
        let projection = &view.projection;
        let writer = Arc::new(DirectWriter::new(projection.identity.checkpoint_name(group)));
        let state = Mutex::new(State { next_scan: Some(Instant::now()), ..State::default() });
        projection
            .why_never_direct()
            .is_none()
            .then(|| Arc::new(Self { writer, fewest_rows, state }))
    }

    /// `steps` are those whose writes need no stored value.
    pub(super) fn offer<'s, 'a: 's>(&self, steps: impl Iterator<Item = &'s Step<'a>>) -> Offer<'a> {
        let mut shares: Vec<Share<'a>> = Vec::new();
        for step in steps {
            let keyspace = step.keyspace();
            let at = shares
                .iter()
                .rposition(|it| std::ptr::eq(it.keyspace, keyspace))
                .unwrap_or_else(|| {
                    shares.push(Share {
                        topic: &step.partition.topic,
                        keyspace,
                        bytes: 0,
                        homes: Vec::new(),
                    });
                    shares.len() - 1
                });
            shares[at].bytes += step.value.len();
            shares[at].homes.push(step.item.home);
        }
        let mut offer = Offer::default();
        for share in shares {
            let is_large = share.homes.len() >= self.fewest_rows || share.bytes >= FEWEST_BYTES;
            if !is_large || lock(&self.state).resting.get(share.keyspace) > Some(&Instant::now()) {
                continue;
            }
            let Some(partitioning) = share.partitioning() else {
                share.topic.set_why_not_direct(Some(NOT_AT_HOME.into()));
                continue;
            };
            let logs = (0..share.topic.partition_count()).map(|it| share.topic.log(it)).collect();
            offer.targets.push(DirectTarget {
                keyspace: share.keyspace.clone(),
                partitioning,
                logs,
            });
            offer.topics.push(share.topic);
        }
        offer
    }

    /// Notes what has kept each target of `offer` from skipping the guard.
    pub(super) fn follow_up(
        self: &Arc<Self>,
        writer: &RowWriter,
        offer: Offer<'_>,
        results: Vec<DirectResult>,
    ) {
        for ((target, topic), result) in offer.targets.into_iter().zip(offer.topics).zip(results) {
            topic.set_why_not_direct(result.as_ref().err().map(ToString::to_string));
            match result {
                Ok(_) => {}
                Err(DirectObstacle::Unknown) => self.scan_if_rested(writer, target, topic),
                Err(DirectObstacle::FirstRelease | DirectObstacle::OtherServer) => {
                    self.rest(target.keyspace, SHORT_REST)
                }
                Err(_) => self.rest(target.keyspace, LONG_REST),
            }
        }
    }

    fn rest(&self, keyspace: Keyspace, duration: Duration) {
        lock(&self.state).resting.insert(keyspace, Instant::now() + duration);
    }

    fn scan_if_rested(
        self: &Arc<Self>,
        writer: &RowWriter,
        target: DirectTarget,
        topic: &Arc<Topic>,
    ) {
        let mut state = lock(&self.state);
        if state.next_scan.take_if(|next| *next <= Instant::now()).is_none() {
            return;
        }
        // The task must not keep the path alive, because dropping the path ends the scan.
        let (path, direct) = (Arc::downgrade(self), self.writer.clone());
        let (writer, topic) = (writer.clone(), topic.clone());
        state.scan = Some(Task::spawn(async move {
            let began = Instant::now();
            let keyspace = target.keyspace.clone();
            let result = scan_for_watermarks(&writer, &direct, target).await;
            let Some(path) = path.upgrade() else { return Ok(()) };
            let rest = REST_PER_SCAN * began.elapsed();
            match result {
                Ok(()) => topic.set_why_not_direct(None),
                Err(error) => {
                    topic.set_why_not_direct(Some(format!("{error:#}")));
                    path.rest(keyspace, LONG_REST.max(rest));
                }
            }
            lock(&path.state).next_scan = Some(Instant::now() + rest);
            Ok(())
        }));
    }
}
