//! A process of ifnewer, which can be stalled or killed at any await.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Poll, Waker};

use anyhow::Result;
use ifnewer_store::Store;
use ifnewer_store::simulation::{self, SimulatedRedis};
use tokio::task::{JoinHandle, LocalSet};
use tracing::Instrument as _;

use super::kafka::{Client, Cluster};
use crate::Shutdown;

/// What a program is started with.
pub(super) struct Environment {
    pub config: String,
    pub kafka: Client,
    pub store: Store,
    pub shutdown: Shutdown,
}

#[derive(Default)]
struct Scheduling {
    is_stalled: Cell<bool>,
    waker: RefCell<Option<Waker>>,
}

pub(super) struct Process {
    kafka: Client,
    redis: simulation::Process,
    shutdown: Shutdown,
    scheduling: Rc<Scheduling>,
    task: JoinHandle<Result<()>>,
}

impl Process {
    pub(super) fn start<F: Future<Output = Result<()>> + 'static>(
        cluster: &Cluster,
        redis: &SimulatedRedis,
        config: String,
        program: impl FnOnce(Environment) -> F,
    ) -> Self {
        let (store, redis) = redis.connect();
        let (kafka, shutdown) = (cluster.connect(), Shutdown::default());
        let program = program(Environment {
            config,
            kafka: kafka.clone(),
            store,
            shutdown: shutdown.clone(),
        });
        let program = program.instrument(tracing::info_span!("process", id = kafka.id()));

        let scheduling = Rc::new(Scheduling::default());
        let shared = scheduling.clone();
        let task = tokio::task::spawn_local(async move {
            // The program's local tasks stall and end with it. Its other tasks wait for Redis.
            let tasks = LocalSet::new();
            let mut running = pin!(tasks.run_until(program));
            poll_fn(|context| {
                if shared.is_stalled.get() {
                    shared.waker.replace(Some(context.waker().clone()));
                    return Poll::Pending;
                }
                running.as_mut().poll(context)
            })
            .await
        });
        Self { kafka, redis, shutdown, scheduling, task }
    }

    pub(super) fn id(&self) -> u32 {
        self.kafka.id()
    }

    pub(super) fn stall(&self) {
        self.scheduling.is_stalled.set(true);
        self.kafka.fall_silent();
        self.redis.stall();
    }

    pub(super) fn resume(&self) {
        self.kafka.resume();
        self.redis.resume();
        if self.scheduling.is_stalled.replace(false) {
            self.scheduling.waker.take().into_iter().for_each(Waker::wake);
        }
    }

    /// As SIGTERM does.
    pub(super) fn terminate(&self) {
        self.shutdown.request();
    }

    pub(super) fn was_terminated(&self) -> bool {
        self.shutdown.is_requested()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.task.is_finished()
    }

    /// Waits for the program's result.
    pub(super) async fn join(mut self) -> Result<()> {
        match (&mut self.task).await {
            Ok(result) => result,
            Err(error) => std::panic::resume_unwind(error.into_panic()),
        }
    }
}

/// Dropping it is a crash.
impl Drop for Process {
    fn drop(&mut self) {
        self.kafka.fall_silent();
        self.redis.kill();
        self.task.abort();
    }
}
