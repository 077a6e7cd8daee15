//! A projection's counters and histograms. Nothing is recorded for single records.

use std::time::Duration;

use anyhow::Result;
use metrics::{Counter, Histogram, counter, histogram};
use tokio::time::Instant;

use super::summary::Summary;
use crate::runtime::metrics::{Server, label};

const OUTCOMES: [&str; 6] = ["written", "deleted", "stale", "passed_over", "bad", "held"];

/// The metrics of one projection. Creating them registers every counter at zero.
pub(crate) struct Meter {
    records: [Counter; 6],
    live_records: [Counter; 6],
    direct_writes: Counter,
    script_writes: Counter,
    source_delay: Histogram,
    batch_duration: Histogram,
    redis_duration: Histogram,
    pub rewinds: Counter,
    pub dead_letters: Counter,
}

impl Meter {
    pub(crate) fn new(projection: &str) -> Self {
        for server in [Server::Redis, Server::Kafka, Server::Registry] {
            server.retries().increment(0);
        }
        let own = [("projection", label(projection))];
        let by_outcome = |name: &'static str| {
            OUTCOMES.map(
                |outcome| counter!(name, "projection" => label(projection), "outcome" => outcome),
            )
        };
        Self {
            records: by_outcome("ifnewer_records_total"),
            live_records: by_outcome("ifnewer_live_records_total"),
            direct_writes: counter!("ifnewer_writes_total", "projection" => label(projection), "path" => "direct"),
            script_writes: counter!("ifnewer_writes_total", "projection" => label(projection), "path" => "script"),
            source_delay: histogram!("ifnewer_source_delay_seconds", &own),
            batch_duration: histogram!("ifnewer_batch_duration_seconds", &own),
            redis_duration: histogram!("ifnewer_redis_duration_seconds", &own),
            rewinds: counter!("ifnewer_rewinds_total", &own),
            dead_letters: counter!("ifnewer_dead_letters_total", &own),
        }
    }

    /// Measures the time of a request to Redis, unless the request fails.
    pub(crate) async fn time_redis<T, E>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let began = Instant::now();
        let response = request.await?;
        self.redis_duration.record(began.elapsed());
        Ok(response)
    }

    /// Counts `all` writes of a request, of which `direct` have skipped the guard's script.
    pub(crate) fn add_writes(&self, all: usize, direct: usize) {
        self.direct_writes.increment(direct as u64);
        self.script_writes.increment((all - direct) as u64);
    }

    /// Records one batch. `delay` is the source delay of one of the changes that the batch wrote.
    pub(crate) fn add_batch(
        &self,
        summary: &Summary,
        is_live: bool,
        took: Duration,
        delay: Option<Duration>,
    ) {
        if summary.records == 0 {
            return;
        }
        let Summary { written, deleted, stale, passed_over, bad, held, .. } = *summary;
        let counts = [written, deleted, stale, passed_over, bad, held];
        for counters in [&self.records].into_iter().chain(is_live.then_some(&self.live_records)) {
            for (counter, count) in counters.iter().zip(counts) {
                counter.increment(count);
            }
        }
        self.batch_duration.record(took);
        if let Some(delay) = delay {
            self.source_delay.record(delay);
        }
    }
}
