//! A projection's partitions at one moment, for the commands that read beside its consumers.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use ifnewer_store::{Checkpoint, Claim, Keyspace, Log};
use jiff::Timestamp;
use rdkafka::consumer::{CommitMode, Consumer as _};
use rdkafka::{Offset, TopicPartitionList};

use super::catalog::{Failure, Topics};
use super::consumer::missing;
use super::offsets::{Commit, places};
use super::start::Span;
use super::subscription::admit;
use super::watch::persist;
use super::{Catalog, Kafka, Offsets, Place};
use crate::Shutdown;
use crate::job::Job;
use crate::lifetime::{lease, now_ms};
use crate::outage::PATIENCE;
use crate::pipeline::{Doubt, Memo, Partition, Pass, Topic};

/// Longer than consumers take to commit, and to share their partitions anew.
const STANDSTILL: Duration = Duration::from_secs(5);

/// A partition, and its offsets.
pub(crate) struct Stretch {
    pub topic: Arc<Topic>,
    pub number: i32,
    pub earliest: u64,
    /// Where the group is.
    pub committed: Option<u64>,
    pub end: u64,
    /// What the consumers last committed with it.
    pub memo: Option<Memo>,
}

impl Span {
    pub(super) fn stretch(&self, topic: Arc<Topic>, number: i32) -> Stretch {
        let Self { earliest, committed, end, .. } = *self;
        Stretch {
            topic,
            number,
            earliest,
            committed,
            end,
            memo: self.note.clone().map(|note| note.memo),
        }
    }
}

impl Stretch {
    pub(crate) fn place(&self) -> Place {
        (self.topic.name.clone(), self.number)
    }

    /// A reading of `range`, which knows that it has not seen what came before.
    pub(crate) fn reading(&self, range: &Range<u64>, pass: Pass) -> Arc<Partition> {
        let partition = Partition::new(self.topic.clone(), self.number, range.start, pass);
        partition.set_doubt((range.start > 0).then_some(Doubt::before(range.start)));
        partition
    }
}

pub(crate) struct Survey {
    pub stretches: Vec<Stretch>,
    catalog: Catalog,
    topics: Topics,
    shutdown: Shutdown,
}

impl Survey {
    /// Of the topics that feed `entity`, or of all.
    pub(crate) fn take(kafka: &Kafka, job: &Job, entity: Option<&str>) -> Result<Self> {
        let (projection, shutdown) = (&job.projection, job.shutdown.clone());
        let catalog = Catalog::new(kafka, &projection.name)?;
        let mut topics = persist(&shutdown, Some(PATIENCE), || catalog.topics(&projection.topics))?;
        if let Some(problem) = missing(projection, &topics) {
            bail!(problem);
        }
        topics.retain(|name, _| entity.is_none_or(|entity| projection.entity_of(name) == entity));
        ensure!(!topics.is_empty(), "no topic feeds the entity {}", entity.unwrap_or_default());

        let mut survey = Self { stretches: Vec::new(), catalog, topics, shutdown };
        let mut spans =
            survey.ask(|catalog, places| Span::read(catalog, places, &survey.topics))?.into_iter();
        for (name, facts) in &survey.topics {
            let topic = admit(projection, name, facts)?;
            let own = (0..facts.partitions).zip(&mut spans);
            survey.stretches.extend(own.map(|(number, span)| span.stretch(topic.clone(), number)));
        }
        Ok(survey)
    }

    /// For work that writes old rows, or judges by them, beside the consumers. A row that they
    /// delete meanwhile must keep its tombstone until the work ends, so if tombstones are short,
    /// the consumers are asked to make them longer. The job comes back with that deadline.
    pub(crate) fn take_with_lease(
        kafka: &Kafka,
        job: &Job,
        entity: Option<&str>,
        rate: Option<u64>,
    ) -> Result<(Self, Job, Duration)> {
        let began = Instant::now();
        let survey = Self::take(kafka, job, entity)?;
        let lengths = survey.stretches.iter().map(|it| it.end.saturating_sub(it.earliest));
        let lease = lease(lengths, rate);
        let shortest = survey.topics().map(|topic| topic.tombstone_ttl()).min().unwrap_or(lease);
        let job = Job { deadline: began.checked_add(lease.max(shortest)), ..job.clone() };
        if lease <= shortest {
            return Ok((survey, job, lease));
        }
        for keyspace in survey.keyspaces() {
            job.runtime.block_on(job.notes().hold_tombstones(keyspace, lease))?;
        }
        // The deletes from before the hold must be within the ends.
        Ok((Self::take(kafka, &job, entity)?, job, lease))
    }

    pub(crate) fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.stretches.iter().filter(|stretch| stretch.number == 0).map(|stretch| &*stretch.topic)
    }

    /// One that several topics feed comes once for each.
    pub(crate) fn keyspaces(&self) -> impl Iterator<Item = &Keyspace> {
        self.topics().flat_map(|topic| &topic.keyspaces)
    }

    fn ask<T>(&self, request: impl Fn(&Catalog, &[Place]) -> Result<T, Failure>) -> Result<T> {
        Ok(persist(&self.shutdown, Some(PATIENCE), || {
            request(&self.catalog, &places(&self.topics))
        })?)
    }

    pub(crate) fn compacted_logs(&self) -> Vec<Log> {
        let compacted = self
            .stretches
            .iter()
            .filter(|stretch| self.topics[&stretch.topic.name].deletes_kept.is_some());
        compacted.map(|stretch| stretch.topic.log(stretch.number)).collect()
    }

    /// Each partition's first offset from `time` on, if it has one.
    pub(crate) fn offsets_at(&self, time: Timestamp) -> Result<Offsets> {
        self.ask(|catalog, places| {
            catalog.offsets(places, Offset::Offset(time.as_millisecond().max(0)))
        })
    }

    /// Waits for the group to reach the ends, for as long as it moves, and says how far it is short.
    pub(crate) fn await_consumers(&self) -> Result<u64> {
        let (mut least, mut last_moved) = (u64::MAX, Instant::now());
        loop {
            let commits = self.ask(|catalog, places| catalog.committed(places, &self.topics))?;
            let done = |stretch: &Stretch| {
                commits.get(&stretch.place()).map_or(stretch.earliest, |commit| commit.offset)
            };
            let behind = self
                .stretches
                .iter()
                .map(|stretch| stretch.end.saturating_sub(done(stretch)))
                .sum();
            if behind < least {
                (least, last_moved) = (behind, Instant::now());
            }
            if behind == 0
                || last_moved.elapsed() > STANDSTILL
                || self.shutdown.wait(Duration::from_millis(200))
            {
                return Ok(behind);
            }
        }
    }

    /// Takes the group's checkpoints where they stand, for [`Self::commit_ends`].
    pub(crate) fn claim(&self, kafka: &Kafka, job: &Job) -> Result<Claim> {
        let name = job.projection.checkpoint_name(&kafka.group_of(&job.projection.name));
        let logs: Vec<_> = self.stretches.iter().map(|it| it.topic.log(it.number)).collect();
        let (found, claim) = job.runtime.block_on(job.store.checkpoints(&name, &logs))?;
        let found =
            found.into_iter().map(|found| found.unwrap_or(Checkpoint { offset: 0, time_ms: 0 }));
        job.runtime.block_on(claim.advance(&logs.into_iter().zip(found).collect::<Vec<_>>()))?;
        Ok(claim)
    }

    /// Moves the checkpoints and the group to the ends. Kafka refuses that while it has members.
    pub(crate) fn commit_ends(&self, job: &Job, claim: &Claim) -> Result<()> {
        let (mut offsets, mut ends) = (TopicPartitionList::new(), Vec::new());
        for stretch in &self.stretches {
            let end = Checkpoint { offset: stretch.end, time_ms: now_ms() };
            let partition = stretch.reading(&(0..0), Pass::Whole);
            partition.memo().key_versions = job.projection.generations.written();
            Commit::of(&partition, end).add_to(&mut offsets, &stretch.place())?;
            ends.push((partition.log, end));
        }
        ensure!(
            job.runtime.block_on(claim.advance(&ends))?,
            "Redis may have lost writes meanwhile, or a consumer is running; stop it, and try again"
        );
        let committed = self.catalog.client.commit(&offsets, CommitMode::Sync);
        committed.context("cannot move the group's offsets; stop ifnewer run, and try again")
    }
}
