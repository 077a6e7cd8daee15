//! A float comes back as it was written, or is refused.

use std::collections::BTreeMap;
use std::error::Error as _;

use ifnewer_store::{Client, Codec, Failure, Json, Keyspace, Loaded, Migration, VersionedStore};
use rand::{Rng as _, SeedableRng as _};
use serde::{Deserialize, Serialize};

fn keyspace(version: u32) -> Keyspace {
    Keyspace::new("shop", "reading", version).unwrap()
}

#[test]
fn every_finite_float_comes_back_exactly() {
    let mut random = rand::rngs::StdRng::seed_from_u64(1);
    let edges = [(-0.0, -0.0), (f64::MAX, f32::MAX), (5e-324, 7.038_531e-26)];
    let drawn =
        (0..20_000).map(|_| (f64::from_bits(random.random()), f32::from_bits(random.random())));
    for pair in
        drawn.chain(edges).filter(|(double, single)| double.is_finite() && single.is_finite())
    {
        let read: (f64, f32) = Json.decode(Json.encode(&pair).unwrap().get()).unwrap();
        assert_eq!((read.0.to_bits(), read.1.to_bits()), (pair.0.to_bits(), pair.1.to_bits()));
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Reading {
    Single(f32),
    Pair(Option<f64>, u128),
    Series { values: Vec<BTreeMap<String, (f64,)>> },
}

#[tokio::test]
async fn nan_and_infinity_are_refused_wherever_they_are() {
    let store: VersionedStore<i64, Reading> =
        Client::memory().store(keyspace(1)).build().await.unwrap();
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let values = vec![BTreeMap::from([("a".to_owned(), (number,))])];
        for reading in [
            Reading::Single(number as f32),
            Reading::Pair(Some(number), 1),
            Reading::Series { values },
        ] {
            let failure = store.put_if_newer(&1, &reading, 1).await.unwrap_err();
            assert!(failure.source().unwrap().to_string().contains("use an Option with None"));
            assert_eq!(store.get(&1).await.unwrap(), None);
        }
    }
    store.put_if_newer(&1, &Reading::Pair(None, u128::MAX), 1).await.unwrap();
    assert_eq!(*store.get(&1).await.unwrap().unwrap(), Reading::Pair(None, u128::MAX));
}

#[tokio::test]
async fn neither_a_load_nor_a_migration_stores_null_for_nan() {
    let client = Client::memory();
    let loader = |_: i64| async { Ok(Loaded::Value(f64::NAN, 1)) };
    let cache = client.cache(keyspace(1), loader).build().await.unwrap();
    assert!(matches!(cache.get(&1).await, Err(Failure::Codec { .. })));

    let inverse = Migration::dual_write(1, |old: f64| 1.0 / old, |new: &f64| 1.0 / new);
    let store = client.store::<i64, f64>(keyspace(2)).migrating(inverse).build().await.unwrap();
    assert!(matches!(store.put_if_newer(&1, &0.0, 1).await, Err(Failure::Codec { .. })));
    assert_eq!(store.get(&1).await.unwrap(), None);
}
