//! How far a projection's consumers are, as Kafka and Redis tell anyone who asks.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::Checkpoint;
use serde::Serialize;

use super::admin::describe_group;
use super::catalog::Topics;
use super::consumer::missing;
use super::offsets::places;
use super::plan::Facts;
use super::start::Span;
use super::{Catalog, Kafka, Place, Ranges, Stretch};
use crate::config::Kind;
use crate::job::Job;
use crate::lifetime::{age, now_ms};
use crate::pipeline::{Floor, Pass, Topic, remedy};
use crate::vitals::{LIVE_WITHIN, State};

const PATIENCE: Duration = Duration::from_secs(5);

/// A projection at one moment.
#[derive(Default, Serialize)]
pub(crate) struct Standing {
    pub projection: String,
    pub group: String,
    pub consumers: usize,
    /// What could not be found out, or concerns all partitions.
    pub problems: Vec<String>,
    pub partitions: Vec<PartitionStanding>,
}

#[derive(Serialize)]
pub(crate) struct PartitionStanding {
    pub topic: String,
    pub partition: i32,
    pub state: State,
    pub why: Option<String>,
    /// The first record that Redis is not known to have.
    pub offset: u64,
    pub end: u64,
    pub lag_records: u64,
    /// That record's age, if it can be read.
    pub lag_seconds: Option<f64>,
    pub records_per_second: f64,
    pub tombstone_seconds: u64,
}

/// What Redis knows of a partition: its checkpoint, and since when it is incomplete.
type Remembered = (Option<Checkpoint>, Option<i64>);

pub(crate) struct Lookout<'a> {
    kafka: &'a Kafka,
    job: Job,
    catalog: Catalog,
}

impl<'a> Lookout<'a> {
    pub(crate) fn new(kafka: &'a Kafka, job: Job) -> Result<Self> {
        Ok(Self { kafka, catalog: Catalog::new(&kafka.impatient(), &job.projection.name)?, job })
    }

    /// The rates are left at zero.
    pub(crate) fn look(&self) -> Standing {
        let projection = self.job.projection.name.clone();
        let group = self.kafka.group_of(&projection);
        let mut standing = Standing { projection, group, ..Standing::default() };
        if let Err(error) = self.fill(&mut standing) {
            standing.problems.push(format!("{error:#}"));
        }
        standing
    }

    fn fill(&self, standing: &mut Standing) -> Result<()> {
        let projection = &self.job.projection;
        let topics = self.catalog.topics(&projection.topics)?;
        standing.problems.extend(missing(projection, &topics));
        let group = describe_group(self.catalog.admin.inner(), &standing.group)
            .map_err(|error| self.catalog.failure(&error))?;
        standing.consumers = group.members;
        // The commits come first, so that a checkpoint is lower only if Redis has lost something.
        let spans = Span::read(&self.catalog, &places(&topics), &topics)?;
        let mut stretches = self.stretches(&topics, &spans)?;
        let remembered = self.ask_redis(&standing.group, &stretches).unwrap_or_else(|error| {
            standing.problems.push(format!("{error:#}; what it has lost is not shown"));
            let as_committed = |offset| Checkpoint { offset, time_ms: now_ms() };
            spans.iter().map(|span| (span.committed.map(as_committed), None)).collect()
        });

        for ((stretch, span), remembered) in stretches.iter_mut().zip(&spans).zip(remembered) {
            let is_assigned = group.assigned.contains(&stretch.place());
            let judged = self.judge(&topics, stretch, span, remembered, is_assigned);
            stretch.committed = Some(judged.offset);
            standing.partitions.push(judged);
        }
        let times = self.times_of_next(&stretches).unwrap_or_default();
        for (one, span) in standing.partitions.iter_mut().zip(spans) {
            let time = times.get(&(one.topic.clone(), one.partition)).copied();
            let lag = match one.lag_records {
                0 => Some(Duration::ZERO),
                _ => time.or(span.note.map(|note| note.fresh_ms)).map(age),
            };
            one.lag_seconds = lag.map(|lag| lag.as_secs_f64());
            if lag.is_none_or(|lag| lag > LIVE_WITHIN) {
                one.state = one.state.max(State::CatchingUp);
            }
        }
        Ok(())
    }

    fn stretches(&self, topics: &Topics, spans: &[Span]) -> Result<Vec<Stretch>> {
        let (mut spans, mut stretches) = (spans.iter(), Vec::new());
        for (name, facts) in topics {
            let topic = Topic::new(&self.job.projection, name, facts.id.clone(), facts.kept)?;
            let own = (0..facts.partitions).zip(&mut spans);
            stretches.extend(own.map(|(number, span)| span.stretch(topic.clone(), number)));
        }
        Ok(stretches)
    }

    fn ask_redis(&self, group: &str, stretches: &[Stretch]) -> Result<Vec<Remembered>> {
        let Job { store, projection, runtime, .. } = &self.job;
        let logs: Vec<_> = stretches.iter().map(|one| one.topic.log(one.number)).collect();
        let newest: Vec<_> = stretches.iter().map(|one| one.topic.newest()).collect();
        let asking = async {
            let (checkpoints, _) =
                store.checkpoints(&projection.checkpoint_name(group), &logs).await?;
            let floors = Floor::read_all(&self.job.notes(), &newest).await?;
            Ok(checkpoints.into_iter().zip(floors.iter().map(Floor::incomplete_since_ms)).collect())
        };
        let answer = runtime.block_on(async { tokio::time::timeout(PATIENCE, asking).await });
        answer.ok().context("Redis does not answer")?
    }

    /// By the rule that a consumer would open it with.
    fn judge(
        &self,
        topics: &Topics,
        stretch: &Stretch,
        span: &Span,
        (checkpoint, incomplete_since_ms): Remembered,
        is_assigned: bool,
    ) -> PartitionStanding {
        let (projection, topic) = (&self.job.projection, &stretch.topic);
        let facts = Facts {
            span,
            checkpoint,
            has_rows: false,
            evictions: 0,
            key_versions: &projection.generations.written(),
            backfill_checkpoint: None,
            deletes_kept: topics[&topic.name].deletes_kept,
            is_cache: projection.settings.kind == Kind::Cache,
            folds: projection.folds,
            allow_partial_view: projection.settings.allow_partial_view,
            now_ms: now_ms(),
        };
        let plan = facts.plan();
        let stopped = match &plan {
            Ok(_) => span.note.as_ref().and_then(|note| note.stopped.clone()),
            Err(refusal) => Some(refusal.to_string()),
        };
        let plan = plan.ok();
        let incomplete = incomplete_since_ms.map(|since| {
            let remedy = remedy(&projection.target_of(&topic.name), since);
            format!("Redis has lost rows that the topic no longer holds; {remedy}")
        });
        let rebuilding =
            plan.as_ref().filter(|plan| plan.deletes_first || plan.memo.rebuild_until.is_some());
        let rebuilding =
            rebuilding.map(|_| "Redis lacks what was written before, until it is read again");
        let state = State::among([
            (State::Rebuilding, rebuilding.is_some()),
            (State::Incomplete, incomplete.is_some()),
            (State::NoConsumer, !is_assigned),
            (State::Stopped, stopped.is_some()),
        ]);
        let offset = plan.map(|plan| plan.start.offset).or(span.committed).unwrap_or(span.earliest);
        PartitionStanding {
            topic: topic.name.clone(),
            partition: stretch.number,
            state,
            why: stopped.or(incomplete).or(rebuilding.map(String::from)),
            offset,
            end: span.end,
            lag_records: span.end.saturating_sub(offset),
            lag_seconds: None,
            records_per_second: 0.0,
            tombstone_seconds: topic.tombstone_ttl().as_secs(),
        }
    }

    /// The timestamp of the first record from each commit on.
    fn times_of_next(&self, stretches: &[Stretch]) -> Result<BTreeMap<Place, i64>> {
        let ranges = stretches.iter().map(|one| {
            let next = one.committed.unwrap_or(0).max(one.earliest);
            // Transaction markers may come first.
            (one, next..one.end.min(next + 8), Pass::Whole)
        });
        let ranges: Vec<_> = ranges.filter(|(_, range, _)| !range.is_empty()).collect();
        let mut times = BTreeMap::new();
        if !ranges.is_empty() {
            Ranges::new(self.kafka, &self.job, ranges)?.for_each(|record| {
                if let Some(time) = record.ts.filter(|&time| time > 0) {
                    times.entry((record.topic, record.partition.cast_signed())).or_insert(time);
                }
                Ok(())
            })?;
        }
        Ok(times)
    }
}
