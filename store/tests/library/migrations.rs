//! Dual write and dual read. The old key version holds a number, and the new one `row {number}`.

use std::time::Duration;

use ifnewer_store::metadata::{KeyVersion, Usage};
use ifnewer_store::{Count, Migration, Policy, VersionedStore, WriteOutcome};

use crate::everywhere;
use crate::rig::{HOUR, MINUTE, World, row, sees, until, version};

everywhere!(
    dual_write_writes_both_and_reads_the_old,
    dual_read_falls_back_and_refreshes_through_the_guard,
    a_write_is_refused_by_a_newer_old_key,
    removals_reach_the_old_version,
    a_cache_loads_only_what_neither_version_has,
    no_read_falls_back_on_a_retired_or_unlike_version,
    a_cache_never_answers_with_what_the_other_version_has_outdated,
);

fn dual_read() -> Migration<String> {
    Migration::dual_read(1, row)
}

fn number(row: &str) -> i64 {
    row["row ".len()..].parse().unwrap()
}

/// An instance that knows only the old version, and the world of the new one.
async fn both(world: &World) -> (VersionedStore<i64, i64>, World) {
    let old = world.client().store(world.keyspace.clone()).build().await.unwrap();
    (old, World { keyspace: world.keyspace.with_version(2), ..world.clone() })
}

async fn migrating(new: &World, migration: Migration<String>) -> VersionedStore<i64, String> {
    new.declare_store(Policy::new()).migrating(migration).build().await.unwrap()
}

async fn dual_write_writes_both_and_reads_the_old(world: World) {
    let (old, new) = both(&world).await;
    let store = migrating(&new, Migration::dual_write(1, row, |row| number(row))).await;
    store.put_if_newer(&1, &row(5), 5).await.unwrap();
    assert_eq!(old.get(&1).await.unwrap().as_deref(), Some(&5));
    assert_eq!(version(&new.store(Policy::new()).await, 1).await, Some(5));

    old.put_if_newer(&1, &9, 9).await.unwrap();
    sees(&store, 1, Some(9)).await;
    assert_eq!(store.put_if_newer(&1, &row(7), 7).await.unwrap(), WriteOutcome::Stale(9.into()));
    assert_eq!(new.stored(1).await, Some((5, true)));
    store.delete_if_newer(&1, 10, None).await.unwrap();
    assert_eq!([world.stored(1).await, new.stored(1).await], [Some((10, false)); 2]);
}

async fn dual_read_falls_back_and_refreshes_through_the_guard(world: World) {
    let (_, new) = both(&world).await;
    let old =
        world.client().store::<i64, i64>(world.keyspace.clone()).policy(Policy::new().ttl(HOUR));
    let (old, store) = (old.build().await.unwrap(), migrating(&new, dual_read()).await);
    old.put_all_if_newer(&[(1, 5, 5), (2, 5, 5), (3, 5, 5)]).await.unwrap();
    new.sneak(2, 8, None).await;
    new.sneak(3, 2, None).await;
    for (id, expected) in [(1, Some(5)), (2, Some(8)), (3, Some(5)), (4, None)] {
        assert_eq!(version(&store, id).await, expected, "{id}");
        let stored = expected.map(|version| (version, true));
        until("the refresh", async || new.stored(id).await == stored).await;
    }
    assert_eq!(store.count(Count::Fallback), 2);
    assert_eq!(version(&new.store(Policy::new()).await, 1).await, Some(5));
    new.assert_ttl(1, HOUR).await;

    old.put_if_newer(&1, &6, 6).await.unwrap();
    sees(&store, 1, Some(6)).await;
    store.put_if_newer(&1, &row(7), 7).await.unwrap();
    assert_eq!([world.stored(1).await, new.stored(1).await], [Some((6, true)), Some((7, true))]);
    let careful = migrating(&new, dual_read().still_writing(|row| number(row))).await;
    careful.put_if_newer(&1, &row(8), 8).await.unwrap();
    assert_eq!([world.stored(1).await, new.stored(1).await], [Some((8, true)); 2]);
}

async fn a_write_is_refused_by_a_newer_old_key(world: World) {
    let (old, new) = both(&world).await;
    let store = migrating(&new, dual_read()).await;
    old.put_if_newer(&1, &9, 9).await.unwrap();
    old.delete_if_newer(&2, 9, None).await.unwrap();
    for id in [1, 2] {
        assert_eq!(
            store.put_if_newer(&id, &row(5), 5).await.unwrap(),
            WriteOutcome::Stale(9.into())
        );
    }
    assert_eq!([new.stored(1).await, new.stored(2).await], [Some((9, true)), Some((9, false))]);
}

async fn removals_reach_the_old_version(world: World) {
    let (old, new) = both(&world).await;
    let store = migrating(&new, dual_read()).await;
    old.put_all_if_newer(&[(1, 5, 5), (2, 5, 5)]).await.unwrap();
    store.delete_if_newer(&1, 6, None).await.unwrap();
    assert!(store.purge(&2).await.unwrap());
    // As if the new tombstone had expired.
    new.redis.purge(&[&new.key(1)]).await.unwrap();
    assert_eq!([version(&store, 1).await, version(&store, 2).await], [None; 2]);
}

async fn a_cache_loads_only_what_neither_version_has(world: World) {
    let (old, new) = both(&world).await;
    let cache = new.declare_cache(Policy::new()).migrating(dual_read()).build().await.unwrap();
    old.put_all_if_newer(&[(1, 5, 5), (3, 5, 5)]).await.unwrap();
    [1, 2, 3].into_iter().for_each(|id| new.source.put(id, 6));
    assert_eq!([version(&cache, 1).await, version(&cache, 2).await], [Some(5), Some(6)]);
    assert_eq!(new.source.loads(), 1);
    cache.evict(&3).await.unwrap();
    assert_eq!([world.stored(3).await, new.stored(3).await], [Some((5, false)); 2]);
    assert_eq!(version(&cache, 3).await, Some(6));
}

async fn a_cache_never_answers_with_what_the_other_version_has_outdated(world: World) {
    let (old, new) = both(&world).await;
    let cache = new.declare_cache(Policy::new()).migrating(dual_read()).build().await.unwrap();
    old.put_all_if_newer(&[(1, 5, 5), (2, 7, 7)]).await.unwrap();
    [1, 2].into_iter().for_each(|id| new.source.put(id, 7));
    cache.put_if_newer(&1, &row(7), 7).await.unwrap();
    // As if Redis had evicted it.
    new.redis.purge(&[&new.key(1)]).await.unwrap();
    new.sneak(2, 6, None).await;
    world.redis.evict(&[&world.key(2)], HOUR).await.unwrap();
    assert_eq!([version(&cache, 1).await, version(&cache, 2).await], [Some(7); 2]);
}

async fn no_read_falls_back_on_a_retired_or_unlike_version(world: World) {
    let (old, new) = both(&world).await;
    old.put_if_newer(&1, &5, 5).await.unwrap();
    let of_form = |form| KeyVersion { form: Some(form), ..KeyVersion::default() };
    let retired = KeyVersion { retired_ms: Some(0), ..of_form(2) };
    for known in [of_form(1), retired] {
        let set = |key_versions: &mut ifnewer_store::metadata::KeyVersions| {
            *key_versions = [(1, known.clone()), (2, of_form(2))].into()
        };
        world.redis.update_key_versions(&world.keyspace, set).await.unwrap();
        assert_eq!(version(&migrating(&new, dual_read()).await, 1).await, None);
    }
}

#[tokio::test]
async fn readers_report_their_use_of_each_version() {
    let world = World::at(&crate::rig::service("REDIS_CLUSTER_URL"));
    let (old, new) = both(&world).await;
    let readers = [migrating(&new, dual_read()).await, migrating(&new, dual_read()).await];
    old.put_if_newer(&1, &5, 5).await.unwrap();
    new.sneak(2, 5, None).await;
    readers[0].get_all(&[1, 2]).await.unwrap();
    readers[1].get_all(&[2, 3]).await.unwrap();
    old.get(&1).await.unwrap();
    let expected = [
        (1, Usage { hits: 1, writes: 1, ..Usage::default() }),
        (2, Usage { hits: 2, fallbacks: 1, misses: 1, writes: 0 }),
    ];
    let usage = async |window: Duration| world.redis.usage(&world.keyspace, window).await.unwrap();
    until("the reports", async || usage(MINUTE).await == expected.into()).await;
}
