//! The parts of ifnewer that the simulated processes run.

use std::sync::Arc;

use anyhow::Result;

use super::process::Environment;
use crate::app::ConfiguredProjection;
use crate::group::topic_snapshot::TopicSnapshot;
use crate::kafka::api::Kafka as _;
use crate::operations::replay::{Replay, ReplayStart};
use crate::operations::status::StatusReader;
use crate::pipeline::Pipeline;
use crate::pipeline::write::bad_records::OnBad;
use crate::pipeline::write::direct::DirectPath;
use crate::pipeline::write::sweep::Sweeper;
use crate::runtime::clock::now_ms;
use crate::view::metadata::cut::Cut;
use crate::{Config, Connectors, Until};

/// With one thread, records are decoded where they are fetched.
const DECODE_THREADS: usize = 1;

/// `ifnewer run`.
pub(super) async fn consume(environment: Environment) -> Result<()> {
    let projection = configure(&environment)?;
    let Environment { kafka, shutdown, .. } = environment;
    // The batches are small here, so each is offered to skip the guard.
    let direct_path = DirectPath::new(&projection.view, kafka.group(), 1);
    let pipeline = Pipeline { direct_path, ..projection.pipeline(DECODE_THREADS) };
    crate::consumer::run(Arc::new(kafka), pipeline, projection.health, shutdown, Until::Shutdown)
        .await
}

/// `ifnewer replay`.
pub(super) async fn replay(environment: Environment) -> Result<()> {
    let pipeline = configure(&environment)?.pipeline(DECODE_THREADS);
    let pipeline = Pipeline { on_bad: OnBad::Report, ..pipeline };
    let replay = Replay {
        from: ReplayStart::Earliest,
        rate: None,
        writes_rows: true,
        progress: &|_, _, _| {},
    };
    replay.run(&environment.kafka, &pipeline, None).await
}

/// What a resync does, with `send_rows` in the place of Debezium's signal.
pub(super) async fn resync(environment: Environment, send_rows: impl FnOnce()) -> Result<()> {
    let pipeline = configure(&environment)?.pipeline(DECODE_THREADS);
    let take = async || TopicSnapshot::take(&environment.kafka, pipeline.view(), None).await;
    let before = take().await?;
    let ranges = &before.partition_ranges;
    let cut: Cut = ranges.iter().map(|range| (range.topic.log(range.number), range.end)).collect();
    let noted_ms = now_ms();
    send_rows();
    while take().await?.await_consumers().await? > 0 {}
    let topic = &ranges[0].topic;
    let sweeper = Sweeper::new(&pipeline.writer, topic.newest(), topic.tombstone_ttl());
    let former = sweeper.stored_logs().await?.into_iter().filter(|log| cut.offset(*log).is_none());
    let cut = cut.joined(&former.map(|log| (log, Cut::FORMER)).collect());
    sweeper.cut(&cut, noted_ms).await.map(drop)
}

/// What `ifnewer status` reads with.
pub(super) fn status_reader(environment: Environment) -> Result<StatusReader> {
    let view = configure(&environment)?.view;
    StatusReader::new(Arc::new(environment.kafka), view)
}

fn configure(environment: &Environment) -> Result<ConfiguredProjection> {
    let config = Config::from_toml(&environment.config)?;
    Ok(ConfiguredProjection::all(&config, &Connectors::default(), &environment.store)?.remove(0))
}
