use serde_json::json;

use super::{Served, fresh_table, last_json};
use crate::rig::{Line, Product, Topic, assert_mentions};

const TOKEN: Option<&str> = Some("s3cret-token");

#[test]
fn admin_calls_are_off_without_a_token() {
    let mut product = Product::on("unused", "");
    let served = Served::start(&mut product);
    for (method, token) in [("GET", None), ("GET", Some("")), ("DELETE", TOKEN)] {
        let (status, body) = served.request(method, "/keys/item/1", token);
        assert_eq!(status, 403);
        assert_mentions(&body, &["http.admin_token"]);
    }
}

#[test]
fn a_key_is_read_as_get_shows_it_and_only_with_the_token() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    table.put(1).put(2).delete(2).put(3);
    let odd = Line {
        key: Some(json!({ "a": "x/y:%é", "b": 7 }).to_string()),
        ..table.log.pop().unwrap()
    };
    topic.send(&[table.news(), vec![odd]].concat());
    let mut product = Product::on(&topic.name, "[http]\nadmin_token_file = 'token'");
    product.write("token", "s3cret-token\n");
    let served = Served::start(&mut product);
    topic.await_committed(&product.item_group());
    let read = |path: &str, token| served.request("GET", &format!("/keys/{path}"), token);

    for token in [None, Some(""), Some("s3cret"), Some("s3cret-tokem"), Some("s3cret-token1")] {
        assert_eq!([read("item/1", token).0, read("nothing/1", token).0], [401; 2], "{token:?}");
    }
    let (status, body) = read("item/1", TOKEN);
    let printed = product.start(&["get", "item", "1", "--json"]).finish();
    assert_eq!((status, last_json(&body)), (200, last_json(&printed)));
    assert_eq!(last_json(&body)["value"], table.rows["1"]);
    for (path, status, words) in [
        ("item/x%2Fy:%25%C3%A9/7", 200, "shop:item:v1:x/y%3A%25é:7"),
        ("item/2", 404, "deleted"),
        ("item/9", 404, "absent"),
        ("iten/1", 400, "there is no projection"),
        ("item/", 400, "/keys/NAME/ID"),
        ("item", 400, "/keys/NAME/ID"),
    ] {
        let answer = read(path, TOKEN);
        assert!(answer.0 == status && answer.1.contains(words), "{path}: {answer:?}");
    }

    product.write("token", "another");
    assert_eq!([read("item/1", TOKEN).0, read("item/1", Some("another")).0], [401, 200]);
    product.redis.stop();
    assert_eq!(read("item/1", Some("another")).0, 503);
    product.write("token", "\n");
    assert_eq!(read("item/1", Some("")).0, 503);
    assert_mentions(&product.start(&["run"]).fail(), &["http.admin_token_file", "one word"]);
    assert!(!served.process.output().contains("s3cret"));
}

#[test]
fn delete_evicts_from_a_cache_and_purges_only_where_that_is_allowed() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    topic.send(&table.put_all(0..3).news());
    let cache = format!(
        "[projections.hot]\ntopics = '{}'\nconnector = 'debezium'\nnamespace = 'shop'\nkind = 'cache'",
        topic.name
    );
    let mut product = Product::on(&topic.name, &cache);
    product.set("HTTP__ADMIN_TOKEN", TOKEN.unwrap()).until_end().finish();
    let careful = Served::start(&mut product);
    let bold = Served::start(product.set("HTTP__ALLOW_PURGE", true));

    for (served, path, token, status, words, state) in [
        (&bold, "item/0", Some("wrong"), 401, "bearer token", "live"),
        (&bold, "hot/0", None, 401, "bearer token", "live"),
        (&careful, "item/0", TOKEN, 403, "http.allow_purge", "live"),
        (&careful, "hot/0?purge=true", TOKEN, 403, "http.allow_purge", "live"),
        (&bold, "item/0?purge=false", TOKEN, 400, "is a store", "live"),
        (&bold, "hot/0?prge=true", TOKEN, 400, "?purge=true", "live"),
        (&careful, "hot/0", TOKEN, 200, r#""action":"evict""#, "evicted"),
        (&bold, "hot/1", TOKEN, 200, r#""action":"evict""#, "evicted"),
        (&bold, "hot/2?purge=true", TOKEN, 200, r#""action":"purge""#, "absent"),
        (&bold, "item/0", TOKEN, 200, r#""found":1"#, "absent"),
        (&bold, "item/*", TOKEN, 200, r#""found":0"#, "absent"),
    ] {
        let answer = served.request("DELETE", &format!("/keys/{path}"), token);
        assert!(answer.0 == status && answer.1.contains(words), "{path}: {answer:?}");
        let after = served.request("GET", &format!("/keys/{path}"), TOKEN).1;
        assert_eq!(last_json(&after)["state"], state, "{path}");
    }
    assert_eq!(Vec::from_iter(product.rows().into_keys()), ["1", "2"]);
    assert_mentions(&bold.process.output(), &["an admin call purged 1 of 1 keys of item"]);
}
