//! One contender on one workload.

use std::time::Duration;

use anyhow::Result;

use crate::{
    contenders::{Contender, Job, variable},
    generator::{Plan, avro_schemas},
    measure::{scripts, state, throughput},
    results::Run,
    servers::{kafka::Kafka, proxy, redis::Redis, registry},
    workload::{Destination, Format, HASH, Shape, Workload},
};

const ADDED_DELAY: Duration = Duration::from_millis(1);

pub struct Step<'a> {
    pub workload: &'a Workload,
    pub contender: Contender,
    pub shape: Shape,
    pub settings: &'static str,
}

impl<'a> Step<'a> {
    pub fn new(workload: &'a Workload, contender: Contender) -> Self {
        let (shape, settings) = (workload.shape_for(contender), workload.settings());
        Self { workload, contender, shape, settings }
    }

    /// One run, on a Redis that is prepared for it, and whose final state is checked.
    pub fn run(&self, kafka: &Kafka, plan: &Plan) -> Result<Run> {
        let destination = self.workload.destination;
        let server =
            if destination == Destination::Cluster { "REDIS_CLUSTER_URL" } else { "REDIS_URL" };
        let mut redis = Redis::connect(&variable(server)?)?;
        redis.has_hashes = self.workload.name == HASH;
        redis.flush()?;
        match destination {
            Destination::UpToDate => {
                self.pass(kafka, &mut redis, plan)?;
                // The markers must move again. Without its notes, ifnewer makes no pass of deletes.
                redis.delete(&state::marker_keys(&self.shape), "ifnewer:*")?;
            }
            Destination::Filled => {
                state::fill_with_older_rows(&mut redis, &self.shape, &plan.rows)?
            }
            _ => {}
        }
        let run = self.pass(kafka, &mut redis, plan)?;
        if self.contender != Contender::Fetch {
            state::check(&mut redis, &self.shape, &plan.rows)?;
        }
        eprintln!(
            "  {:.0} records/s; µs a record: consumer {:.2}, Redis {:.2}, broker {:.2}; {:.0} MB",
            run.records_per_s, run.consumer_us, run.redis_us, run.broker_us, run.peak_rss_mb
        );
        // The memory goes back to the page cache, which should hold the topic.
        redis.flush()?;
        Ok(run)
    }

    pub fn pass(&self, kafka: &Kafka, redis: &mut Redis, plan: &Plan) -> Result<Run> {
        let redis_url = match self.workload.destination {
            Destination::Delayed => {
                format!("redis://{}", proxy::start(redis.addresses[0].clone(), ADDED_DELAY)?)
            }
            _ => redis.url.clone(),
        };
        let mut job = Job::new(self.shape, &kafka.brokers, &redis_url);
        job.settings = self.settings.into();
        job.has_hashes = redis.has_hashes;
        if self.shape.format == Format::Avro {
            job.registry_url = Some(registry::start(&avro_schemas(&self.shape)?)?);
        }
        scripts::reset(redis)?;
        let mut running = self.contender.start(&job)?;
        let samples = throughput::watch(&mut running, redis, kafka.pid, &self.shape, plan)?;
        let mut run = throughput::steady_state(&samples, running.peak_rss_mb()?)?;
        running.stop()?;
        run.scripts = scripts::read(redis)?;
        Ok(run)
    }
}
