//! Counters and histograms, through the `metrics` facade. Nothing is recorded for single records.

use std::time::{Duration, Instant};

use metrics::{Counter, Histogram, counter, histogram};

use crate::Summary;

const OUTCOMES: [&str; 5] = ["written", "deleted", "stale", "passed_over", "bad"];

/// Something that can be away.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Server {
    Redis,
    Kafka,
    /// Or whatever else a connector waits for.
    Registry,
}

impl Server {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Kafka => "kafka",
            Self::Registry => "registry",
        }
    }

    pub(crate) fn retries(self) -> Counter {
        counter!("ifnewer_retries_total", "server" => self.label())
    }
}

/// One projection's. Making it puts every counter at zero.
pub(crate) struct Meter {
    records: [Counter; 5],
    live_records: [Counter; 5],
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
            source_delay: histogram!("ifnewer_source_delay_seconds", &own),
            batch_duration: histogram!("ifnewer_batch_duration_seconds", &own),
            redis_duration: histogram!("ifnewer_redis_duration_seconds", &own),
            rewinds: counter!("ifnewer_rewinds_total", &own),
            dead_letters: counter!("ifnewer_dead_letters_total", &own),
        }
    }

    /// A request that fails is not measured.
    pub(crate) async fn time_redis<T, E>(
        &self,
        request: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let began = Instant::now();
        request.await.inspect(|_| self.redis_duration.record(began.elapsed()))
    }

    /// `delay` is that of one of the changes that it wrote.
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
        let Summary { written, deleted, stale, passed_over, bad, .. } = *summary;
        let counts = [written, deleted, stale, passed_over, bad];
        for counters in [&self.records].into_iter().chain(is_live.then_some(&self.live_records)) {
            counters.iter().zip(counts).for_each(|(counter, count)| counter.increment(count));
        }
        self.batch_duration.record(took);
        if let Some(delay) = delay {
            self.source_delay.record(delay);
        }
    }
}

/// The exporter takes a backslash for the start of an escape.
pub(crate) fn label(text: &str) -> String {
    text.replace('\\', r"\\")
}
