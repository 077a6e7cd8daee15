//! Compares Redis with what a topic implies, and mends it.
//!
//! The topic's changes are spilled to disk by the hash of their key. Each share then becomes the
//! state of its keys in memory, and is compared, so that memory does not grow with the topic.

mod adopt;
mod compare;
mod expected;
mod spill;

use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Serialize;

pub(crate) use self::adopt::adopt;
use self::compare::Comparison;
use self::expected::Expectation;
use self::spill::Spill;
use crate::job::Job;
use crate::kafka::{Kafka, Pace, Ranges, Survey};
use crate::lock;
use crate::pipeline::Pass;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Difference {
    /// Redis lacks the row.
    Missing,
    /// It holds an older version.
    Outdated,
    /// It holds another value under the same version, or content that ifnewer did not write.
    Altered,
    /// It holds a row that was deleted.
    Undeleted,
}

#[derive(Debug, Clone, Copy, Default, Serialize)]
pub(crate) struct Findings {
    pub keys: u64,
    pub missing: u64,
    pub outdated: u64,
    pub altered: u64,
    pub undeleted: u64,
    pub repaired: u64,
    /// Keys whose value the topic no longer implies, as it has lost records that they were built on.
    pub unknown: u64,
    pub bad_records: u64,
    /// How many records the consumers have yet to write.
    pub behind: u64,
}

impl Findings {
    pub(crate) fn differences(&self) -> u64 {
        self.missing + self.outdated + self.altered + self.undeleted
    }
}

pub(crate) struct Audit<'a> {
    pub kafka: &'a Kafka,
    /// Unless it is a dry run, the differences are mended.
    pub job: &'a Job,
    /// Is told the phase's name, and how much of it is done, of how much.
    pub progress: &'a dyn Fn(&str, u64, u64),
    pub report: &'a mut dyn FnMut(Difference, &str) -> Result<()>,
}

impl Audit<'_> {
    pub(crate) fn verify(&mut self, entity: Option<&str>) -> Result<Findings> {
        let (survey, job, _) = Survey::take_with_lease(self.kafka, self.job, entity, None)?;
        let spill = self.read(&survey)?;
        // Keys that the consumers are about to write are no alarm.
        let behind = survey.await_consumers()?;
        let findings = self.compare(&job, &survey, spill)?;
        if !self.job.is_dry_run && (entity.is_none() || self.job.projection.only_entity().is_some())
        {
            self.job.runtime.block_on(self.job.notes().set_shape(&self.job.projection))?;
        }
        Ok(Findings { behind, ..findings })
    }

    fn read(&self, survey: &Survey) -> Result<Spill> {
        let ranges = Ranges::whole(self.kafka, self.job, &survey.stretches)?;
        if self.job.projection.folds && self.job.runtime.block_on(self.has_other_logs(survey))? {
            // A key's first event here may not be its first.
            ranges.doubt_beginnings();
        }
        let spill = Arc::new(Mutex::new(Spill::default()));
        let pace = Pace {
            progress: &|passed, total| (self.progress)("reading", passed, total),
            ..Pace::default()
        };
        self.job.with_feed_to(
            |parcels| Spill::fill(spill.clone(), parcels),
            |feed| ranges.feed(feed, &pace),
        )?;
        Ok(std::mem::take(&mut *lock(&spill)))
    }

    /// Whether the keys have had records from elsewhere, such as an earlier topic of the same name.
    async fn has_other_logs(&self, survey: &Survey) -> Result<bool> {
        let known: Vec<_> =
            survey.stretches.iter().map(|stretch| stretch.topic.log(stretch.number)).collect();
        for keyspace in survey.keyspaces() {
            if self.job.notes().has_logs_besides(keyspace, &known).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn compare(&mut self, job: &Job, survey: &Survey, mut spill: Spill) -> Result<Findings> {
        let shares = spill.take_shares()?;
        let expectation = Expectation::new(job, &spill)?;
        let mut comparison = Comparison { job, findings: Findings::default(), report: self.report };
        if !job.is_dry_run {
            let partitions: Vec<_> = survey
                .stretches
                .iter()
                .map(|stretch| stretch.reading(&(0..0), Pass::Whole))
                .collect();
            job.runtime
                .block_on(job.notes().add_logs(partitions.iter().map(|partition| &**partition)))?;
        }
        let total = shares.len() as u64;
        for (done, share) in (1..).zip(shares) {
            job.shutdown.check()?;
            expectation.for_each_part(&share, &mut |keys| {
                job.runtime.block_on(job.in_time(comparison.check(keys)))?
            })?;
            (self.progress)("comparing", done, total);
        }
        if !job.is_dry_run {
            job.runtime.block_on(expectation.enforce_floors())?;
        }
        Ok(Findings { bad_records: spill.bad_records, ..comparison.findings })
    }
}
