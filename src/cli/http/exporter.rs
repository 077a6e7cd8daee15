//! The text of `/metrics`.

use std::time::Duration;

use anyhow::{Context as _, Result};
use metrics::{describe_counter, describe_gauge, describe_histogram, gauge};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use super::health::Health;
use crate::app::App;
use crate::group::partition_status::PartitionStatus;
use crate::runtime::metrics::label;
use crate::view::metadata::hold::HoldReason;

const BUCKETS: [f64; 17] = [
    0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0,
    600.0, 3600.0,
];

pub(crate) struct Exporter(PrometheusHandle);

impl Exporter {
    pub(crate) fn install() -> Result<Self> {
        let handle = PrometheusBuilder::new().set_buckets(&BUCKETS)?.install_recorder();
        let handle = handle.context("this binary has its own metrics; remove http.listen")?;
        describe_counter!("ifnewer_records_total", "What became of the records' changes.");
        describe_counter!("ifnewer_live_records_total", "The same, of live partitions only.");
        describe_counter!("ifnewer_writes_total", "Writes of keys, by their way into Redis.");
        describe_counter!("ifnewer_retries_total", "Requests that failed and are tried again.");
        describe_counter!("ifnewer_rewinds_total", "Partitions read again as Redis lost writes.");
        describe_counter!("ifnewer_dead_letters_total", "Dead letters that Kafka has confirmed.");
        describe_histogram!("ifnewer_source_delay_seconds", "From a change until Redis had it.");
        describe_histogram!("ifnewer_batch_duration_seconds", "A batch, with reads and retries.");
        describe_histogram!("ifnewer_redis_duration_seconds", "One write of a batch to Redis.");
        Ok(Self(handle))
    }

    /// Sorts observations into buckets regularly. They pile up until that is done, and there may be
    /// no scrape to do it.
    pub(crate) fn keep_up(&self) -> impl Future<Output = ()> + use<> {
        let handle = self.0.clone();
        async move {
            loop {
                tokio::time::sleep(Duration::from_secs(2)).await;
                handle.run_upkeep();
            }
        }
    }

    /// Renders all metrics. The gauges are made anew each time, because a recorder would never
    /// forget a revoked partition.
    pub(crate) fn render(&self, app: &App, health: &Health) -> String {
        let gauges = PrometheusBuilder::new().build_recorder();
        metrics::with_local_recorder(&gauges, || set_gauges(app, health));
        self.0.render() + &gauges.handle().render()
    }
}

fn set_gauges(app: &App, health: &Health) {
    describe_gauge!("ifnewer_server_up", "Whether the server answered when it was last asked.");
    describe_gauge!(
        "ifnewer_projection_failed",
        "Whether it has failed, and is being tried again."
    );
    describe_gauge!("ifnewer_partitions", "The partitions that this process holds.");
    describe_gauge!("ifnewer_stopped_partitions", "Those of them that are stopped.");
    describe_gauge!("ifnewer_held_keys", "Keys that lack a record which could not be applied.");
    describe_gauge!("ifnewer_lag_records", "Offsets that Redis has not confirmed.");
    describe_gauge!("ifnewer_lag_seconds", "How long ago Redis had all of the partition.");
    for (server, is_up) in health.servers() {
        gauge!("ifnewer_server_up", "server" => server.label()).set(u8::from(is_up));
    }
    for configured in &app.projections {
        let name = label(&configured.view.projection.name);
        let has_failed = configured.health.failure().is_some();
        gauge!("ifnewer_projection_failed", "projection" => name.clone()).set(u8::from(has_failed));
        let partitions = configured.health.partitions();
        let count = |state| partitions.iter().filter(|one| one.state == state).count() as f64;
        for state in PartitionStatus::OF_A_CONSUMER {
            let labels = [("projection", name.clone()), ("state", state.label().into())];
            gauge!("ifnewer_partitions", &labels).set(count(state));
        }
        gauge!("ifnewer_stopped_partitions", "projection" => name.clone())
            .set(count(PartitionStatus::Stopped));
        for reason in HoldReason::ALL {
            let labels = [("projection", name.clone()), ("reason", reason.label().into())];
            gauge!("ifnewer_held_keys", &labels).set(configured.health.held_keys(reason) as f64);
        }
        for one in partitions {
            let (topic, number) = one.place;
            let labels =
                [("projection", name.clone()), ("topic", topic), ("partition", number.to_string())];
            gauge!("ifnewer_lag_records", &labels).set(one.lag_records as f64);
            gauge!("ifnewer_lag_seconds", &labels).set(one.lag);
        }
    }
}
