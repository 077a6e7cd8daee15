//! Reads a topic again beside its live consumers, deletes first.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use crate::job::Job;
use crate::kafka::{Kafka, Pace, Ranges, Stretch, Survey};
use crate::pipeline::Pass;

/// Where a replay begins.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum From {
    Earliest,
    Time(Timestamp),
    /// Only these partitions, of one topic or of all.
    Offsets(BTreeMap<(Option<String>, i32), u64>),
}

impl FromStr for From {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let offset = |entry: &str| {
            let (place, offset) = entry.trim().rsplit_once([':', '='])?;
            let (topic, partition) = place
                .rsplit_once(':')
                .map_or((None, place), |(topic, partition)| (Some(topic.to_owned()), partition));
            Some(((topic, partition.parse().ok()?), offset.parse().ok()?))
        };
        match (text, text.parse(), text.split(',').map(offset).collect()) {
            ("earliest", ..) => Ok(Self::Earliest),
            (_, Ok(time), _) => Ok(Self::Time(time)),
            // A time without its offset must not pass for a topic, a partition and an offset.
            (_, _, Some(offsets)) if text.parse::<jiff::civil::DateTime>().is_err() => {
                Ok(Self::Offsets(offsets))
            }
            _ => Err(
                "write earliest, a time such as 2027-01-02T15:04:05Z, or [TOPIC:]PARTITION:OFFSET,…",
            ),
        }
    }
}

pub(crate) struct Replay<'a> {
    pub from: From,
    /// Records a second, in the pass that writes rows.
    pub rate: Option<u64>,
    /// Without this there is only the pass of deletes.
    pub writes_rows: bool,
    /// Is told the pass's name, and how many offsets it has passed of how many.
    pub progress: &'a dyn Fn(&str, u64, u64),
}

impl Replay<'_> {
    pub(crate) fn run(&self, kafka: &Kafka, job: &Job, entity: Option<&str>) -> Result<()> {
        let (survey, job, lease) = match job.is_dry_run {
            true => (Survey::take(kafka, job, entity)?, job.clone(), Duration::ZERO),
            false => Survey::take_with_lease(kafka, job, entity, self.rate)?,
        };
        ensure!(
            survey.stretches.iter().any(|stretch| stretch.committed.is_some()),
            "the group has no offsets, and a replay never runs ahead of it; use ifnewer run"
        );
        let starts = self.starts(&survey)?;
        let ranges = survey
            .stretches
            .iter()
            .zip(starts)
            .filter_map(|(stretch, start)| Some((stretch, start?.max(stretch.earliest))));
        let read = |name, readings: Vec<_>, rate| {
            let ranges = Ranges::new(kafka, &job, readings)?.doubting_gaps(survey.compacted_logs());
            let pace = Pace {
                rate,
                progress: &|passed, total| (self.progress)(name, passed, total),
                ..Pace::default()
            };
            job.with_feed(|feed| ranges.feed(feed, &pace))
        };
        let consumed = |stretch: &Stretch| stretch.committed.unwrap_or(0).min(stretch.end);
        if !job.is_dry_run {
            // Past the group's offsets too, as a delete there may be written and not yet committed.
            let pass = |stretch| Pass::Deletes { lease, unconsumed: consumed(stretch) };
            read(
                "deletes",
                ranges
                    .clone()
                    .map(|(stretch, start)| (stretch, start..stretch.end, pass(stretch)))
                    .collect(),
                None,
            )?;
        }
        if !self.writes_rows {
            return Ok(());
        }
        // A merge needs every earlier record of its key, so the rest is left to the consumers.
        read(
            "rows",
            ranges
                .map(|(stretch, start)| (stretch, start..consumed(stretch), Pass::Whole))
                .collect(),
            self.rate,
        )
    }

    fn starts(&self, survey: &Survey) -> Result<Vec<Option<u64>>> {
        let stretches = survey.stretches.iter();
        Ok(match &self.from {
            From::Earliest => stretches.map(|_| Some(0)).collect(),
            From::Time(time) => {
                let offsets = survey.offsets_at(*time)?;
                stretches.map(|stretch| offsets.get(&stretch.place()).copied()).collect()
            }
            From::Offsets(offsets) => {
                let names = |(topic, number): &(Option<String>, i32), stretch: &Stretch| {
                    *number == stretch.number
                        && topic.as_ref().is_none_or(|topic| *topic == stretch.topic.name)
                };
                for place in offsets.keys() {
                    ensure!(
                        stretches.clone().any(|stretch| names(place, stretch)),
                        "--from: there is no partition {}",
                        place.1
                    );
                }
                stretches
                    .map(|stretch| {
                        offsets
                            .iter()
                            .rfind(|(place, _)| names(place, stretch))
                            .map(|(_, &offset)| offset)
                    })
                    .collect()
            }
        })
    }
}
