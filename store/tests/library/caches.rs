//! What a cache makes of its loader's answers.

use std::collections::BTreeSet;
use std::error::Error as _;

use ifnewer_store::WriteOutcome::{Stale, Written};
use ifnewer_store::{Count, Failure, Loaded, Policy};

use crate::rig::{HOUR, MINUTE, MS, SECOND, World, is_local, row, sees, until, version};

crate::everywhere!(
    a_miss_loads_for_every_instance,
    a_deletion_is_a_tombstone,
    any_write_replaces_a_negative_entry,
    a_negative_entry_is_refused_over_a_version,
    an_eviction_keeps_the_fence,
    a_fill_that_may_outdate_a_copy_is_announced,
    a_failed_load_is_an_error_and_frees_the_key,
);

async fn a_miss_loads_for_every_instance(world: World) {
    let (cache, peer) = (world.cache(Policy::new()).await, world.cache(Policy::new()).await);
    let ids = Vec::from_iter(1..=40);
    ids.iter().for_each(|&id| world.source.put(id, id));
    assert_eq!(version(&cache, 1).await, Some(1));
    assert!(is_local(&cache, 1).await);
    let values = peer.get_all(&ids).await.unwrap();
    assert!(values.iter().zip(&ids).all(|(value, &id)| value.as_deref() == Some(&row(id))));
    assert_eq!(world.source.loads(), 40);

    let mut seconds = BTreeSet::new();
    for &id in &ids {
        seconds.insert(world.ttl(id).await.unwrap().as_secs());
    }
    assert!(
        seconds.len() > 10 && seconds.iter().all(|left| (3510..=3660).contains(left)),
        "{seconds:?}"
    );
}

async fn a_deletion_is_a_tombstone(world: World) {
    let (cache, peer) = (world.cache(Policy::new()).await, world.cache(Policy::new()).await);
    world.source.set(1, Ok(Loaded::Deleted(5)));
    world.source.put(2, 4);
    assert_eq!(version(&cache, 1).await, None);
    assert_eq!(cache.invalidate_if_newer(&2, 5).await.unwrap(), Written);
    for id in [1, 2] {
        assert_eq!((version(&peer, id).await, world.stored(id).await), (None, Some((5, false))));
        assert_eq!(peer.put_if_newer(&id, &row(5), 5).await.unwrap(), Stale(5.into()));
        world.assert_ttl(id, HOUR + MINUTE).await;
    }
    assert_eq!(world.source.loads(), 1);
}

async fn any_write_replaces_a_negative_entry(world: World) {
    let (cache, peer) = (world.cache(Policy::new()).await, world.cache(Policy::new()).await);
    assert_eq!((version(&cache, 1).await, version(&peer, 1).await), (None, None));
    assert_eq!((world.source.loads(), world.entry(1).await), (1, None));
    world.assert_ttl(1, HOUR + MINUTE).await;
    assert_eq!(version(&world.store(Policy::new()).await, 1).await, None);

    assert_eq!(peer.put_if_newer(&1, &row(i64::MIN), i64::MIN).await.unwrap(), Written);
    sees(&cache, 1, Some(i64::MIN)).await;

    version(&cache, 2).await;
    world.source.put(2, 1);
    peer.evict(&2).await.unwrap();
    sees(&cache, 2, Some(1)).await;
}

async fn a_negative_entry_is_refused_over_a_version(world: World) {
    let cache = world.cache(Policy::new()).await;
    world.sneak(1, 5, None).await;
    cache.evict(&1).await.unwrap();
    assert_eq!(version(&cache, 1).await, None);
    assert_eq!(cache.count(Count::NegativeRefused), 1);
    assert!(world.entry(1).await.unwrap().is_evicted);
    assert_eq!(cache.put_if_newer(&1, &row(4), 4).await.unwrap(), Stale(5.into()));
}

async fn an_eviction_keeps_the_fence(world: World) {
    let policy = Policy::new().tombstone_ttl(2 * HOUR);
    let cache = world.cache(policy).await;
    let brief = world.cache(policy.degraded_local_max_age(50 * MS)).await;
    world.sneak(1, 5, None).await;
    world.source.put(1, 4);
    assert_eq!((version(&cache, 1).await, version(&brief, 1).await), (Some(5), Some(5)));

    cache.evict(&1).await.unwrap();
    assert_eq!(version(&cache, 1).await, Some(4), "what is behind the fence is returned");
    assert!(is_local(&cache, 1).await);
    assert_eq!((cache.count(Count::BehindFence), world.stored(1).await), (1, Some((5, false))));
    world.assert_ttl(1, 2 * HOUR).await;
    assert_eq!(cache.put_if_newer(&1, &row(5), 5).await.unwrap(), Stale(5.into()));
    assert_eq!(version(&world.store(Policy::new()).await, 1).await, None);

    world.settle(&brief).await;
    assert_eq!(version(&brief, 1).await, Some(4));
    world.source.put(1, 5);
    sees(&brief, 1, Some(5)).await;
    assert_eq!(world.stored(1).await, Some((5, true)));
}

async fn a_fill_that_may_outdate_a_copy_is_announced(world: World) {
    let (cache, peer) = (world.cache(Policy::new()).await, world.cache(Policy::new()).await);
    for id in [1, 2] {
        world.sneak(id, 1, None).await;
        version(&peer, id).await;
        world.source.put(id, 2);
    }
    world.redis.evict(&[&world.key(1)], HOUR).await.unwrap();
    world.redis.purge(&[&world.key(2)]).await.unwrap();

    assert_eq!((version(&cache, 1).await, version(&cache, 2).await), (Some(2), Some(2)));
    assert!(!is_local(&cache, 1).await && is_local(&cache, 2).await);
    world.settle(&peer).await;
    assert_eq!((version(&peer, 1).await, version(&peer, 2).await), (Some(2), Some(1)));

    // The fill of an empty key was silent, which is why the writer's equal version is not.
    assert_eq!(cache.put_if_newer(&2, &row(2), 2).await.unwrap(), Stale(2.into()));
    sees(&peer, 2, Some(2)).await;
}

async fn a_failed_load_is_an_error_and_frees_the_key(world: World) {
    let policy = Policy::new().lease_ttl(HOUR).lease_wait(HOUR);
    let (cache, hasty) =
        (world.cache(policy).await, world.cache(policy.load_timeout(20 * MS)).await);
    world.sneak(2, 1, None).await;
    cache.evict(&2).await.unwrap();
    for id in [1, 2] {
        for (fault, cause) in
            [("no route", "no route"), ("panic", "panicked"), ("", "load_timeout")]
        {
            world.source.set(id, Err(fault));
            world.source.hold(fault.is_empty());
            let failure =
                if fault.is_empty() { &hasty } else { &cache }.get(&id).await.unwrap_err();
            assert!(matches!(failure, Failure::Load { .. }), "{failure}");
            assert!(failure.source().unwrap().to_string().contains(cause));
        }
    }
    assert_eq!((cache.count(Count::LoadError), hasty.count(Count::LoadError)), (4, 2));
    assert_eq!((world.ttl(1).await, world.entry(2).await.unwrap().is_evicted), (None, true));
    assert!(world.ttl(2).await > Some(HOUR - 30 * SECOND));

    world.source.hold(false);
    for id in [1, 2] {
        world.source.put(id, 1);
        assert_eq!(version(&cache, id).await, Some(1));
        until("the fill", async || world.stored(id).await == Some((1, true))).await;
    }
}
