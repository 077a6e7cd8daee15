//! Each command of the documented ACLs is taken away in turn.

use std::time::Duration;

use ifnewer_store::consumer::Checkpoint;
use ifnewer_store::{Client, Condition, Keyspace, Layout, Loaded, Log, Migration, Store, Write};
use serde_json::json;

use super::{add_user, documented_user, grant_as_advised, url_of};
use crate::rig::{Product, Redis, Table, Topic, assert_mentions};
use crate::support::{Flavour, Shards};

const HOUR: Duration = Duration::from_secs(3600);

/// The user's commands, without the `+`.
fn commands_of(user: &str) -> Vec<String> {
    let rules = documented_user(user, "secret");
    rules.iter().filter_map(|rule| rule.strip_prefix('+')).map(String::from).collect()
}

fn set_rule(redis: &Redis, user: &str, sign: char, command: &str) {
    redis.run::<()>(&["ACL", "SETUSER", user, &format!("{sign}{command}")]);
}

/// The version of a key, its value, and whether the value expires.
type State = Option<(i64, Option<String>, bool)>;

async fn state_of(store: &Store, key: &str) -> State {
    let entry = store.entries(&[key]).await.unwrap().remove(0).unwrap()?;
    let expires = entry.value.is_some() && store.time_to_live(key).await.unwrap().is_some();
    Some((entry.version.number().unwrap(), entry.value, expires))
}

#[tokio::test]
async fn a_refused_write_leaves_each_row_whole_and_its_retry_ends_right() {
    let steps = [
        (Some(r#"{"a":"1","b":"2"}"#), None),
        (Some(r#"{"a":3}"#), Some(HOUR)),
        (Some(r#"{"c":"4"}"#), None),
        (Some(r#"{"c":null}"#), Some(HOUR)),
        (Some(r#"{"d":5}"#), Some(HOUR)),
        (None, Some(HOUR)),
        (Some(r#"{"e":6}"#), None),
        (None, None),
    ];
    let layouts = [
        Layout::Entry,
        Layout::FencedEntry,
        Layout::String,
        Layout::Hash,
        Layout::Hash,
        Layout::Hash,
    ];
    for (layout, flavour) in layouts.into_iter().zip(Flavour::ALL.into_iter().cycle()) {
        let redis = Redis::start_as(flavour, &[]);
        add_user(&redis, "secret");
        let reader = Store::redis(&redis.url()).unwrap().with_layout(layout);
        let writer = Store::redis(&url_of(&redis, "ifnewer"))
            .unwrap()
            .with_layout(layout)
            .announcing("shop");
        let mut refused = Vec::new();
        for command in commands_of("ifnewer") {
            // The second row is a step behind, so that a batch mixes different kinds of write.
            let keys = [0, 1].map(|id| format!("shop:item:v1:{command}:{id}"));
            let mut before: [State; 2] = [None, None];
            for step in 0..steps.len() {
                let rows = [steps[step], steps[step.saturating_sub(1)]];
                let version = step as i64;
                let writes = [0, 1].map(|at| {
                    let (value, ttl) = rows[at];
                    Write { value, ttl, fence: HOUR, ..Write::put(&keys[at], "", version.into()) }
                });
                let after = rows.map(|(value, ttl)| {
                    Some((version, value.map(String::from), value.and(ttl).is_some()))
                });

                set_rule(&redis, "ifnewer", '-', &command);
                let attempt = writer.write(&writes).await;
                set_rule(&redis, "ifnewer", '+', &command);
                if attempt.is_err() {
                    refused.push(command.clone());
                    for at in 0..2 {
                        let found = state_of(&reader, &keys[at]).await;
                        assert!(
                            found == before[at] || found == after[at],
                            "{layout:?} -{command}: {found:?}"
                        );
                    }
                    writer.write(&writes).await.unwrap();
                }
                for at in 0..2 {
                    assert_eq!(
                        state_of(&reader, &keys[at]).await,
                        after[at],
                        "{layout:?} -{command}"
                    );
                }
                before = after;
            }
        }
        let needed: &[&str] = match layout {
            Layout::Hash => &["set", "del", "hset", "hlen", "hkeys", "hdel", "pexpire", "persist"],
            Layout::String => &["set", "mset", "del"],
            _ => &["set", "mset"],
        };
        assert!(needed.iter().all(|command| refused.contains(&command.to_string())), "{refused:?}");
    }
}

#[tokio::test]
async fn a_refused_takeover_keeps_the_foreign_content() {
    let redis = Redis::start();
    add_user(&redis, "secret");
    let store = Store::redis(&url_of(&redis, "ifnewer")).unwrap().with_layout(Layout::Hash);
    let write =
        Write { condition: Condition::Takeover, ..Write::put("shop:1", r#"{"a":1}"#, 1.into()) };
    redis.run::<()>(&["SET", "shop:1", "theirs"]);
    for command in ["set", "hset", "del"] {
        set_rule(&redis, "ifnewer", '-', command);
        assert_mentions(
            &store.write(&[write]).await.unwrap_err().to_string(),
            &["NOPERM", command],
        );
        set_rule(&redis, "ifnewer", '+', command);
        assert_eq!(redis.run::<Vec<String>>(&["KEYS", "*"]), ["shop:1"]);
    }
    store.write(&[write]).await.unwrap();
    assert_eq!(state_of(&store, "shop:1").await, Some((1, Some(r#"{"a":1}"#.into()), false)));
}

#[tokio::test]
async fn each_call_of_the_library_ends_right_when_it_is_sent_again() {
    let redis = Redis::start();
    add_user(&redis, "secret");
    let keyspace = Keyspace::new("shop", "item", 2).unwrap();
    let client = Client::redis(&url_of(&redis, "application")).unwrap();
    let migration = Migration::dual_read(1, |old: i64| (old, 0)).still_writing(|new| new.0);
    let loader = |_: i64| async { Ok(Loaded::Value((9, 9), 9)) };
    let cache = client.cache(keyspace.clone(), loader).migrating(migration).build().await.unwrap();
    let reader = Store::redis(&redis.url()).unwrap();
    for (id, command) in (0..).zip(commands_of("application")) {
        let call = async |step: usize| match step {
            0 => cache.put_if_newer(&id, &(1, 1), 1).await.map(drop),
            1 => cache.invalidate_if_newer(&id, 2).await.map(drop),
            2 => cache.put_if_newer(&id, &(3, 3), 3).await.map(drop),
            3 => cache.evict(&id).await,
            _ => cache.purge(&id).await.map(drop),
        };
        let ends = [Some((1, true)), Some((2, false)), Some((3, true)), Some((3, false)), None];
        for (step, end) in ends.into_iter().enumerate() {
            set_rule(&redis, "application", '-', &command);
            let attempt = call(step).await;
            set_rule(&redis, "application", '+', &command);
            if attempt.is_err() {
                call(step).await.unwrap();
            }
            let expected =
                end.map(|(n, is_live)| (n, is_live.then(|| format!("[{n},{n}]")), is_live));
            assert_eq!(
                state_of(&reader, &keyspace.key(&id.to_string())).await,
                expected,
                "-{command}"
            );
            let old = state_of(&reader, &keyspace.with_version(1).key(&id.to_string())).await;
            assert_eq!(
                old.map(|(version, value, _)| (version, value.is_some())),
                end,
                "-{command}"
            );
        }
    }
}

#[tokio::test]
async fn checkpoints_that_one_primary_refuses_are_never_ahead_and_move_with_the_retry() {
    let redis = Shards::start(2);
    redis.nodes.iter().for_each(|node| add_user(node, "secret"));
    let store = Store::redis(&url_of(&redis.nodes[0], "ifnewer")).unwrap();
    let logs = [0, 1].map(|partition| Log::new(b"topic", partition));
    let mut refusals = 0;
    for group in commands_of("ifnewer") {
        let (command, mut before) = (&group, None);
        let (_, claim) = store.checkpoints(&group, &logs).await.unwrap();
        for checkpoint in [1, 2].map(|offset| Checkpoint { offset, time_ms: 0 }) {
            let moves = logs.map(|log| (log, checkpoint));
            set_rule(&redis.nodes[1], "ifnewer", '-', command);
            let attempt = claim.advance(&moves).await;
            set_rule(&redis.nodes[1], "ifnewer", '+', command);
            if attempt.is_err() {
                refusals += 1;
                assert_eq!(
                    store.checkpoints(&group, &logs).await.unwrap().0,
                    [before; 2],
                    "-{command}"
                );
                assert!(claim.advance(&moves).await.unwrap(), "-{command}");
            }
            before = Some(checkpoint);
            assert_eq!(
                store.checkpoints(&group, &logs).await.unwrap().0,
                [before; 2],
                "-{command}"
            );
        }
    }
    assert!(refusals >= 6, "{refusals}");
}

#[tokio::test]
async fn the_missing_command_is_found_on_any_primary_for_each_layout() {
    let keyspace = Keyspace::new("shop", "item", 1).unwrap();
    for (flavour, layout) in
        Flavour::ALL.into_iter().zip([Layout::Hash, Layout::String, Layout::Entry])
    {
        let redis = Shards::start_as(flavour, 2, false, &[]);
        redis.nodes.iter().for_each(|node| add_user(node, "secret"));
        let mut options = ifnewer_store::RedisOptions::new(&url_of(&redis.nodes[0], "ifnewer"));
        options.wait_replicas = 1;
        let store = Store::redis_with(&options).unwrap().with_layout(layout).announcing("shop");
        assert_eq!(store.missing_permissions(&keyspace).await.unwrap(), []);
        for command in commands_of("ifnewer") {
            set_rule(&redis.nodes[1], "ifnewer", '-', &command);
            let missing = store.missing_permissions(&keyspace).await;
            set_rule(&redis.nodes[1], "ifnewer", '+', &command);
            let is_for_hashes = ["hlen", "hkeys", "hdel", "persist"].contains(&&*command);
            match missing {
                Ok(missing) if is_for_hashes && layout != Layout::Hash => assert_eq!(missing, []),
                Ok(missing) => {
                    let names: Vec<_> =
                        missing.iter().flat_map(|it| it.rule.split(' ').next()).collect();
                    assert_eq!(names, [format!("+{command}")]);
                }
                Err(error) => assert_mentions(&error.to_string(), &["NOPERM", &command]),
            }
        }
    }
}

#[test]
fn check_names_what_the_acl_lacks_and_its_remedy_works() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    topic.send(&table.put_with(1, json!({ "a": "b" })).news());
    let mut product = Product::on(&topic.name, "layout = 'hash'\nkey = 'item/{id}'");
    add_user(&product.redis, "secret");
    product.set("REDIS__URL", url_of(&product.redis, "ifnewer"));
    let (redis, check) = (&product.redis, || product.start(&["check"]));
    redis.run::<()>(&["ACL", "SETUSER", "ifnewer", "-hlen", "-persist", "resetchannels"]);
    let output = check().fail();
    assert_mentions(&output, &["+hlen +persist +publish &ifnewer:changes:shop ~item/*"]);
    grant_as_advised(redis, "ifnewer", &output);
    set_rule(redis, "ifnewer", '-', "unlink");
    let output = check().finish();
    assert_mentions(&output, &["for retiring: +unlink"]);
    grant_as_advised(redis, "ifnewer", &output);
    product.until_end().finish();

    topic.send(&table.put(1).news());
    set_rule(redis, "ifnewer", '-', "hlen");
    assert_mentions(&product.until_end().fail(), &["NOPERM", "hlen"]);
    assert_eq!(redis.run::<i32>(&["HGET", "item/1", "rev"]), 1);
    grant_as_advised(redis, "ifnewer", &check().fail());
    product.until_end().finish();
    assert_eq!(redis.run::<Vec<String>>(&["HGETALL", "item/1"]), ["id", "1", "rev", "2"]);
}

#[tokio::test]
async fn a_bounded_read_makes_redis_send_little_even_without_optional_permissions() {
    let redis = Redis::start();
    add_user(&redis, "secret");
    set_rule(&redis, "ifnewer", '-', "memory|usage");
    let large = json!({ "body": "x".repeat(100_000) }).to_string();
    let sent = || redis.info("total_net_output_bytes").unwrap().parse::<usize>().unwrap();
    for layout in [Layout::Entry, Layout::FencedEntry, Layout::String, Layout::Hash] {
        let store = Store::redis(&url_of(&redis, "ifnewer")).unwrap().with_layout(layout);
        let keys: Vec<_> = (0..200).map(|id| format!("shop:{layout:?}:{id}")).collect();
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        let writes = keys
            .iter()
            .enumerate()
            .map(|(at, key)| Write::put(key, if at < 100 { "1" } else { &large }, 1.into()));
        store.write(&writes.collect::<Vec<_>>()).await.unwrap();
        let before = sent();
        assert!((101..=105).contains(&store.entries_within(&keys, 500_000).await.unwrap().len()));
        assert_eq!(store.versions(&keys).await.unwrap().len(), 200);
        assert!(sent() - before < 1_500_000, "{layout:?}");
    }
}
