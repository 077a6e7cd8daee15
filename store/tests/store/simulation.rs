//! The simulated Redis fails in the ways that it documents, and its seed fixes a run.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifnewer_store::consumer::{Checkpoint, Claim, Eviction};
use ifnewer_store::simulation::{ChangeCause, Faults, SimulatedRedis};
use ifnewer_store::{Error, Log, Store, Write};
use tokio::time::{Instant, sleep, timeout};

const MINUTE: Duration = Duration::from_secs(60);

async fn put(store: &Store, key: &str, version: i64) -> Result<(), Error> {
    store.write(&[Write::put(key, "1", version.into())]).await.map(drop)
}

fn version(redis: &SimulatedRedis, key: &str) -> Option<i64> {
    redis.entry(key)?.version.number()
}

fn log() -> Log {
    Log::new(b"topic", 0)
}

fn at(offset: u64) -> Checkpoint {
    Checkpoint { offset, time_ms: 0 }
}

async fn claim(store: &Store, offset: u64) -> Claim {
    let (_, claim) = store.checkpoints("group", &[log()]).await.unwrap();
    assert_eq!(claim.advance(&[(log(), at(offset))]).await, Ok(true));
    claim
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_lands_never_before_the_error_or_after_it() {
    let none = Faults::default();
    for (faults, at_the_error, later) in [
        (Faults { lost_requests: 1.0, ..none }, None, None),
        (Faults { lost_replies: 1.0, ..none }, Some(1), Some(1)),
        (Faults { late_requests: 1.0, ..none }, None, Some(1)),
    ] {
        let redis = SimulatedRedis::new(1);
        redis.set_faults(faults);
        assert!(put(&redis.connect().0, "key", 1).await.unwrap_err().may_have_landed());
        assert_eq!(version(&redis, "key"), at_the_error);
        sleep(MINUTE).await;
        assert_eq!(version(&redis, "key"), later);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_lands_while_its_process_is_stalled_or_dead() {
    for is_killed in [false, true] {
        let redis = SimulatedRedis::new(2);
        let (store, process) = redis.connect();
        let mut call = Box::pin(put(&store, "key", 1));
        assert!(timeout(Duration::ZERO, &mut call).await.is_err());
        if is_killed {
            process.kill()
        } else {
            process.stall()
        }
        assert!(timeout(MINUTE, &mut call).await.is_err());
        assert_eq!(version(&redis, "key"), Some(1));
        process.resume();
        assert_eq!(timeout(MINUTE, call).await.is_err(), is_killed);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failover_takes_keys_and_checkpoints_back_together() {
    let redis = SimulatedRedis::new(3);
    let (store, _) = redis.connect();
    put(&store, "key", 1).await.unwrap();
    let claim = claim(&store, 1).await;
    sleep(MINUTE).await;
    put(&store, "key", 2).await.unwrap();
    assert_eq!(claim.advance(&[(log(), at(2))]).await, Ok(true));

    redis.fail_over(MINUTE / 2);
    assert_eq!(version(&redis, "key"), Some(1));
    assert_eq!(redis.checkpoint("group", log()), Some(at(1)));
    assert!(claim.check(&[log()]).await.is_err());
    assert_eq!(claim.check(&[log()]).await, Ok(false));
}

#[tokio::test(start_paused = true)]
async fn a_claim_is_void_after_a_flush_an_outage_or_another_claim() {
    let redis = SimulatedRedis::new(4);
    let (store, _) = redis.connect();
    let first = claim(&store, 1).await;
    let second = claim(&redis.connect().0, 1).await;
    assert_eq!(first.check(&[log()]).await, Ok(false));
    assert_eq!(second.check(&[log()]).await, Ok(true));

    let (_, unused) = store.checkpoints("group", &[log()]).await.unwrap();
    redis.flush();
    assert_eq!(second.check(&[log()]).await, Ok(false));
    assert_eq!(unused.advance(&[(log(), at(1))]).await, Ok(false));

    let third = claim(&store, 0).await;
    redis.set_outage(true);
    assert!(!store.ping().await.unwrap_err().may_have_landed());
    redis.set_outage(false);
    assert_eq!(third.check(&[log()]).await, Ok(false));
}

#[tokio::test(start_paused = true)]
async fn the_observer_is_told_of_writes_expiries_and_evictions() {
    let redis = SimulatedRedis::new(5);
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    redis.observe(move |change| sink.lock().unwrap().push((change.cause, change.after.is_some())));
    let (store, _) = redis.connect();
    let claim = claim(&store, 0).await;
    put(&store, "lasting", 1).await.unwrap();
    store.delete_if_newer(&[("expires", 1.into())], MINUTE).await.unwrap();
    sleep(2 * MINUTE).await;
    store.delete_if_newer(&[("evicted", 1.into())], MINUTE).await.unwrap();
    assert_eq!(redis.evict(5), 1);

    let written = (ChangeCause::Write, true);
    let expected =
        [written, written, (ChangeCause::Expiry, false), written, (ChangeCause::Fault, false)];
    assert_eq!(*seen.lock().unwrap(), expected);
    assert_eq!(claim.check(&[log()]).await, Ok(true));
    assert_eq!(claim.evictions().await, Ok(1));
    assert_eq!(store.eviction().await, Ok(Eviction::ExpiringKeys));
}

#[test]
fn a_seed_fixes_the_history() {
    let history = |seed| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
            let redis = SimulatedRedis::new(seed);
            redis.set_faults(Faults { lost_replies: 0.2, late_requests: 0.2, ..Faults::default() });
            let seen = Arc::new(Mutex::new(Vec::new()));
            let (sink, start) = (seen.clone(), Instant::now());
            redis.observe(move |change| {
                sink.lock().unwrap().push((start.elapsed(), change.clone()))
            });
            for _ in 0..3 {
                let (store, _) = redis.connect();
                tokio::spawn(async move {
                    for version in 0..30 {
                        let _ = put(&store, &format!("key{}", version % 4), version).await;
                    }
                });
            }
            sleep(MINUTE).await;
            std::mem::take(&mut *seen.lock().unwrap())
        })
    };
    assert_eq!(history(6), history(6));
    assert_ne!(history(6), history(7));
}
