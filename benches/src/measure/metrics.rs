//! What it costs the consumer to keep metrics.

use anyhow::Result;

use super::{in_turns, state};
use crate::{
    results::Figure,
    servers::{kafka::Kafka, redis::Redis},
    step::Step,
};

pub const CONSUMING: &str = "Consuming";
pub const WITHOUT: &str = "without metrics";
pub const WITH: &str = "with metrics";

pub fn measure(step: &Step, kafka: &Kafka, redis: &mut Redis) -> Result<Vec<Figure>> {
    let plan = kafka.load(&step.shape)?;
    let figures = in_turns((CONSUMING, "rows/s"), [WITHOUT, WITH], 7, |subject| {
        redis.flush()?;
        let settings = ["", "[http]\nlisten = '127.0.0.1:0'"][subject];
        let run = Step { settings, ..*step }.pass(kafka, redis, &plan)?;
        state::check(redis, &step.shape, &plan.rows).map(|()| run.records_per_s)
    });
    Ok(figures?.into())
}
