//! Local copies, and what ends them.

use std::sync::Arc;

use futures_util::FutureExt as _;
use ifnewer_store::{Count, Period, Policy, Store};

use crate::rig::{MINUTE, MS, SECOND, World, is_local, row, sees, until, version};

crate::everywhere!(
    a_hit_shares_the_local_copy,
    every_write_invalidates_every_instance,
    an_equal_version_invalidates_and_an_older_does_not,
    a_copy_ends_with_its_age_or_its_key,
    the_copies_are_bounded,
    a_write_whose_caller_gives_up_still_invalidates,
);

async fn a_hit_shares_the_local_copy(world: World) {
    let store = world.store(Policy::new()).await;
    store.put_if_newer(&1, &row(1), 1).await.unwrap();
    assert!(!is_local(&store, 1).await, "only reads fill it");
    world.sneak(1, 2, None).await;
    world.settle(&store).await;
    let [first, second] = [(); 2].map(|()| store.get(&1).now_or_never().unwrap().unwrap().unwrap());
    assert!(Arc::ptr_eq(&first, &second) && *first == row(1));

    let without = world.store(Policy::new().local_max_age(Period::Off)).await;
    assert!(!is_local(&without, 1).await && !is_local(&without, 1).await);
}

async fn every_write_invalidates_every_instance(world: World) {
    let (writer, peer) = (world.store(Policy::new()).await, world.store(Policy::new()).await);
    let all_see = async |wanted| {
        assert_eq!(version(&writer, 1).await, wanted, "an instance reads its own writes");
        sees(&peer, 1, wanted).await;
        world.settle(&peer).await;
        version(&peer, 1).await;
        assert!(is_local(&writer, 1).await && is_local(&peer, 1).await);
    };
    all_see(None).await;
    writer.put_if_newer(&1, &row(1), 1).await.unwrap();
    all_see(Some(1)).await;
    writer.put_all_if_newer(&[(2, row(2), 2), (1, row(2), 2)]).await.unwrap();
    all_see(Some(2)).await;
    writer.delete_if_newer(&1, 3, None).await.unwrap();
    all_see(None).await;
    writer.put_if_newer(&1, &row(4), 4).await.unwrap();
    all_see(Some(4)).await;
    writer.purge(&1).await.unwrap();
    all_see(None).await;
}

async fn an_equal_version_invalidates_and_an_older_does_not(world: World) {
    let (writer, peer) = (world.store(Policy::new()).await, world.store(Policy::new()).await);
    for (id, others) in [(1, vec![]), (2, vec![(9, row(9), 9)])] {
        world.sneak(id, 1, None).await;
        version(&peer, id).await;
        world.sneak(id, 5, None).await;
        for (put, wanted) in [(4, 1), (5, 5)] {
            writer.put_all_if_newer(&[&others[..], &[(id, row(0), put)]].concat()).await.unwrap();
            world.settle(&peer).await;
            assert_eq!(version(&peer, id).await, Some(wanted));
        }
    }
}

async fn a_copy_ends_with_its_age_or_its_key(world: World) {
    let brief = world.store(Policy::new().local_max_age(100 * MS)).await;
    let forgetful =
        world.store(Policy::new().local_max_age(10 * MINUTE).absent_ttl(100 * MS)).await;
    world.sneak(1, 1, None).await;
    assert_eq!((version(&brief, 1).await, version(&forgetful, 2).await), (Some(1), None));
    world.sneak(1, 2, None).await;
    world.sneak(2, 2, None).await;
    sees(&brief, 1, Some(2)).await;
    sees(&forgetful, 2, Some(2)).await;

    world.sneak(3, 1, Some(300 * MS)).await;
    sees(&forgetful, 3, None).await;
}

async fn the_copies_are_bounded(world: World) {
    let (store, ids) =
        (world.store(Policy::new().local_capacity(64)).await, Vec::from_iter(0..1000));
    store.get_all(&ids).await.unwrap();
    store.get_all(&ids).await.unwrap();
    assert!((1..=64).contains(&store.count(Count::LocalHit)), "{}", store.count(Count::LocalHit));
}

async fn a_write_whose_caller_gives_up_still_invalidates(world: World) {
    let (writer, peer) = (world.store(Policy::new()).await, world.store(Policy::new()).await);
    world.sneak(1, 1, None).await;
    assert_eq!((version(&writer, 1).await, version(&peer, 1).await), (Some(1), Some(1)));
    assert!(writer.put_all_if_newer(&[(1, row(2), 2), (2, row(2), 2)]).now_or_never().is_none());
    until("the write", async || world.stored(1).await == Some((2, true))).await;
    sees(&writer, 1, Some(2)).await;
    sees(&peer, 1, Some(2)).await;
}

#[tokio::test(start_paused = true)]
async fn the_default_ages_are_30_s_10_s_and_5_minutes() {
    let world = World::on(Store::memory());
    let (store, cache) = (world.store(Policy::new()).await, world.cache(Policy::new()).await);
    world.sneak(1, 1, None).await;
    let lasts =
        async |age, is_local: &dyn Fn() -> futures_util::future::BoxFuture<'static, bool>| {
            assert!(!is_local().await);
            tokio::time::advance(age - MS).await;
            assert!(is_local().await);
            tokio::time::advance(MS).await;
            assert!(!is_local().await);
        };
    fn probe<Kind: 'static>(
        instance: &ifnewer_store::Collection<i64, String, Kind>,
        id: i64,
    ) -> futures_util::future::BoxFuture<'static, bool> {
        let instance = instance.clone();
        async move { is_local(&instance, id).await }.boxed()
    }
    lasts(30 * SECOND, &|| probe(&store, 1)).await;
    lasts(10 * SECOND, &|| probe(&store, 2)).await;
    lasts(5 * MINUTE, &|| probe(&cache, 1)).await;

    cache.evict(&1).await.unwrap();
    world.source.put(1, 0);
    lasts(10 * SECOND, &|| probe(&cache, 1)).await;
}
