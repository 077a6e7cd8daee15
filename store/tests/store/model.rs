//! Holds each backend, and so the real script, to a model that shares no code with it.

use std::collections::HashMap;
use std::time::Duration;

use ifnewer_store::{ChangeVersion, Log, Number, Outcome, Position, Series, Store, Version, Write};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

crate::on_every_backend!(
    any_versions_in_any_batches,
    racing_consumers_end_right_and_never_step_back
);

/// Few values, so that ties are common, around every edge of the encoding.
const EDGES: [u64; 12] = [
    0,
    1,
    63,
    64,
    (1 << 18) - 1,
    1 << 18,
    1 << 26,
    1 << 36,
    1 << 53,
    (1 << 53) + 1,
    (1 << 62) + 1,
    (1 << 63) - 1,
];

#[derive(Debug, Clone)]
enum Model {
    Number(Vec<i64>),
    Change { log: u32, offset: u64, appended: u64, time: u64, kind: u8, major: u64, minor: u64 },
}

impl Model {
    fn random(rng: &mut StdRng, is_number: bool) -> Self {
        if is_number {
            let len = rng.random_range(1..=3);
            let part = |_| *EDGES.choose(rng).unwrap() as i64 * [1, -1].choose(rng).unwrap();
            return Self::Number((0..len).map(part).collect());
        }
        let (log, kind) = (rng.random_range(0..2), *[0, 1, 1, 2, 2, 3].choose(rng).unwrap());
        let mut edge = |count: usize| *EDGES[..count].choose(rng).unwrap();
        let (offset, appended, time) =
            (edge(12), edge(2), EDGES[[0, 1, 4, 5, 8, 9][edge(3) as usize % 6]] + edge(2));
        let (major, minor) = if kind == 0 { (0, 0) } else { (EDGES[8] + edge(2), edge(12)) };
        Self::Change { log, offset, appended, time, kind, major, minor }
    }

    fn version(&self) -> Version {
        match *self {
            Self::Number(ref parts) => Number::new(parts).unwrap().into(),
            Self::Change { log, offset, appended, time, kind, major, minor } => {
                let position = match kind {
                    0 => Position::None,
                    1 => Position::Wal { commit: Some(major), lsn: minor },
                    2 => Position::Binlog {
                        series: Series::named("binlog"),
                        unit: major,
                        pos: minor,
                    },
                    _ => Position::Commit(major, minor),
                };
                ChangeVersion::new(Log::new(b"t", log), offset, appended as i64)
                    .with_source(time as i64, position)
                    .into()
            }
        }
    }

    fn beats(&self, stored: &Self) -> bool {
        match (self, stored) {
            (Self::Number(own), Self::Number(stored)) => own > stored,
            (
                &Self::Change { log, offset, appended, time, kind, major, minor },
                &Self::Change {
                    log: s_log,
                    offset: s_offset,
                    appended: s_appended,
                    time: s_time,
                    kind: s_kind,
                    major: s_major,
                    minor: s_minor,
                },
            ) => {
                let is_lower = kind != 0 && kind == s_kind && (major, minor) < (s_major, s_minor);
                let may_be_real = kind == 1 && minor > s_minor
                    || kind == 2 && major == s_major && s_minor.abs_diff(minor) >= 1 << 26;
                let stored_may_be_later = kind == 1 && s_minor > minor
                    || kind == 2 && major == s_major && s_minor.abs_diff(minor) >= 1 << 26;
                if is_lower && (time < s_time || time == s_time && !may_be_real) {
                    false
                } else if log == s_log {
                    offset > s_offset
                } else if kind != 0
                    && kind == s_kind
                    && (major, minor) > (s_major, s_minor)
                    && (time > s_time || time == s_time && !stored_may_be_later)
                {
                    true
                } else {
                    (appended, time, kind, major, minor)
                        > (s_appended, s_time, s_kind, s_major, s_minor)
                }
            }
            _ => unreachable!(),
        }
    }
}

async fn any_versions_in_any_batches(store: Store, prefix: &str) {
    for seed in 0..20 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let mut model: HashMap<String, (Model, Option<String>)> = HashMap::new();
        for _ in 0..20 {
            let batch: Vec<_> = (0..rng.random_range(1..60))
                .map(|_| {
                    let id = rng.random_range(0..150);
                    let value = rng.random_bool(0.8).then(|| rng.random::<u32>().to_string());
                    (
                        format!("{prefix}{seed}:{{{}}}{id}", id % 7),
                        Model::random(rng, id < 30),
                        value,
                    )
                })
                .collect();
            let writes: Vec<_> = (batch.iter())
                .map(|(key, version, value)| match value {
                    Some(value) => Write::put(key, value, version.version()),
                    None => Write::delete(key, version.version(), Duration::from_secs(600)),
                })
                .collect();
            for ((key, version, value), outcome) in
                batch.iter().zip(store.write(&writes).await.unwrap())
            {
                let stored = model.get(key).map(|(stored, _)| stored.clone());
                let expected = match &stored {
                    Some(stored) if !version.beats(stored) => Outcome::Stale(stored.version()),
                    _ => {
                        model.insert(key.clone(), (version.clone(), value.clone()));
                        Outcome::Written
                    }
                };
                assert_eq!(outcome, Ok(expected), "seed {seed}: {version:?} over {stored:?}");
            }
        }
        let keys: Vec<_> = model.keys().map(String::as_str).collect();
        for (key, entry) in keys.iter().zip(store.entries(&keys).await.unwrap()) {
            let (entry, (version, value)) = (entry.unwrap().unwrap(), &model[*key]);
            assert_eq!((entry.version, &entry.value), (version.version(), value), "seed {seed}");
        }
    }
}

/// Each value is its change's number in the database. The connector restarts and repeats itself,
/// and three consumers write overlapping ranges of its log at once.
async fn racing_consumers_end_right_and_never_step_back(store: Store, prefix: &str) {
    for seed in 0..10 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let keys: Vec<_> = (0..8).map(|id| format!("{prefix}{seed}:{id}")).collect();
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        let changes: Vec<usize> = (0..300).map(|_| rng.random_range(0..keys.len())).collect();
        let (mut log, mut next) = (Vec::new(), 0_usize);
        while next < changes.len() {
            let position = Position::Wal {
                commit: Some((1 << 53) + next as u64 / 4),
                lsn: (1 << 53) + next as u64,
            };
            let place = ChangeVersion::new(Log::new(b"t", 0), (1 << 53) + log.len() as u64, 0);
            log.push((
                keys[changes[next]],
                next.to_string(),
                place.with_source(next as i64 / 4, position),
            ));
            next = if rng.random_bool(0.03) {
                next.saturating_sub(rng.random_range(0..30))
            } else {
                next + 1
            };
        }
        let writes: Vec<_> = log
            .iter()
            .map(|(key, value, version)| Write::put(key, value, (*version).into()))
            .collect();

        let read = async || -> Vec<Option<usize>> {
            let rows = store.get_versioned(&keys).await.unwrap();
            rows.into_iter().map(|row| row.unwrap().map(|row| row.value.parse().unwrap())).collect()
        };
        let consume = async |consumer: u64| {
            let rng = &mut StdRng::seed_from_u64(seed * 10 + consumer);
            let (mut at, mut seen) = (0, vec![None; keys.len()]);
            while at < writes.len() {
                let end = (at + rng.random_range(1..25)).min(writes.len());
                store.write(&writes[at..end]).await.unwrap();
                at = if rng.random_bool(0.15) {
                    end.saturating_sub(rng.random_range(0..90))
                } else {
                    end
                };
                tokio::task::yield_now().await;
                let now = read().await;
                assert!(
                    now.iter().zip(&seen).all(|(now, seen)| now >= seen),
                    "seed {seed}: {seen:?} became {now:?}"
                );
                seen = now;
            }
        };
        tokio::join!(consume(0), consume(1), consume(2));
        let last: Vec<_> =
            (0..keys.len()).map(|id| changes.iter().rposition(|&changed| changed == id)).collect();
        assert_eq!(read().await, last, "seed {seed}");
    }
}
