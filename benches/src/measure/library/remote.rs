//! Reads and writes that go to Redis.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use ifnewer_store::{Period, Policy, WriteOutcome};
use redis::{AsyncCommands, IntoConnectionInfo, io::tcp::TcpSettings};
use serde::Deserialize;
use tokio::runtime::Runtime;

use super::{
    DECODED_GET, OURS, Order, PLAIN_GET, READ, READS, ROUNDS, WITHOUT_COPIES, in_turns, instance,
    keyspace, scattered,
};
use crate::results::Figure;

const BATCH: usize = 2048;
const IN_FLIGHT: usize = 3;

#[derive(Deserialize)]
struct Entry {
    value: Order,
}

pub fn reads(runtime: &Runtime, url: &str, shortened: u32) -> Result<Vec<Figure>> {
    let info =
        url.into_connection_info()?.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let plain = runtime.block_on(redis::Client::open(info)?.get_multiplexed_async_connection())?;
    let (keyspace, policy) = (keyspace()?, Policy::new());
    let without = runtime.block_on(instance::<Order>(url, policy.local_max_age(Period::Off)))?;
    // Each read keeps a copy, which has expired by the next.
    let brief = policy.local_max_age(std::time::Duration::from_micros(1));
    let with = runtime.block_on(instance::<Order>(url, brief))?;
    let get = async |id: u32| plain.clone().get::<_, Vec<u8>>(keyspace.key(&id.to_string())).await;
    let is_right = async |subject, id| {
        anyhow::Ok(match subject {
            0 => !get(id).await?.is_empty(),
            1 => serde_json::from_slice::<Entry>(&get(id).await?)?.value.id == id,
            2 => without.get(&id).await?.is_some_and(|order| order.id == id),
            _ => with.get(&id).await?.is_some_and(|order| order.id == id),
        })
    };

    let mut figures = Vec::new();
    for (measure, readers, each) in [(READ, 1, 2500 / shortened), (READS, 64, 250 / shortened)] {
        let subjects = [PLAIN_GET, DECODED_GET, WITHOUT_COPIES, OURS];
        figures.extend(in_turns((measure, "µs"), subjects, 2 * ROUNDS, |subject| {
            let read = async |reader| {
                for id in scattered(reader * each, each) {
                    ensure!(is_right(subject, id).await?, "a read was wrong");
                }
                Ok(())
            };
            let started = Instant::now();
            runtime.block_on(try_join_all((0..readers).map(read)))?;
            Ok(started.elapsed().as_secs_f64() * 1e6 / f64::from(readers * each))
        })?);
    }
    Ok(figures)
}

pub async fn write(url: &str, count: u32) -> Result<f64> {
    let (store, half) = (instance(url, Policy::new()).await?, count / 2);
    let row = |at| (at % half, Order::new(at % half), i64::from(at));
    let rows: Vec<_> = (0..count).map(row).collect();
    let started = Instant::now();
    let batches = stream::iter(rows.chunks(BATCH)).map(|batch| store.put_all_if_newer(batch));
    let outcomes: Vec<_> = batches.buffered(IN_FLIGHT).try_concat().await?;
    let rate = f64::from(count) / started.elapsed().as_secs_f64();
    ensure!(
        outcomes.iter().all(|outcome| *outcome == Ok(WriteOutcome::Written)),
        "a write was refused"
    );
    Ok(rate)
}
