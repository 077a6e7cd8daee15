//! What only a real server can show.

use std::time::Duration;

use ifnewer_store::{Conflict, Error, Outcome, Store, Write};
use redis::Commands;

use crate::{connect, prefix, service, store_at};

#[tokio::test]
async fn any_client_reads_an_entry() {
    let (store, key) = (store_at("REDIS_URL"), prefix());
    let read = || connect(&service("REDIS_URL")).get::<_, String>(&key).unwrap();
    store.write(&[Write::put(&key, r#"{"a":1}"#, 1.into())]).await.unwrap();
    assert_eq!(read(), r#"{"version":"n7---------0","value":{"a":1}}"#);
    store.write(&[Write::delete(&key, 2.into(), Duration::from_secs(60))]).await.unwrap();
    assert_eq!(read(), r#"{"version":"n7---------1"}"#);
}

#[tokio::test]
async fn foreign_content_is_reported_and_kept() {
    let (store, prefix, mut redis) =
        (store_at("REDIS_URL"), prefix(), connect(&service("REDIS_URL")));
    let texts =
        ["", "plain", r#"{"version":"1.2","value":1}"#, r#"{"version":"n-------------------"}"#];
    let keys: Vec<_> = (0..=texts.len() + 1).map(|id| format!("{prefix}{id}")).collect();
    for (key, text) in keys.iter().zip(texts) {
        redis.set::<_, _, ()>(key, text).unwrap();
    }
    redis.hset::<_, _, _, ()>(&keys[4], "field", 1).unwrap();

    let writes: Vec<_> = keys.iter().map(|key| Write::put(key, "1", 9.into())).collect();
    let mut expected = vec![Err(Conflict::Foreign); 5];
    expected.push(Ok(Outcome::Written));
    assert_eq!(store.write(&writes).await.unwrap(), expected);
    assert_eq!(redis.mget::<_, Vec<String>>(&keys[..4]).unwrap(), texts);
    assert_eq!(redis.hget::<_, _, i32>(&keys[4], "field").unwrap(), 1);
}

#[tokio::test]
async fn a_lost_script_is_loaded_again() {
    let (store, key) = (store_at("REDIS_URL"), prefix());
    for version in 0..3 {
        redis::cmd("SCRIPT").arg("FLUSH").exec(&mut connect(&service("REDIS_URL"))).unwrap();
        assert_eq!(
            store.write(&[Write::put(&key, "1", version.into())]).await.unwrap(),
            [Ok(Outcome::Written)]
        );
    }
}

#[tokio::test]
async fn errors_say_what_to_do_and_hide_the_password() {
    let wrong = service("REDIS_URL").replace("redis://", "redis://nobody:hunter2@");
    let refused = Store::redis(&wrong).unwrap().ping().await.unwrap_err();
    assert!(matches!(refused, Error::Refused { .. }), "{refused}");

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let away = Store::redis(&format!("redis://:hunter2@{closed}")).unwrap();
    let away = away.write(&[Write::put("k", "1", 1.into())]).await.unwrap_err();
    assert!(matches!(away, Error::Unavailable { may_have_landed: false, .. }), "{away}");

    let malformed = Store::redis("redis://:hunter2@host:port").err().unwrap();
    for error in [refused, away, malformed] {
        assert!(!format!("{error} {error:?}").contains("hunter2"));
    }
}
