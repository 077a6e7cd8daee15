//! The backfill, `keys` and retiring, the last two beside a shell loop. Each is timed as a whole.

use std::process::Command;

use anyhow::{Result, ensure};
use redis::cmd;

use super::{in_turns, seconds};
use crate::{
    contenders::Job,
    results::Figure,
    servers::{kafka::Kafka, redis::Redis},
    workload::Shape,
};

const RUN: &[&str] = &["run", "--until-end"];

pub fn measure(shape: Shape, kafka: &Kafka, redis: &mut Redis) -> Result<Vec<Figure>> {
    let rows = kafka.load(&shape)?.rows.iter().flatten().count();
    let url = redis.url.clone();
    let new_group = || Job::new(shape, &kafka.brokers, &url);
    let call = |job: &mut Job, versions: &str, arguments: &[&str]| {
        job.settings = format!("key_version = {versions}\nversions.2.rename = {{ sku = 'code' }}");
        seconds(|| job.start_ifnewer(arguments)?.finish())
    };
    let shell = |script: &str| {
        seconds(|| {
            let output = Command::new("sh").args(["-c", script]).env("URL", &url).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(())
        })
    };
    let expect_versions = |redis: &mut Redis, versions: usize| {
        let keys: usize = redis.each::<usize>(&cmd("DBSIZE"))?.iter().sum();
        ensure!(keys / rows == versions && keys % rows < 200, "WRONG STATE: {keys} keys");
        Ok(())
    };

    redis.flush()?;
    let (mut job, mut figures) = (new_group(), Vec::new());
    let subjects = ["the first run", "the backfill"];
    figures.extend(in_turns(("Filling a key version", "s"), subjects, 1, |subject| {
        call(&mut job, ["1", "[1, 2]"][subject], RUN)
    })?);
    expect_versions(redis, 2)?;

    let subjects = ["redis-cli --scan, names only", "ifnewer keys"];
    figures.extend(in_turns(
        ("Counting two versions", "s"),
        subjects,
        1,
        |subject| match subject {
            0 => shell("redis-cli -u $URL --scan | wc -l"),
            _ => call(&mut job, "[1, 2]", &["keys"]),
        },
    )?);

    let subjects = ["redis-cli --scan, piped to DEL", "ifnewer migrate --retire"];
    figures.extend(in_turns(("Removing one of them", "s"), subjects, 1, |subject| {
        let time = if subject == 0 {
            shell(
                "redis-cli -u $URL --scan --pattern 'shop:item:v1:*' | xargs redis-cli -u $URL del",
            )
        } else {
            redis.flush()?;
            job = new_group();
            call(&mut job, "[1, 2]", RUN)?;
            call(&mut job, "2", RUN)?;
            call(&mut job, "2", &["migrate", "item", "--retire", "1", "--force", "--yes"])
        }?;
        expect_versions(redis, 1).map(|()| time)
    })?);
    Ok(figures)
}
