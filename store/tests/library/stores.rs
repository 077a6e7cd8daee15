//! Reads and writes of a store.

use ifnewer_store::WriteOutcome::{Stale, Written};
use ifnewer_store::{
    Cause, ChangeVersion, Codec, Conflict, Failure, Log, Lookup, Policy, UnknownRead, Version,
    Write,
};
use redis::Commands as _;
use serde_json::value::{RawValue, to_raw_value};

use crate::rig::{HOUR, MINUTE, World, row, service, version};

crate::everywhere!(
    only_a_newer_version_is_written,
    a_tombstone_blocks_equal_and_older_versions,
    purge_drops_the_version,
    batches_answer_in_order,
    a_write_records_its_writer,
    a_change_version_is_read_and_not_overwritten,
    ids_and_codecs_shape_the_entry,
);

async fn only_a_newer_version_is_written(world: World) {
    let store = world.store(Policy::new()).await;
    assert!(matches!(store.lookup(&1).await, Lookup::Absent));
    for version in [i64::MIN, -1, 0, 1 << 53, (1 << 53) + 1, i64::MAX] {
        assert_eq!(store.put_if_newer(&1, &row(version), version).await.unwrap(), Written);
        for stale in [version, version.saturating_sub(1)] {
            assert_eq!(
                store.put_if_newer(&1, &row(7), stale).await.unwrap(),
                Stale(version.into())
            );
        }
        assert_eq!(*store.get(&1).await.unwrap().unwrap(), row(version));
    }
    assert_eq!(world.ttl(1).await, None);

    world.sneak(2, 5, Some(MINUTE)).await;
    store.put_if_newer(&2, &row(5), 5).await.unwrap();
    world.assert_ttl(2, MINUTE).await;
}

async fn a_tombstone_blocks_equal_and_older_versions(world: World) {
    let store = world.store(Policy::new()).await;
    store.put_if_newer(&1, &row(5), 5).await.unwrap();
    assert_eq!(store.delete_if_newer(&1, 5, None).await.unwrap(), Stale(5.into()));
    assert_eq!(store.delete_if_newer(&1, 6, None).await.unwrap(), Written);
    world.assert_ttl(1, 24 * HOUR).await;
    assert_eq!(store.get_versioned(&1).await.unwrap(), None);
    for stale in [5, 6] {
        assert_eq!(store.put_if_newer(&1, &row(stale), stale).await.unwrap(), Stale(6.into()));
    }
    assert_eq!(store.put_if_newer(&1, &row(7), 7).await.unwrap(), Written);
    assert_eq!((version(&store, 1).await, world.ttl(1).await), (Some(7), None));

    store.delete_if_newer(&2, 1, Some(HOUR)).await.unwrap();
    world.assert_ttl(2, HOUR).await;
}

async fn purge_drops_the_version(world: World) {
    let store = world.store(Policy::new()).await;
    store.delete_if_newer(&1, 9, None).await.unwrap();
    assert!(store.purge(&1).await.unwrap());
    assert!(!store.purge(&1).await.unwrap());
    assert_eq!(store.put_if_newer(&1, &row(1), 1).await.unwrap(), Written);
}

async fn batches_answer_in_order(world: World) {
    let store = world.store(Policy::new()).await;
    let mut rows: Vec<_> = (0..300).map(|id| (id, row(id), id)).collect();
    rows.push((7, row(6), 6));
    let mut expected = vec![Ok(Written); 300];
    expected.push(Ok(Stale(7.into())));
    assert_eq!(store.put_all_if_newer(&rows).await.unwrap(), expected);

    store.get(&3).await.unwrap();
    let ids = [299, 3, 1000, 7, 3];
    let values = store.get_all(&ids).await.unwrap();
    let values: Vec<_> = values.iter().map(|value| value.as_deref().cloned()).collect();
    assert_eq!(values, ids.map(|id| (id < 300).then(|| row(id))));
    let lookups = store.lookup_all(&[1000, 8]).await;
    assert!(
        matches!(&lookups[..], [Lookup::Absent, Lookup::Present(row)] if row.version == 8.into())
    );
    assert!(store.get_all(&[]).await.unwrap().is_empty());
    assert!(store.put_all_if_newer(&[]).await.unwrap().is_empty());
}

async fn a_write_records_its_writer(mut world: World) {
    world.store(Policy::new()).await.put_if_newer(&1, &row(1), 1).await.unwrap();
    let writer = world.entry(1).await.unwrap().writer.unwrap();
    assert!(
        writer.starts_with("library-") && writer.ends_with(&format!(":{}", std::process::id()))
    );

    world.settings.identity = Some(r#"pod "7", é"#.into());
    world.store(Policy::new()).await.delete_if_newer(&1, 2, None).await.unwrap();
    assert_eq!(world.entry(1).await.unwrap().writer, world.settings.identity);
}

async fn a_change_version_is_read_and_not_overwritten(world: World) {
    let change = Version::from(ChangeVersion::new(Log::new(b"topic", 0), 5, 1000));
    world.redis.write(&[Write::put(&world.key(1), r#""theirs""#, change)]).await.unwrap();
    let (store, cache) = (world.store(Policy::new()).await, world.cache(Policy::new()).await);
    assert_eq!(store.get_versioned(&1).await.unwrap().unwrap().version, change);
    assert_eq!(*cache.get(&1).await.unwrap().unwrap(), "theirs");

    let written = store.put_if_newer(&1, &row(9), 9).await.unwrap_err();
    cache.evict(&1).await.unwrap();
    for failure in [written, cache.get(&1).await.unwrap_err()] {
        assert!(matches!(failure, Failure::Conflict { conflict: Conflict::Scheme, .. }));
        assert!(failure.to_string().contains(r#"version = "<column>""#), "{failure}");
    }
    assert_eq!(world.entry(1).await.unwrap().version, change);
}

async fn ids_and_codecs_shape_the_entry(world: World) {
    struct Hex;
    impl Codec<u32> for Hex {
        fn encode(&self, value: &u32) -> Result<Box<RawValue>, Cause> {
            Ok(to_raw_value(&format!("{value:x}"))?)
        }
        fn decode(&self, json: &str) -> Result<u32, Cause> {
            Ok(u32::from_str_radix(serde_json::from_str(json)?, 16)?)
        }
    }
    let declared = world.client().store::<(String, u8), u32>(world.keyspace.clone());
    let (store, id) = (declared.codec(Hex).build().await.unwrap(), ("a:b".to_owned(), 7));
    store.put_if_newer(&id, &255, 1).await.unwrap();
    assert_eq!(store.get(&id).await.unwrap().as_deref(), Some(&255));
    let stored = world.redis.get_versioned(&[&world.keyspace.key("a%3Ab:7")]).await.unwrap();
    assert_eq!(stored[0].clone().unwrap().unwrap().value, r#""ff""#);
}

#[tokio::test]
async fn unreadable_content_is_unknown_and_kept() {
    let world = World::node();
    let mut redis = redis::Client::open(service("REDIS_URL")).unwrap();
    redis.set::<_, _, ()>(world.key(1), "plain").unwrap();
    redis.hset::<_, _, _, ()>(world.key(2), "field", 1).unwrap();
    world.redis.write(&[Write::put(&world.key(3), "31337", 1.into())]).await.unwrap();
    world.sneak(4, 4, None).await;

    let (store, cache) = (world.store(Policy::new()).await, world.cache(Policy::new()).await);
    for lookups in [store.lookup_all(&[1, 2, 3, 4]).await, cache.lookup_all(&[1, 2, 3, 4]).await] {
        let [
            Lookup::Unknown(plain),
            Lookup::Unknown(hash),
            Lookup::Unknown(number),
            Lookup::Present(_),
        ] = &lookups[..]
        else {
            panic!("{lookups:?}")
        };
        for foreign in [plain, hash] {
            assert!(matches!(foreign, Failure::Conflict { conflict: Conflict::Foreign, .. }));
        }
        assert!(matches!(number, Failure::Codec { .. }) && !number.to_string().contains(" `31337"));
    }
    assert!(store.get(&1).await.is_err() && store.get_all(&[4, 2]).await.is_err());
    assert!(cache.evict(&1).await.is_err() && cache.evict(&2).await.is_err());
    assert_eq!(redis.exists::<_, u8>(&[1, 2, 3].map(|id| world.key(id))).unwrap(), 3);

    let lenient = world.store(Policy::new().unknown_read(UnknownRead::Absent)).await;
    assert_eq!(lenient.get(&1).await.unwrap(), None);
    assert!(matches!(lenient.lookup(&1).await, Lookup::Unknown(_)));
    world.redis.purge(&[&world.key(1)]).await.unwrap();
    world.sneak(1, 1, None).await;
    assert_eq!(version(&lenient, 1).await, Some(1), "Unknown is never kept");
}

#[test]
fn the_blocking_view_needs_no_runtime() {
    let world = World::node();
    let store = world.declare_store(Policy::new()).build_blocking().unwrap();
    assert_eq!(store.put_if_newer(&1, &row(1), 1).unwrap(), Written);
    assert_eq!(store.put_all_if_newer(&[(2, row(2), 2)]).unwrap(), [Ok(Written)]);
    assert_eq!(store.delete_if_newer(&2, 3, None).unwrap(), Written);
    assert_eq!(store.get_all(&[1, 2]).unwrap(), [Some(row(1).into()), None]);

    world.source.put(3, 3);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cache = runtime.block_on(world.cache(Policy::new())).blocking();
    assert_eq!(cache.get_versioned(&3).unwrap().unwrap().version, 3.into());
    cache.evict(&3).unwrap();
    assert_eq!(cache.invalidate_if_newer(&3, 4).unwrap(), Written);
    assert!(matches!(cache.lookup_all(&[3])[..], [Lookup::Absent]));
    assert!(cache.purge(&3).unwrap());
}
