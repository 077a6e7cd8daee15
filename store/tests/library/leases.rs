//! Loads that meet each other, and writes.

use ifnewer_store::WriteOutcome::Written;
use ifnewer_store::{Condition, Count, Outcome, Policy, Write};

use crate::rig::{HOUR, MS, World, is_local, row, start_read, until, version};

crate::everywhere!(
    one_load_serves_all_instances,
    a_load_in_flight_never_beats_a_write,
    a_reader_that_waits_too_long_loads_for_itself,
    an_abandoned_lease_expires,
    a_reader_does_not_join_a_load_from_before_its_write,
    a_lease_is_no_content_to_other_writers,
    a_live_copy_is_not_replaced_by_an_older_load,
);

fn patient() -> Policy {
    Policy::new().lease_wait(HOUR).lease_ttl(HOUR)
}

/// Key 1 is missing and key 2 evicted at version 1. The source has both at version 9.
async fn prepare(world: &World) {
    world.sneak(2, 1, None).await;
    world.redis.evict(&[&world.key(2)], HOUR).await.unwrap();
    [1, 2].into_iter().for_each(|id| world.source.put(id, 9));
    world.source.hold(true);
}

async fn one_load_serves_all_instances(world: World) {
    prepare(&world).await;
    let mut reads = Vec::new();
    for _ in 0..3 {
        let cache = world.cache(patient()).await;
        reads.extend((0..10).map(|read| start_read(&cache, 1 + read % 2)));
        until("the misses", async || cache.count(Count::Miss) == 10).await;
    }
    world.source.await_loads(2).await;
    reads.remove(0).abort();
    world.source.hold(false);
    for read in reads {
        assert_eq!(read.await.unwrap(), Some(9));
    }
    assert_eq!(world.source.loads(), 2);
}

async fn a_load_in_flight_never_beats_a_write(world: World) {
    let (cache, writer) = (world.cache(patient()).await, world.cache(patient()).await);
    prepare(&world).await;
    (3..=5).for_each(|id| world.source.put(id, 9));
    let reads = [1, 2, 3, 4, 5, 6].map(|id| start_read(&cache, id));
    world.source.await_loads(6).await;
    for id in [1, 2, 6] {
        assert_eq!(writer.put_if_newer(&id, &row(2), 2).await.unwrap(), Written);
    }
    writer.invalidate_if_newer(&3, 2).await.unwrap();
    writer.evict(&4).await.unwrap();
    writer.purge(&5).await.unwrap();
    world.source.hold(false);

    let (written, deleted) = ((Some(2), Some((2, true))), (None, Some((2, false))));
    let expected = [written, written, deleted, (Some(9), None), (Some(9), None), written];
    for ((id, read), expected) in (1..).zip(reads).zip(expected) {
        assert_eq!((read.await.unwrap(), world.stored(id).await), expected, "{id}");
    }
    assert_eq!(cache.count(Count::LeaseLost), 6);
}

async fn a_reader_that_waits_too_long_loads_for_itself(world: World) {
    let holder = world.cache(patient()).await;
    let mut elsewhere = world.clone();
    elsewhere.source = Default::default();
    let waiter = elsewhere.cache(Policy::new()).await;
    prepare(&world).await;
    elsewhere.source.put(1, 10);
    let read = start_read(&holder, 1);
    world.source.await_loads(1).await;

    let start = tokio::time::Instant::now();
    assert_eq!(version(&waiter, 1).await, Some(10));
    assert!(start.elapsed() >= 200 * MS);
    assert!(is_local(&waiter, 1).await && world.entry(1).await.is_none());
    world.source.hold(false);
    assert_eq!((read.await.unwrap(), world.stored(1).await), (Some(9), Some((9, true))));
}

async fn an_abandoned_lease_expires(world: World) {
    let stuck = world.cache(Policy::new().lease_ttl(100 * MS)).await;
    prepare(&world).await;
    let reads = [1, 2].map(|id| start_read(&stuck, id));
    world.source.await_loads(2).await;

    let mut elsewhere = world.clone();
    elsewhere.source = Default::default();
    let next = elsewhere.cache(patient()).await;
    for id in [1, 2] {
        elsewhere.source.put(id, 5);
        assert_eq!(version(&next, id).await, Some(5));
    }
    world.source.hold(false);
    for (id, read) in (1..).zip(reads) {
        assert_eq!((read.await.unwrap(), world.stored(id).await), (Some(5), Some((5, true))));
    }
}

async fn a_reader_does_not_join_a_load_from_before_its_write(world: World) {
    let cache = world.cache(patient()).await;
    prepare(&world).await;
    let early = start_read(&cache, 1);
    world.source.await_loads(1).await;
    world.source.put(1, 10);
    cache.evict(&1).await.unwrap();
    let late = start_read(&cache, 1);
    world.source.await_loads(2).await;
    world.source.hold(false);
    assert_eq!(late.await.unwrap(), Some(10));
    early.await.unwrap();
    assert_eq!((version(&cache, 1).await, world.stored(1).await), (Some(10), Some((10, true))));
}

async fn a_lease_is_no_content_to_other_writers(world: World) {
    let cache = world.cache(patient()).await;
    for (id, condition) in
        (1..).zip([Condition::Newer, Condition::Takeover, Condition::Unchanged(None)])
    {
        world.source.hold(false);
        version(&cache, id + 10).await;
        world.source.hold(true);
        let loads = world.source.loads();
        let _read = start_read(&cache, id);
        world.source.await_loads(loads + 1).await;
        for key in [world.key(id), world.key(id + 10)] {
            assert_eq!(world.redis.entries(&[&key]).await.unwrap(), [Ok(None)]);
            assert_eq!(world.redis.foreign_values(&[&key]).await.unwrap(), [None]);
            let write = Write { condition, ..Write::put(&key, "\"row 1\"", 1.into()) };
            assert_eq!(world.redis.write(&[write]).await.unwrap(), [Ok(Outcome::Written)]);
        }
    }
}

async fn a_live_copy_is_not_replaced_by_an_older_load(world: World) {
    let (holder, waiter) =
        (world.cache(patient()).await, world.cache(Policy::new().lease_wait(MS)).await);
    prepare(&world).await;
    let _held = start_read(&holder, 1);
    world.source.await_loads(1).await;
    let slow = start_read(&waiter, 1);
    world.source.await_loads(2).await;
    world.sneak(1, 10, None).await;
    assert_eq!(version(&waiter, 1).await, Some(10));
    world.source.hold(false);
    assert_eq!(slow.await.unwrap(), Some(9));
    assert_eq!(version(&waiter, 1).await, Some(10));
}
