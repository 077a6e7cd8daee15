//! Refresh-ahead.

use ifnewer_store::{Count, Loaded, Period, Policy, Store, VersionedCache};

use crate::rig::{HOUR, MINUTE, MS, SECOND, World, row, sees, until, version};

crate::everywhere!(
    one_instance_refreshes_while_reads_go_on,
    an_equal_version_renews,
    a_refresh_never_goes_back_or_beats_a_write,
    the_window_is_inherited_and_can_be_turned_off,
);

fn refreshing() -> Policy {
    Policy::new().refresh_window(4 * MINUTE)
}

/// Reads until `count` has been counted.
async fn read_until(cache: &VersionedCache<i64, String>, id: i64, count: Count, times: u64) {
    until(&format!("{count:?}"), async || {
        cache.get(&id).await.is_ok() && cache.count(count) >= times
    })
    .await;
}

async fn one_instance_refreshes_while_reads_go_on(world: World) {
    let (first, second) = (world.cache(refreshing()).await, world.cache(refreshing()).await);
    world.sneak(1, 1, Some(3 * MINUTE)).await;
    world.sneak(2, 1, Some(5 * MINUTE)).await;
    world.source.put(1, 2);
    world.source.hold(true);
    read_until(&first, 1, Count::Refresh, 1).await;
    for cache in [&first, &second, &second] {
        assert_eq!((version(cache, 1).await, version(cache, 2).await), (Some(1), Some(1)));
        world.settle(cache).await;
    }
    assert_eq!(world.stored(1).await, Some((1, true)));
    world.assert_ttl(1, 3 * MINUTE).await;
    world.source.hold(false);
    sees(&first, 1, Some(2)).await;
    sees(&second, 1, Some(2)).await;
    assert!(world.source.loads() == 1 && world.ttl(1).await > Some(HOUR - 2 * MINUTE));
}

async fn an_equal_version_renews(world: World) {
    for (id, age) in [(1, Period::For(5 * MINUTE)), (2, Period::Off)] {
        let cache = world.cache(refreshing().local_max_age(age)).await;
        world.sneak(id, 1, Some(MINUTE)).await;
        world.source.put(id, 1);
        assert_eq!(version(&cache, id).await, Some(1));
        until("the renewal", async || world.ttl(id).await > Some(HOUR - 2 * MINUTE)).await;
    }
}

async fn a_refresh_never_goes_back_or_beats_a_write(world: World) {
    let cache = world.cache(refreshing()).await;
    world.source.put(1, 4);
    world.source.set(2, Ok(Loaded::NeverExisted));
    for (id, count) in [(1, Count::BehindFence), (2, Count::NegativeRefused)] {
        world.sneak(id, 5, Some(3 * MINUTE)).await;
        read_until(&cache, id, count, 2).await;
        assert_eq!((version(&cache, id).await, world.stored(id).await), (Some(5), Some((5, true))));
        world.assert_ttl(id, 3 * MINUTE).await;
    }

    let cache = world.cache(refreshing()).await;
    world.sneak(3, 5, Some(3 * MINUTE)).await;
    world.source.put(3, 9);
    world.source.hold(true);
    read_until(&cache, 3, Count::Refresh, 1).await;
    cache.put_if_newer(&3, &row(6), 6).await.unwrap();
    world.source.hold(false);
    read_until(&cache, 3, Count::LeaseLost, 1).await;
    assert_eq!((version(&cache, 3).await, world.stored(3).await), (Some(6), Some((6, true))));
}

async fn the_window_is_inherited_and_can_be_turned_off(mut world: World) {
    let plain = world.cache(Policy::new()).await;
    world.settings.cache_defaults = refreshing().absent_ttl(MINUTE).tombstone_ttl(MINUTE);
    world.settings.names.insert("off".into(), Policy::new().refresh_window(Period::Off));
    let off = world.declare_cache(Policy::new()).name("off").build().await.unwrap();
    let heir = world.cache(Policy::new()).await;
    world.sneak(1, 1, Some(MINUTE)).await;
    world.source.put(1, 1);
    heir.invalidate_if_newer(&3, 1).await.unwrap();
    for (cache, id) in [(&plain, 1), (&off, 1), (&heir, 2), (&heir, 3)] {
        version(cache, id).await;
        version(cache, id).await;
        world.settle(cache).await;
        assert_eq!(cache.count(Count::Refresh), 0);
    }
    read_until(&heir, 1, Count::Refresh, 1).await;
}

#[tokio::test(start_paused = true)]
async fn failed_refreshes_back_off() {
    let world = World::on(Store::memory());
    let cache = world.cache(refreshing()).await;
    world.sneak(1, 1, Some(3 * MINUTE)).await;
    world.source.set(1, Err("down"));
    for _ in 0..6000 {
        assert_eq!(version(&cache, 1).await, Some(1));
        tokio::time::sleep(10 * MS).await;
    }
    // After 0, 0.1, 0.3, 0.7 … 51.1 seconds.
    assert_eq!(world.source.loads(), 10);
    world.source.put(1, 2);
    tokio::time::sleep(30 * SECOND).await;
    sees(&cache, 1, Some(2)).await;
}
