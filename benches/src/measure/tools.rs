//! The other commands, from start to exit, on a small topic and on a large one.

use anyhow::Result;

use super::seconds;
use crate::{
    contenders::Job,
    results::Figure,
    servers::{kafka::Kafka, redis::Redis},
    workload::Shape,
};

/// In an order in which each can succeed. `status` needs a consumer, so one runs from there on.
const COMMANDS: [&str; 12] = [
    "adopt item --yes",
    "run --until-end",
    "verify item",
    "replay item",
    "check",
    "preview item",
    "get item 100",
    "migrate item",
    "keys",
    "status",
    "purge item 100 --yes",
    "prune item --before 1 --yes",
];

pub fn measure(large: Shape, kafka: &Kafka, redis: &mut Redis) -> Result<Vec<Figure>> {
    let mut figures = Vec::new();
    for shape in [Shape { records: 1000, ..large }, large] {
        kafka.load(&shape)?;
        redis.flush()?;
        let (job, mut consumer) = (Job::new(shape, &kafka.brokers, &redis.url), None);
        for (at, command) in COMMANDS.into_iter().enumerate() {
            if command == "status" {
                consumer.insert(job.start_ifnewer(&["run"])?).await_output("consuming")?;
            }
            let arguments: Vec<_> = command.split(' ').collect();
            let value = seconds(|| job.start_ifnewer(&arguments)?.finish())?;
            let (measure, subject) = (arguments[0].into(), format!("{} records", shape.records));
            figures.push((at, Figure { measure, subject, value, unit: "s".into() }));
        }
        if shape != large {
            kafka.delete(&shape)?;
        }
    }
    figures.sort_by_key(|(at, _)| *at);
    Ok(figures.into_iter().map(|(_, figure)| figure).collect())
}
