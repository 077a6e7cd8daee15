//! The layers of policy, and what they refuse.

use std::time::Duration;

use ifnewer_store::{Period, Policy, ReadFailure, Settings, UnknownRead};
use serde_json::json;

use crate::rig::{HOUR, MINUTE, World, is_local, row};

/// The lives of a value and of a tombstone, in hours, of a store called "rows".
async fn lives(settings: serde_json::Value, declared: Policy) -> (Option<u64>, u64) {
    let world = World { settings: serde_json::from_value(settings).unwrap(), ..World::node() };
    let store = world.declare_store(declared).name("rows").build().await.unwrap();
    store.put_if_newer(&1, &row(1), 1).await.unwrap();
    store.delete_if_newer(&2, 1, None).await.unwrap();
    let hours = |ttl: Duration| ttl.as_secs().div_ceil(3600);
    (world.ttl(1).await.map(hours), hours(world.ttl(2).await.unwrap()))
}

#[tokio::test]
async fn each_layer_lies_over_the_last() {
    let both =
        |hours: u32| json!({"ttl": format!("{hours}h"), "tombstone_ttl": format!("{hours}h")});
    let (none, declared) = (Policy::new(), Policy::new().ttl(3 * HOUR));
    assert_eq!(lives(json!({"cache_defaults": both(2)}), none).await, (None, 24));
    let mut settings = json!({"store_defaults": both(2), "names": {"other": both(9)}});
    assert_eq!(lives(settings.clone(), none).await, (Some(2), 2));
    assert_eq!(lives(settings.clone(), declared).await, (Some(3), 2));
    settings["overrides"] = both(4);
    assert_eq!(lives(settings.clone(), declared).await, (Some(4), 4));
    settings["names"]["rows"] = both(1);
    assert_eq!(lives(settings, declared).await, (Some(1), 1));
}

#[tokio::test]
async fn overrides_only_tighten_and_never_shorten_a_life() {
    let shorter = json!({"overrides": {"ttl": "1h", "tombstone_ttl": "1h"}});
    assert_eq!(lives(shorter.clone(), Policy::new()).await, (None, 24));
    assert_eq!(lives(shorter, Policy::new().ttl(5 * HOUR)).await, (Some(5), 24));

    let mut world = World::node();
    for (declared, overridden) in [(Period::Off, MINUTE.into()), (MINUTE.into(), Period::Off)] {
        world.settings.overrides = Policy::new().local_max_age(overridden);
        let store = world.store(Policy::new().local_max_age(declared)).await;
        assert!(!is_local(&store, 1).await && !is_local(&store, 1).await);
    }
}

#[tokio::test]
async fn a_caches_tombstones_follow_the_ttl_that_counts() {
    let mut world = World::node();
    let name = format!("{}:row", world.namespace);
    world.settings.names.insert(name, Policy::new().ttl(60 * HOUR));
    world.cache(Policy::new().ttl(MINUTE)).await.invalidate_if_newer(&1, 1).await.unwrap();
    world.assert_ttl(1, 61 * HOUR).await;
}

#[tokio::test]
async fn an_override_turns_no_refresh_on_and_absence_follows_a_names_tombstones() {
    let mut world = World::node();
    world.settings.overrides = Policy::new().refresh_window(MINUTE);
    let name = format!("{}:row", world.namespace);
    world.settings.names.insert(name, Policy::new().tombstone_ttl(2 * MINUTE));
    // With a window, this age would be refused.
    let cache = world.cache(Policy::new().local_max_age(MINUTE)).await;
    assert_eq!(cache.get(&1).await.unwrap(), None);
    world.assert_ttl(1, 2 * MINUTE).await;
}

#[tokio::test]
async fn what_cannot_work_fails_to_build() {
    let (world, policy) = (World::node(), Policy::new());
    for (policy, problem) in [
        (policy.tombstone_ttl(Period::Forever), "tombstone_ttl: it cannot be forever"),
        (policy.tombstone_ttl(Duration::ZERO), "tombstone_ttl: it cannot be off"),
        (policy.local_max_age(Period::Forever), "local_max_age: it cannot be forever"),
        (policy.ttl(MINUTE).ttl_jitter(MINUTE), "ttl_jitter: it must be shorter"),
        (policy.read_failure(ReadFailure::Fail), "read_failure: only a cache has it"),
    ] {
        let failure = world.declare_store(policy).build().await.err().unwrap().to_string();
        assert!(failure.contains(problem) && failure.contains(&world.namespace), "{failure}");
    }
    for (policy, problem) in [
        (policy.ttl(Period::Forever), "tombstone_ttl: it cannot be forever"),
        (policy.refresh_window(5 * MINUTE), "shorter than local_max_age"),
        (
            policy.ttl(3 * MINUTE).ttl_jitter(MINUTE).refresh_window(2 * MINUTE),
            "ttl less ttl_jitter",
        ),
        (policy.unknown_read(UnknownRead::Absent), "unknown_read: only a store has it"),
    ] {
        let failure = world.declare_cache(policy).build().await.err().unwrap().to_string();
        assert!(failure.contains(problem), "{failure}");
    }
    let endless = world.cache(policy.ttl(Duration::MAX).local_max_age(Duration::MAX)).await;
    endless.put_if_newer(&1, &row(1), 1).await.unwrap();
    assert!(!is_local(&endless, 1).await && is_local(&endless, 1).await);
}

#[tokio::test]
async fn slips_in_the_settings_are_errors() {
    for (settings, problem) in [
        (json!({"names": {"rows": {"tll": "1h"}}}), "unknown field `tll`"),
        (json!({"overrides": {"ttl": "60"}}), "with its unit"),
        (json!({"defaults": {}}), "unknown field `defaults`"),
    ] {
        let error = serde_json::from_value::<Settings>(settings).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    }
    let mut world = World::node();
    world.settings.names.insert("rows".into(), Policy::new());
    let client = world.client();
    for (name, is_known) in [("rwos", false), ("rows", true)] {
        client.store::<i64, i64>(world.keyspace.clone()).name(name).build().await.unwrap();
        assert_eq!(client.check_names().is_ok(), is_known);
    }
}
