//! A configuration, checked and bound to its connectors, and the ways to run it.

use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use ifnewer_connectors::Registry;
use ifnewer_store::{Keyspace, Store};
use tokio::runtime::Runtime;
use tracing::Instrument as _;

use crate::config::{OnError, advice};
use crate::eviction::check_eviction;
use crate::job::Job;
use crate::kafka::{self, DeadLetters, Kafka};
use crate::outage::{PATIENCE, persist};
use crate::pipeline::{OnBad, Tally, Verdict};
use crate::projection::{Projection, generations};
use crate::{Config, Connectors, Shutdown, Summary, Until, file, lock};

/// Every projection of a configuration. Its calls block, and must not be made from async code.
pub struct App {
    pub(crate) projections: Vec<Arc<Projection>>,
    pub(crate) store: Store,
    pub(crate) shutdown: Shutdown,
    pub(crate) runtime: Runtime,
    pub(crate) witness: Option<mpsc::Sender<Verdict>>,
    kafka: Option<Kafka>,
    decode_threads: usize,
}

/// A projection as a command names it, and one of its entities if it has only one or names one.
pub(crate) struct Target {
    pub job: Job,
    pub entity: Option<String>,
}

impl Target {
    /// For a command that is about one entity.
    fn entity(&self) -> Result<&str> {
        let name = &self.job.projection.name;
        let entity = self.entity.as_deref();
        entity.with_context(|| format!("{name} covers many tables; name one, as in {name}.orders"))
    }

    pub(crate) fn keyspaces(&self) -> Result<Vec<Keyspace>> {
        self.job.projection.keyspaces(self.entity()?)
    }

    pub(crate) fn newest_keyspace(&self) -> Result<Keyspace> {
        self.job.projection.newest_keyspace(self.entity()?)
    }
}

impl App {
    /// Checks everything that can be checked without a server.
    pub fn new(config: &Config, connectors: &Connectors) -> Result<Self> {
        let root = &config.root;
        let registry = Registry::new(&config.settings.registry)
            .map_err(|message| root.fault_from("registry", message))?;
        config.settings.http.token().map_err(|message| root.fault_from("http", message))?;
        let (claims, kin) = (Arc::default(), config.kin()?);
        let projections = root.children("projections")?.into_iter().map(|(name, section)| {
            let kin = &kin[&name];
            Projection::new(name, &section, connectors, &registry, kin, Arc::clone(&claims))
                .map(Arc::new)
        });
        let projections: Vec<_> = projections.collect::<Result<_>>()?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = projections.len().min(cores);
        Ok(Self {
            projections,
            store: Store::redis_with(&config.settings.redis).map_err(|error| match error {
                ifnewer_store::Error::Url(_) => root.fault("redis.url", error),
                _ => root.fault_from("redis", error),
            })?,
            shutdown: Shutdown::default(),
            runtime: tokio::runtime::Builder::new_multi_thread()
                .worker_threads(workers)
                .enable_all()
                .build()?,
            witness: None,
            kafka: config
                .settings
                .kafka
                .as_ref()
                .map(|kafka| Kafka::new(kafka, root))
                .transpose()?,
            // One core is left to fetching and writing.
            decode_threads: config
                .settings
                .decode_threads
                .map_or((cores - 1).clamp(1, 8), usize::from),
        })
    }

    /// Writes to `store` instead of the configured Redis.
    pub fn with_store(self, store: Store) -> Self {
        Self { store, ..self }
    }

    /// The handle that ends a run from another thread.
    pub fn shutdown(&self) -> Shutdown {
        self.shutdown.clone()
    }

    /// Consumes every projection's topics. If one projection fails, the others are shut down.
    pub fn run(&self, until: Until) -> Result<Summary> {
        let kafka = self.kafka()?;
        self.each_job((until == Until::End).then_some(PATIENCE), |job| {
            if job.projection.settings.on_error == OnError::DeadLetter {
                job.on_bad = OnBad::DeadLetter(Arc::new(DeadLetters::new(kafka, &job.projection)?));
            }
            kafka::consume(kafka, job, until)
        })
    }

    /// Reads a file of `kcat -J` lines instead. Kafka is not contacted, so a bad record that would
    /// be dead-lettered stops its partition.
    pub fn run_file(&self, path: &Path) -> Result<Summary> {
        if self.projections.len() > 1 && path.exists() && !path.is_file() {
            bail!(
                "each projection reads {} for itself, so it must be a regular file",
                path.display()
            );
        }
        let unmatched = Mutex::new(None);
        let summary = self.each_job(Some(PATIENCE), |job| {
            let (writer, keyspace) = (self.writer_of(job), job.projection.own_keyspace()?);
            let enrolling = job.unless_shut_down(generations::enrol(job, &writer, &keyspace));
            self.runtime.block_on(enrolling)??;
            file::consume(path, job, u64::MAX).map(|topic| *lock(&unmatched) = topic)
        })?;
        match lock(&unmatched).take().filter(|_| summary.records == 0) {
            Some(topic) => bail!(
                "{} has records of {topic}, but no projection's topics match any",
                path.display()
            ),
            None => Ok(summary),
        }
    }

    pub(crate) fn kafka(&self) -> Result<&Kafka> {
        self.kafka
            .as_ref()
            .context("the configuration has no [kafka] table; add one with brokers and group")
    }

    pub(crate) fn job(&self, projection: &Arc<Projection>) -> Job {
        Job {
            projection: projection.clone(),
            store: self
                .store
                .with_layout(projection.layout())
                .announcing(&projection.settings.namespace),
            on_bad: if projection.settings.on_error == OnError::Skip {
                OnBad::Skip
            } else {
                OnBad::Stop
            },
            is_dry_run: false,
            deadline: None,
            tally: Arc::new(Tally::new(projection.meter.clone(), self.witness.clone())),
            decode_threads: self.decode_threads,
            runtime: self.runtime.handle().clone(),
            shutdown: self.shutdown.clone(),
        }
    }

    /// Finds `NAME` or `NAME.ENTITY`. Its job leaves bad records to the consumers.
    pub(crate) fn target(&self, name: &str) -> Result<Target> {
        let found = self.projections.iter().filter_map(|projection| {
            match name.strip_prefix(&projection.name)? {
                "" => Some((projection, projection.only_entity())),
                rest => Some((projection, Some(rest.strip_prefix('.')?))),
            }
        });
        let (projection, entity) =
            found.max_by_key(|(projection, _)| projection.name.len()).ok_or_else(|| {
                anyhow!(
                    "there is no projection {name:?}; {}",
                    advice(name, self.projections.iter().map(|projection| &*projection.name))
                )
            })?;
        Ok(Target {
            job: Job { on_bad: OnBad::Report, ..self.job(projection) },
            entity: entity.map(String::from),
        })
    }

    /// Who writes a projection's keys: its consumer group, if there is one.
    pub(crate) fn writer_of(&self, job: &Job) -> String {
        let name = &job.projection.name;
        self.kafka.as_ref().map_or_else(|| name.clone(), |kafka| kafka.group_of(name))
    }

    /// What comes before a job's first record.
    async fn prepare(&self, job: &Job, patience: Option<Duration>) -> Result<()> {
        check_eviction(job, patience).await?;
        persist(patience, || job.store.announce(&[])).await?;
        generations::learn(job, &self.writer_of(job)).await
    }

    /// Waits for Redis for at most `limit`, or until a shutdown.
    pub(crate) fn reach_redis(&self, limit: Option<Duration>) -> Result<()> {
        let ping = || async {
            if self.shutdown.is_requested() { Ok(()) } else { self.store.ping().await }
        };
        Ok(self.runtime.block_on(persist(limit, ping))?)
    }

    fn each_job(
        &self,
        patience: Option<Duration>,
        work: impl Fn(&mut Job) -> Result<()> + Sync,
    ) -> Result<Summary> {
        self.reach_redis(patience)?;
        let run = |projection: &Arc<Projection>| {
            let _span = tracing::error_span!("run", projection = %projection.name).entered();
            let mut job = self.job(projection);
            let check = self.runtime.spawn(warn_of_other_shape(job.clone()).in_current_span());
            let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                match self.runtime.block_on(job.unless_shut_down(self.prepare(&job, patience))) {
                    Ok(prepared) => prepared?,
                    Err(_) => return Ok(()),
                }
                work(&mut job)
            }));
            let _ = self
                .runtime
                .block_on(async { tokio::time::timeout(Duration::from_millis(500), check).await });
            match result.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
                // A shutdown also ends the waiting for Kafka, with the last failure.
                Err(error) if !(error.is::<kafka::Failure>() && self.shutdown.is_requested()) => {
                    self.shutdown.request();
                    Err(error.context(format!("projection {}", projection.name)))
                }
                _ => {
                    tracing::info!("{}", job.tally.summary());
                    Ok(job.tally.summary())
                }
            }
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                self.projections.iter().map(|projection| scope.spawn(|| run(projection))).collect();
            threads.into_iter().try_fold(Summary::default(), |mut total, thread| {
                total += thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
                Ok(total)
            })
        })
    }
}

async fn warn_of_other_shape(job: Job) {
    if job.notes().has_other_shape(&job.projection).await.unwrap_or(false) {
        tracing::warn!(
            "the mapping has changed, and stored rows keep their old shape until they next change; \
             to apply it to them now, run: ifnewer verify {} --repair",
            job.projection.name
        );
    }
}
