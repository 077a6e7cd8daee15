//! A configuration, checked and bound to its connectors, and the ways to run it.

pub(crate) mod configured;
mod supervisor;
pub(crate) mod target;
pub(crate) mod trial;

use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use ifnewer_store::Store;
use tokio::runtime::Runtime;

use crate::config::Config;
use crate::config::projection::OnError;
use crate::consumer;
use crate::consumer::Until;
use crate::kafka::error::RequestError;
use crate::kafka::librdkafka::Cluster;
use crate::kafka::librdkafka::dead_letter_producer::DeadLetterProducer;
use crate::kafka::librdkafka::factory::ClientFactory;
use crate::operations::file;
use crate::pipeline::Pipeline;
use crate::pipeline::summary::Summary;
use crate::pipeline::tally::{ChangeReport, Tally};
use crate::pipeline::write::bad_records::OnBad;
use crate::pipeline::write::direct::{DirectPath, FEWEST_ROWS};
use crate::projection::connectors::Connectors;
use crate::runtime::error::{Error, ErrorKind};
use crate::runtime::lock;
use crate::runtime::retry::retry_while_unavailable;
use crate::runtime::shutdown::Shutdown;
use crate::view::View;
use crate::view::claims::SharedKeys;

pub(crate) use self::configured::ConfiguredProjection;

/// Every projection of a configuration. Its calls block, and must not be made from async code.
pub struct App {
    pub(crate) projections: Vec<ConfiguredProjection>,
    pub(crate) store: Store,
    pub(crate) shutdown: Shutdown,
    pub(crate) runtime: Runtime,
    /// Receives a report on every change.
    pub(crate) observer: Option<mpsc::Sender<ChangeReport>>,
    kafka: Option<ClientFactory>,
    decode_threads: usize,
}

impl App {
    /// Checks everything that can be checked without a server.
    pub fn new(config: &Config, connectors: &Connectors) -> Result<Self, Error> {
        Self::configure(config, connectors).map_err(Error::config)
    }

    fn configure(config: &Config, connectors: &Connectors) -> Result<Self> {
        let Config { root, settings } = config;
        settings.http.token().map_err(|error| root.fault_in("http", error))?;
        let store = Store::redis_with(&settings.redis).map_err(|error| match error {
            ifnewer_store::Error::Url(_) => root.fault("redis.url", error),
            ifnewer_store::Error::InvalidOption { option, problem } => {
                root.fault(&format!("redis.{option}"), problem)
            }
            _ => root.fault("redis", error),
        })?;
        let projections = ConfiguredProjection::all(config, connectors, &store)?;
        let kafka =
            settings.kafka.as_ref().map(|kafka| ClientFactory::new(kafka, root)).transpose()?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(projections.len().min(cores))
            .enable_all()
            .build()?;
        // One core is left to fetching and writing.
        let decode_threads = settings.decode_threads.map_or((cores - 1).clamp(1, 8), usize::from);
        let shutdown = Shutdown::default();
        Ok(Self { projections, store, shutdown, runtime, observer: None, kafka, decode_threads })
    }

    /// Writes to `store` instead of the configured Redis.
    pub fn with_store(mut self, store: Store) -> Self {
        for configured in &mut self.projections {
            configured.view = configured.view.with_store(&store);
        }
        Self { store, ..self }
    }

    /// The handle that ends a run from another thread.
    pub fn shutdown(&self) -> Shutdown {
        self.shutdown.clone()
    }

    /// Consumes every projection's topics.
    ///
    /// A projection that fails leaves the others running. With [`Until::Shutdown`] it is tried again,
    /// and the run fails only once every projection has failed. With [`Until::End`] the run fails
    /// after the others have reached their end.
    pub fn run(&self, until: Until) -> Result<Summary, Error> {
        let factory = self.client_factory().map_err(Error::config)?;
        let consume = async |configured: &ConfiguredProjection, mut pipeline: Pipeline| {
            let projection = &configured.view.projection;
            let kafka = factory.cluster_for(&projection.name);
            pipeline.direct_path = DirectPath::new(&configured.view, &kafka.group, FEWEST_ROWS);
            if projection.settings.on_error == OnError::DeadLetter {
                pipeline.on_bad =
                    OnBad::DeadLetter(Arc::new(DeadLetterProducer::new(&kafka, projection)?));
            }
            consumer::run(
                Arc::new(kafka),
                pipeline,
                configured.health.clone(),
                self.shutdown(),
                until,
            )
            .await
        };
        self.run_each(until, consume).map_err(classify)
    }

    /// Reads a file of `kcat -J` lines instead. Kafka is not contacted, so a bad record that would
    /// be dead-lettered stops its partition.
    pub fn run_file(&self, path: &Path) -> Result<Summary, Error> {
        self.consume_file(path).map_err(classify)
    }

    fn consume_file(&self, path: &Path) -> Result<Summary> {
        if self.projections.len() > 1 && path.exists() && !path.is_file() {
            bail!(
                "each projection reads {} for itself, so it must be a regular file",
                path.display()
            );
        }
        let unmatched = Mutex::new(None);
        let summary = self.run_each(Until::End, async |configured, pipeline| {
            let writer = self.writer_of(&configured.view.projection);
            let consuming = file::consume(path, &pipeline, &writer, &self.shutdown);
            let other_topic = self.shutdown.interrupt(consuming).await?;
            *lock(&unmatched) = other_topic;
            Ok(())
        })?;
        match lock(&unmatched).take().filter(|_| summary.records == 0) {
            Some(topic) => bail!(
                "{} has records of {topic}, but no projection's topics match any",
                path.display()
            ),
            None => Ok(summary),
        }
    }

    pub(crate) fn views(&self) -> impl Iterator<Item = &View> {
        self.projections.iter().map(|configured| &configured.view)
    }

    pub(crate) fn client_factory(&self) -> Result<&ClientFactory> {
        self.kafka
            .as_ref()
            .context("the configuration has no [kafka] table; add one with brokers and group")
    }

    /// The Kafka that the projection of `view` reads.
    pub(crate) fn kafka(&self, view: &View) -> Result<Cluster> {
        Ok(self.client_factory()?.cluster_for(&view.projection.name))
    }

    pub(crate) fn pipeline(&self, configured: &ConfiguredProjection) -> Pipeline {
        let mut pipeline = configured.pipeline(self.decode_threads);
        if self.observer.is_some() {
            pipeline.tally = Arc::new(Tally::new(pipeline.meter.clone(), self.observer.clone()));
        }
        pipeline
    }

    /// Blocks until `work` has ended, or until a shutdown.
    pub(crate) fn wait_for<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime.block_on(self.shutdown.interrupt(work))
    }

    /// Waits for Redis for at most `limit`, or until a shutdown.
    pub(crate) fn reach_redis(&self, limit: Option<Duration>) -> Result<()> {
        self.wait_for(async { Ok(retry_while_unavailable(limit, || self.store.ping()).await?) })
    }
}

/// Gives the failure of a run its public kind.
fn classify(error: anyhow::Error) -> Error {
    let kind = if error.is::<SharedKeys>() {
        ErrorKind::Config
    } else if error.is::<RequestError>() {
        ErrorKind::Kafka
    } else if error.is::<ifnewer_store::Error>() {
        ErrorKind::Redis
    } else {
        ErrorKind::Other
    };
    Error::new(kind, error)
}
