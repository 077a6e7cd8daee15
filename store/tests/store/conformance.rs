use std::collections::BTreeSet;
use std::time::Duration;

use ifnewer_store::Outcome::{Gone, Stale, Written};
use ifnewer_store::{
    ChangeVersion, Condition, Conflict, Log, Number, Position, Series, Store, Version, Versioned,
    Write,
};
use serde_json::value::RawValue;

const HOUR: Duration = Duration::from_secs(3600);

crate::on_every_backend!(
    only_a_higher_number_wins,
    a_tombstone_blocks_until_it_expires,
    a_stale_write_leaves_the_time_to_live,
    schemes_are_never_compared,
    a_repeat_is_refused_and_a_lookalike_is_not,
    replacing_needs_the_version_that_was_read,
    large_batches_answer_in_order,
    a_scan_takes_its_prefix_as_text,
);

async fn put(
    store: &Store,
    key: &str,
    version: impl Into<Version>,
) -> Result<ifnewer_store::Outcome, Conflict> {
    let value = RawValue::from_string("null".into()).unwrap();
    store.put_if_newer(&[(key, &value, version.into())]).await.unwrap()[0]
}

async fn only_a_higher_number_wins(store: Store, key: &str) {
    let list = |parts: &[i64]| Number::new(parts).unwrap();
    let rising = [
        list(&[i64::MIN]),
        list(&[-1]),
        list(&[0]),
        list(&[0]).just_above().unwrap(),
        list(&[0, 5]),
        list(&[1 << 53]),
        list(&[(1 << 53) + 1]),
        list(&[i64::MAX]),
        list(&[i64::MAX; 5]),
    ];
    for (at, &number) in rising.iter().enumerate() {
        assert_eq!(put(&store, key, number).await, Ok(Written));
        for &old in &rising[..=at] {
            assert_eq!(put(&store, key, old).await, Ok(Stale(number.into())));
        }
    }
    let null = Versioned { value: "null".into(), version: rising[8].into() };
    assert_eq!(store.get_versioned(&[key]).await.unwrap(), [Ok(Some(null))]);
}

async fn a_tombstone_blocks_until_it_expires(store: Store, key: &str) {
    assert_eq!(store.delete_if_newer(&[(key, 5.into())], HOUR).await.unwrap(), [Ok(Written)]);
    assert_eq!(put(&store, key, 5).await, Ok(Stale(5.into())));
    assert_eq!(store.get_versioned(&[key]).await.unwrap(), [Ok(None)]);
    assert_eq!(put(&store, key, 6).await, Ok(Written));
    assert_eq!(store.time_to_live(key).await.unwrap(), None);

    store.delete_if_newer(&[(key, 7.into())], Duration::from_millis(5)).await.unwrap();
    while store.entries(&[key]).await.unwrap() != [Ok(None)] {
        tokio::task::yield_now().await;
    }
    assert_eq!(put(&store, key, 1).await, Ok(Written));
}

async fn a_stale_write_leaves_the_time_to_live(store: Store, key: &str) {
    let put = |ttl| [Write { ttl: Some(ttl), ..Write::put(key, "1", 5.into()) }];
    store.write(&put(HOUR)).await.unwrap();
    assert_eq!(store.write(&put(9 * HOUR)).await.unwrap(), [Ok(Stale(5.into()))]);
    assert!((HOUR / 2..=HOUR).contains(&store.time_to_live(key).await.unwrap().unwrap()));
}

fn change(offset: u64, time_us: i64, position: Position) -> ChangeVersion {
    ChangeVersion::new(Log::new(b"topic", 0), offset, 1).with_source(time_us, position)
}

async fn schemes_are_never_compared(store: Store, prefix: &str) {
    let versions = [Version::from(1), change(1, 1, Position::None).into()];
    for (first, second) in [(0, 1), (1, 0)] {
        let key = format!("{prefix}{first}");
        assert_eq!(put(&store, &key, versions[first]).await, Ok(Written));
        assert_eq!(put(&store, &key, versions[second]).await, Err(Conflict::Scheme));
    }
    assert!(Conflict::Scheme.to_string().contains("key_version"));
}

async fn a_repeat_is_refused_and_a_lookalike_is_not(store: Store, prefix: &str) {
    let wal = |commit, lsn| Position::Wal { commit: Some(commit), lsn };
    let binlog = |name, unit, pos| Position::Binlog { series: Series::named(name), unit, pos };
    for (what, stored, (time, position), applies) in [
        ("an earlier transaction", wal(20, 25), (99, wal(10, 15)), false),
        ("earlier in the same one", wal(20, 25), (100, wal(20, 22)), false),
        ("after a restore", wal(20, 25), (101, wal(10, 15)), true),
        ("a restart inside a transaction", wal(20, 25), (100, wal(10, 26)), true),
        ("a lower lsn that committed later", wal(20, 25), (100, wal(30, 24)), true),
        (
            "a stream's first transaction",
            wal(20, 25),
            (99, Position::Wal { commit: None, lsn: 1 }),
            true,
        ),
        ("a snapshot row", wal(20, 25), (99, Position::Snapshot { sent_us: 1 }), true),
        ("the same second", binlog("a", 2, 900), (100, binlog("a", 2, 500)), false),
        ("the file before", binlog("a", 2, 900), (100, binlog("a", 1, 5000)), false),
        (
            "a position that wrapped",
            binlog("a", 2, 4_294_967_000),
            (100, binlog("a", 2, 500)),
            true,
        ),
        ("another binlog", binlog("a", 2, 900), (99, binlog("b", 1, 1)), true),
    ] {
        let (key, stored) = (format!("{prefix}{what}"), change(1, 100, stored));
        put(&store, &key, stored).await.unwrap();
        let expected = if applies { Written } else { Stale(stored.into()) };
        assert_eq!(put(&store, &key, change(2, time, position)).await, Ok(expected), "{what}");
    }
    let [eu, us] = ["eu", "us"].map(|server| Series::of_database(server, "shop"));
    for (what, stored, next, applies) in [
        ("the same database", eu, eu, false),
        ("another database", eu, us, true),
        ("a stored position that names no database", Series::UNNAMED, eu, false),
        ("a new position that names no database", eu, Series::UNNAMED, false),
    ] {
        let key = format!("{prefix}{what}");
        let stored = change(1, 100, wal(20, 25)).in_database(stored);
        put(&store, &key, stored).await.unwrap();
        let expected = if applies { Written } else { Stale(stored.into()) };
        let next = change(2, 99, wal(10, 15)).in_database(next);
        assert_eq!(put(&store, &key, next).await, Ok(expected), "{what}");
    }
    let (key, unnamed) = (format!("{prefix}the same record"), change(1, 100, wal(20, 25)));
    put(&store, &key, unnamed).await.unwrap();
    let named = Write::put(&key, "2", unnamed.in_database(eu).into());
    let takeover = Write { condition: Condition::Takeover, ..named };
    assert_eq!(store.write(&[takeover]).await.unwrap(), [Ok(Written)]);
}

async fn replacing_needs_the_version_that_was_read(store: Store, key: &str) {
    let (one, two) = (Version::from(1), Version::from(2));
    let replace = |read, version| Write {
        condition: Condition::Unchanged(read),
        ..Write::put(key, "1", version)
    };
    let writes = [
        replace(Some(&one), two),
        replace(None, two),
        replace(None, one),
        replace(Some(&one), one),
        replace(Some(&two), one),
    ];
    let expected = [Gone, Written, Stale(two), Stale(two), Written].map(Ok);
    assert_eq!(store.write(&writes).await.unwrap(), expected);
}

async fn large_batches_answer_in_order(store: Store, prefix: &str) {
    let keys: Vec<_> = (0..9000).map(|id| format!("{prefix}{id} {{é\r\n")).collect();
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    let large = format!("\"{}\"", "x".repeat(300_000));
    let write = |id: usize, version: usize| match id % 1000 {
        0 => Write::put(keys[id], &large, (version as i64).into()),
        1..100 => Write::delete(keys[id], (version as i64).into(), HOUR),
        _ => Write::put(keys[id], r#"{"a":1}"#, (version as i64).into()),
    };
    store.write(&(0..9000).map(|id| write(id, id % 3)).collect::<Vec<_>>()).await.unwrap();
    let outcomes =
        store.write(&(0..9000).map(|id| write(id, 1)).collect::<Vec<_>>()).await.unwrap();
    let entries = store.entries(&keys).await.unwrap();
    for (id, (outcome, entry)) in outcomes.into_iter().zip(entries).enumerate() {
        let stored = Version::from((id as i64 % 3).max(1));
        assert_eq!(outcome, Ok(if id % 3 == 0 { Written } else { Stale(stored) }));
        let entry = entry.unwrap().unwrap();
        assert_eq!((entry.version, entry.value.as_deref()), (stored, write(id, 0).value));
    }
}

async fn a_scan_takes_its_prefix_as_text(store: Store, prefix: &str) {
    let wanted: BTreeSet<_> = (0..2500).map(|id| format!(r"{prefix}[a]*?\:{id}")).collect();
    let other = format!("{prefix}abc:1");
    let writes: Vec<_> =
        wanted.iter().chain([&other]).map(|key| Write::put(key, "1", 1.into())).collect();
    store.write(&writes).await.unwrap();
    let (pattern, mut found) = (format!(r"{prefix}[a]*?\:"), BTreeSet::new());
    let mut scan = store.scan(&pattern);
    while let Some(page) = scan.next_page().await.unwrap() {
        found.extend(page);
    }
    assert_eq!(found, wanted);
}
