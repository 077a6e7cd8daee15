//! examples/catalog: a web service that reads through a cache that Debezium keeps fresh.

use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use super::{await_streaming, database_with};
use crate::rig::{Connector, Topic};
use crate::support::{Process, Redis, eventually, free_port, service};

#[test]
fn the_service_loads_once_and_then_follows_the_table() {
    let database = database_with(include_str!("../../../examples/catalog/schema.sql"));
    database.run("INSERT INTO products VALUES (1, 'lamp', 1999)");
    let (redis, address) = (Redis::start(), format!("127.0.0.1:{}", free_port()));
    let ifnewer = Path::new(env!("CARGO_BIN_EXE_ifnewer"));
    let mut catalog = Command::new(ifnewer.with_file_name("catalog"));
    catalog.env("DATABASE_URL", database.postgres_url()).env("REDIS_URL", redis.url());
    let catalog = Process::spawn(catalog.env("LISTEN", &address), "");
    catalog.await_output("listening");
    let get = |id: u32| {
        let (mut stream, mut response) = (TcpStream::connect(&address).unwrap(), String::new());
        write!(stream, "GET /products/{id} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).map(|_| response).unwrap()
    };
    let answers = |id, text: &str| {
        eventually(|| Some(get(id)).filter(|response| !response.contains(text)).map_or(Ok(()), Err))
    };
    assert!(get(1).contains(r#""cents":1999"#) && get(2).contains("404"));

    let topic = Topic::create(&database.topic_name("products"));
    let mut consumer = Command::new(ifnewer);
    consumer
        .args(["run", "-c", concat!(env!("CARGO_MANIFEST_DIR"), "/examples/catalog/ifnewer.toml")])
        .envs([
            ("IFNEWER_KAFKA__BROKERS", service("KAFKA_BROKERS")),
            ("IFNEWER_KAFKA__GROUP", database.name.clone()),
            ("IFNEWER_REDIS__URL", redis.url()),
            ("IFNEWER_PROJECTIONS__PRODUCT__TOPICS", topic.name.clone()),
        ]);
    let _consumer = Process::spawn(&mut consumer, "");
    let _connector = Connector::shared(&database.name, [database.connector_settings()]);
    await_streaming(&database);

    // Neither Redis nor a local copy expires within this test, so only the consumer can bring these.
    database.run("UPDATE products SET cents = 1499; INSERT INTO products VALUES (2, 'desk', 9900)");
    answers(1, r#""cents":1499"#);
    answers(2, "desk");
    database.run("DELETE FROM products WHERE id = 1");
    answers(1, "404");
    database.run("INSERT INTO products VALUES (1, 'new lamp', 2499)");
    answers(1, "new lamp");
    assert!(redis.strings("shop:product:*").values().all(|entry| entry.contains("origin")));
}
