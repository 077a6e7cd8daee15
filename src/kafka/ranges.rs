//! Reads fixed ranges of partitions. It joins no group and commits nothing.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};
use ifnewer_store::Log;

use super::assignment::{Assignment, Held};
use super::client::Consumer;
use super::events::{Event, Events};
use super::{Kafka, Message, Stretch};
use crate::Shutdown;
use crate::job::Job;
use crate::outage::Outage;
use crate::pipeline::{Doubt, Feed, Incoming as _, Owned, Partition, Pass};

const TICK: Duration = Duration::from_millis(100);

/// How fast and how far to read, and whom to tell.
pub(crate) struct Pace<'a> {
    /// Records a second.
    pub rate: Option<u64>,
    /// Records in all.
    pub limit: u64,
    /// Is told how many offsets have been passed, of how many.
    pub progress: &'a dyn Fn(u64, u64),
}

impl Default for Pace<'_> {
    fn default() -> Self {
        Self { rate: None, limit: u64::MAX, progress: &|_, _| {} }
    }
}

pub(crate) struct Ranges {
    consumer: Consumer,
    /// Each reading, the earliest offset of its partition, and its own end.
    readings: Vec<(Arc<Partition>, u64, u64)>,
    compacted: Vec<Log>,
    shutdown: Shutdown,
}

struct Cursor<'c> {
    events: Events<'c>,
    assignment: Assignment<'c>,
    /// The partitions that have not reached their ends.
    open: usize,
    compacted: &'c [Log],
    outage: Outage,
}

impl Ranges {
    /// Every record that `stretches` have.
    pub(crate) fn whole(kafka: &Kafka, job: &Job, stretches: &[Stretch]) -> Result<Self> {
        Self::new(
            kafka,
            job,
            stretches.iter().map(|stretch| (stretch, stretch.earliest..stretch.end, Pass::Whole)),
        )
    }

    pub(crate) fn new<'s>(
        kafka: &Kafka,
        job: &Job,
        ranges: impl IntoIterator<Item = (&'s Stretch, Range<u64>, Pass)>,
    ) -> Result<Self> {
        let readings = ranges
            .into_iter()
            .map(|(stretch, range, pass)| {
                (stretch.reading(&range, pass), stretch.earliest, range.end)
            })
            .collect();
        Self::of(kafka, job, readings)
    }

    /// Of each reading, the earliest offset of its partition, and its own end.
    pub(super) fn of(
        kafka: &Kafka,
        job: &Job,
        mut readings: Vec<(Arc<Partition>, u64, u64)>,
    ) -> Result<Self> {
        readings.retain(|(partition, _, end)| partition.start < *end);
        Ok(Self {
            consumer: kafka.outsider(&job.projection.name)?,
            readings,
            compacted: Vec::new(),
            shutdown: job.shutdown.clone(),
        })
    }

    /// Has nothing merged onto a key that these readings have not begun with a whole value.
    pub(crate) fn doubt_beginnings(&self) {
        for (partition, ..) in &self.readings {
            partition.set_doubt(Some(Doubt::before(partition.start)));
        }
    }

    /// Has nothing merged onto a key from before a gap in these logs, which are compacted.
    pub(crate) fn doubting_gaps(self, compacted: Vec<Log>) -> Self {
        Self { compacted, ..self }
    }

    /// Returns when the sink has taken everything.
    pub(crate) fn feed<'c>(&'c self, feed: &mut Feed<Message<'c>>, pace: &Pace<'_>) -> Result<()> {
        let (mut cursor, began, mut count) = (self.open()?, Instant::now(), 0);
        let total = self.readings.iter().map(|(partition, _, end)| end - partition.start).sum();
        let mut next_report = began;
        while cursor.open > 0 && count < pace.limit {
            let allowed = pace
                .rate
                .map_or(u64::MAX, |rate| (began.elapsed().as_secs_f64() * rate as f64) as u64)
                .min(pace.limit);
            if count >= allowed {
                self.shutdown.wait(TICK / 10);
            }
            let mut patience = TICK;
            while count < allowed
                && !feed.is_full()
                && let Some((partition, message)) = cursor.next(std::mem::take(&mut patience))?
            {
                count += u64::from(message.offset() >= partition.start);
                let size = message.size();
                feed.push(partition, message, size);
            }
            feed.hand_over(&self.shutdown)?;
            if Instant::now() >= next_report {
                next_report = Instant::now() + TICK;
                let passed =
                    cursor.assignment.all().iter().map(|held| {
                        held.next.min(held.known_end).saturating_sub(held.partition.start)
                    });
                (pace.progress)(passed.sum(), total);
            }
        }
        feed.finish(&self.shutdown)?;
        (pace.progress)(total, total);
        Ok(())
    }

    /// Gives each record to `each`, as it is.
    pub(crate) fn for_each(&self, mut each: impl FnMut(Owned) -> Result<()>) -> Result<()> {
        let mut cursor = self.open()?;
        while cursor.open > 0 {
            self.shutdown.check()?;
            if let Some((partition, message)) = cursor
                .next(TICK)?
                .filter(|(partition, message)| message.offset() >= partition.start)
            {
                each(Owned::copy_of(&message.record(&partition)))?;
            }
        }
        Ok(())
    }

    fn open(&self) -> Result<Cursor<'_>> {
        let mut assignment = Assignment::new(&self.consumer);
        assignment.add(
            self.readings
                .iter()
                .map(|(partition, earliest, end)| Held::new(partition.clone(), *earliest, *end))
                .collect(),
        )?;
        let events = Events::of(&self.consumer).context("the consumer has no queue")?;
        Ok(Cursor {
            events,
            assignment,
            open: self.readings.len(),
            compacted: &self.compacted,
            outage: Outage::default(),
        })
    }
}

impl<'c> Cursor<'c> {
    fn next(&mut self, mut patience: Duration) -> Result<Option<(Arc<Partition>, Message<'c>)>> {
        while let Some(event) = self.events.poll(std::mem::take(&mut patience)) {
            let (held, next, message) = match event {
                Event::Record(message) => {
                    (self.assignment.of(&message), message.offset() + 1, Some(message))
                }
                // A new leader's end can lie before the old one's for a while.
                Event::End(place, end) => (self.assignment.get(&place), end, None),
                Event::Trouble(trouble)
                    if trouble.is_final()
                        || trouble.is_out_of_range()
                        || trouble.is_unreadable() =>
                {
                    bail!("{trouble}")
                }
                Event::Trouble(trouble) => {
                    self.outage.failed(&trouble);
                    continue;
                }
                _ => continue,
            };
            let Some(held) = held.filter(|held| held.next < held.known_end) else { continue };
            if message.is_some()
                && next > held.next + 1
                && self.compacted.contains(&held.partition.log)
            {
                let gap = Doubt::before(next - 1);
                held.partition.set_doubt(Some(Doubt {
                    from: held.partition.doubt().unwrap_or(gap).from,
                    ..gap
                }));
            }
            held.next = held.next.max(next);
            let (partition, end) = (held.partition.clone(), held.known_end);
            if next >= end {
                self.open -= 1;
                self.assignment.steer(|held| held.next >= held.known_end)?;
            }
            if let Some(message) = message.filter(|_| next <= end) {
                return Ok(Some((partition, message)));
            }
        }
        Ok(None)
    }
}
