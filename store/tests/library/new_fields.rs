//! A migration keeps what only the new shape has. The old shape is a number, and the new one adds a text.

use ifnewer_store::{Migration, VersionedStore, WriteOutcome};

use crate::everywhere;
use crate::rig::{World, until};

everywhere!(a_real_value_replaces_a_copy_of_equal_version, a_copy_refuses_what_its_original_would);

type New = (i64, String);

fn upgrade(old: i64) -> New {
    (old, String::new())
}

async fn new_store(world: &World, migration: Migration<New>) -> VersionedStore<i64, New> {
    let declared = world.client().store(world.keyspace.with_version(2));
    declared.migrating(migration).build().await.unwrap()
}

async fn a_real_value_replaces_a_copy_of_equal_version(world: World) {
    let new = World { keyspace: world.keyspace.with_version(2), ..world.clone() };
    let old = world.client().store::<i64, i64>(world.keyspace.clone()).build().await.unwrap();
    let reader = new_store(&world, Migration::dual_read(1, upgrade)).await;
    let real = (7, "new".to_owned());
    for (id, migration) in (1..).zip([
        Migration::dual_write(1, upgrade, |new| new.0),
        Migration::dual_read(1, upgrade).still_writing(|new| new.0),
        Migration::dual_read(1, upgrade),
    ]) {
        // This is the state between a writer's two steps, and after its second step has failed.
        old.put_if_newer(&id, &7, 5).await.unwrap();
        assert_eq!(*reader.get(&id).await.unwrap().unwrap(), upgrade(7));
        until("the copy", async || new.stored(id).await.is_some()).await;

        let writer = new_store(&world, migration).await;
        writer.put_if_newer(&id, &real, 5).await.unwrap();
        until("the real value", async || *reader.get(&id).await.unwrap().unwrap() == real).await;
        let repeated = writer.put_if_newer(&id, &upgrade(8), 5).await.unwrap();
        assert_eq!(repeated, WriteOutcome::Stale(5.into()));
        assert_eq!(new.entry(id).await.unwrap().value.as_deref(), Some(r#"[7,"new"]"#));
    }
}

async fn a_copy_refuses_what_its_original_would(world: World) {
    let old = world.client().store::<i64, i64>(world.keyspace.clone()).build().await.unwrap();
    let store = new_store(&world, Migration::dual_read(1, upgrade)).await;
    old.put_if_newer(&1, &7, 5).await.unwrap();
    old.delete_if_newer(&2, 5, None).await.unwrap();
    let stale = WriteOutcome::Stale(5.into());
    assert_eq!(store.put_if_newer(&1, &upgrade(8), 4).await.unwrap(), stale);
    assert_eq!(store.delete_if_newer(&1, 5, None).await.unwrap(), stale);
    assert_eq!(store.put_if_newer(&2, &upgrade(8), 5).await.unwrap(), stale);
    assert_eq!(store.get_all(&[1, 2]).await.unwrap(), [Some(upgrade(7).into()), None]);
}
