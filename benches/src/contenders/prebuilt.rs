//! The Redis limit: the topic's writes as bare SET and DEL, built beforehand and sent to each
//! primary as one pipeline that never waits for a reply.

use std::{
    io::{self, Write},
    net::TcpStream,
    thread,
};

use anyhow::Result;
use redis::Cmd;

use super::Job;
use crate::{
    generator::{Columns, Op, generate, redis_key},
    servers::redis::Redis,
};

pub fn run(job: &Job) -> Result<()> {
    let redis = Redis::connect(&job.redis_url)?;
    let columns = Columns::new(&job.shape);
    let mut pipelines = vec![Vec::new(); redis.addresses.len()];
    generate(&job.shape, |change| {
        let key = redis_key(&job.shape, change.row.id);
        let command = match change.op {
            Op::Delete | Op::Tombstone => Cmd::del(&key),
            Op::Read | Op::Create | Op::Update => Cmd::set(&key, columns.stored(&change.row)),
        };
        command.write_packed_command(&mut pipelines[redis.node_of(&key)]);
    });

    let nodes = redis.addresses.iter().map(TcpStream::connect).collect::<io::Result<Vec<_>>>()?;
    thread::scope(|scope| {
        for (mut node, pipeline) in nodes.iter().zip(&pipelines) {
            scope.spawn(move || node.write_all(pipeline).expect("Redis takes the pipeline"));
            scope.spawn(move || io::copy(&mut node, &mut io::sink()));
        }
    });
    Ok(())
}
