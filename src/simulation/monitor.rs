//! Reads the status as `ifnewer status` does, and has the checker hold Redis against it.

use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Mutex};

use ifnewer_store::simulation::SimulatedRedis;
use tokio::sync::Notify;

use super::checker::{Checker, Promise};
use super::kafka::Cluster;
use super::process::Environment;
use super::programs;
use super::trace::Trace;
use crate::Shutdown;
use crate::group::partition_status::PartitionStatus;
use crate::operations::status::{GroupStatus, StatusReader};
use crate::runtime::clock::now_ms;
use crate::runtime::lock;
use crate::view::partition::LIVE_WITHIN;

pub(super) struct Status(GroupStatus);

impl Status {
    pub(super) fn is_live(&self) -> bool {
        self.0.problems.is_empty()
            && self.0.partitions.iter().all(|it| it.state == PartitionStatus::Live)
    }

    pub(super) fn needs_operator(&self) -> bool {
        use PartitionStatus::{Degraded, Incomplete, Stopped};
        self.0.partitions.iter().any(|it| matches!(it.state, Degraded | Incomplete | Stopped))
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for partition in &self.0.partitions {
            write!(formatter, "[{} at {}", partition.state.label(), partition.offset)?;
            match &partition.why {
                Some(why) => write!(formatter, ": {why}] ")?,
                None => write!(formatter, "] ")?,
            }
        }
        formatter.write_str(&self.0.problems.join("; "))
    }
}

pub(super) struct Monitor {
    reader: StatusReader,
    cluster: Cluster,
    redis: SimulatedRedis,
    checker: Arc<Mutex<Checker>>,
    trace: Trace,
    requested: Notify,
    /// How often Redis has lost writes, or the topic was created again.
    losses: Cell<u32>,
    /// The number of losses before the last status that showed every partition to be up to date.
    losses_handled: Cell<u32>,
}

impl Monitor {
    pub(super) fn new(
        config: String,
        cluster: Cluster,
        redis: SimulatedRedis,
        checker: Arc<Mutex<Checker>>,
        trace: Trace,
    ) -> Self {
        let (kafka, store) = (cluster.connect(), redis.connect().0);
        let environment = Environment { config, kafka, store, shutdown: Shutdown::default() };
        let reader = programs::status_reader(environment).expect("the config is valid");
        let (requested, losses, losses_handled) = Default::default();
        Self { reader, cluster, redis, checker, trace, requested, losses, losses_handled }
    }

    /// Runs beside the steps, so that a slow status does not hold them up.
    pub(super) async fn serve(&self) {
        loop {
            self.requested.notified().await;
            self.check().await;
        }
    }

    pub(super) fn request_check(&self) {
        self.requested.notify_one();
    }

    /// A status that is being read says nothing about the time after this.
    pub(super) fn note_loss(&self) {
        self.losses.update(|losses| losses + 1);
    }

    /// Whether the consumers have read everything again since the last loss.
    pub(super) fn has_handled_losses(&self) -> bool {
        self.losses_handled.get() == self.losses.get()
    }

    pub(super) async fn check(&self) -> Status {
        let (losses, began_ms) = (self.losses.get(), now_ms());
        let status = Status(self.reader.read().await);
        self.trace.add(format_args!("  status: {status}"));
        let partitions = &status.0.partitions;
        if status.0.problems.is_empty()
            && partitions
                .iter()
                .all(|it| it.lag_records == 0 && it.state < PartitionStatus::NoConsumer)
        {
            self.losses_handled.set(losses);
        }
        if status.is_live() && self.losses.get() == losses {
            let promise = Promise {
                offsets: status.0.partitions.iter().map(|partition| partition.offset).collect(),
                before_ms: began_ms - LIVE_WITHIN.as_millis() as i64,
            };
            lock(&self.checker).check_promise(&promise, &self.cluster.broker().topic, &self.redis);
        }
        status
    }
}
