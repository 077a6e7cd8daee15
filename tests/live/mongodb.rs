//! MongoDB's documents and ids arrive as plain JSON.

use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{Connector, Projection, Rows, Topic};
use crate::support::{Process, service, unique};

const OBJECT_ID: &str = "65e07f3a9c1d4b2a8e6f0123";
const OTHER_OBJECT_ID: &str = "65e07f3a9c1d4b2a8e6f0456";

/// A command's name must be its first field, so a command is text: `Value` sorts its keys.
fn insert(documents: Value) -> String {
    format!(r#"{{"insert": "items", "documents": {documents}}}"#)
}

fn update(id: Value, change: Value) -> String {
    format!(r#"{{"update": "items", "updates": [{{"q": {{"_id": {id}}}, "u": {change}}}]}}"#)
}

fn delete(id: Value) -> String {
    format!(r#"{{"delete": "items", "deletes": [{{"q": {{"_id": {id}}}, "limit": 1}}]}}"#)
}

fn run(database: &str, commands: &[String]) {
    let mut java = Command::new("java");
    java.args(["-cp", &service("KAFKA_CLASSPATH"), "-XX:TieredStopAtLevel=1"])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/java/MongoCommands.java"))
        .args([&service("MONGODB_URL"), database]);
    Process::spawn(&mut java, &commands.join("\n")).finish();
}

fn rows<const N: usize>(documents: [(&str, Value); N]) -> Rows {
    documents.map(|(id, document)| (id.to_owned(), document)).into()
}

#[test]
fn follows_a_collection() {
    let name = unique("live");
    let object_id = json!({ "$oid": OBJECT_ID });
    let other_object_id = json!({ "$oid": OTHER_OBJECT_ID });
    run(
        &name,
        &[insert(json!([
            { "_id": object_id, "owner": other_object_id, "big": { "$numberLong": "9007199254740993" } },
            { "_id": 1, "tags": ["a", "b"], "size": { "width": 2, "height": 3.5 } },
            { "_id": "a:b", "note": "naïve \"✓\"" },
        ]))],
    );

    let topic = Topic::create(&format!("{name}.{name}.items"));
    let projection = Projection::of(&topic);
    let _consumer = projection.consume();
    let _connector = Connector::shared(
        &name,
        [json!({
            "connector.class": "io.debezium.connector.mongodb.MongoDbConnector",
            "mongodb.connection.string": service("MONGODB_URL"),
            "database.include.list": name,
        })],
    );
    projection.await_rows(&rows([
        (
            OBJECT_ID,
            json!({ "_id": OBJECT_ID, "owner": OTHER_OBJECT_ID, "big": 9007199254740993_i64 }),
        ),
        ("1", json!({ "_id": 1, "tags": ["a", "b"], "size": { "width": 2, "height": 3.5 } })),
        ("a:b", json!({ "_id": "a:b", "note": "naïve \"✓\"" })),
    ]));

    run(
        &name,
        &[
            insert(json!([{ "_id": other_object_id, "n": 1 }, { "_id": 2 }, { "_id": "c" }])),
            update(json!(1), json!({ "$set": { "size.width": 4 }, "$unset": { "tags": "" } })),
            update(json!("a:b"), json!({ "replaced": true })),
            update(json!(2), json!({ "$set": { "doomed": true } })),
            delete(json!(2)),
            delete(object_id),
            delete(json!("c")),
            insert(json!([{ "_id": "c", "again": null }])),
        ],
    );
    let expected = rows([
        (OTHER_OBJECT_ID, json!({ "_id": OTHER_OBJECT_ID, "n": 1 })),
        ("1", json!({ "_id": 1, "size": { "width": 4, "height": 3.5 } })),
        ("a:b", json!({ "_id": "a:b", "replaced": true })),
        ("c", json!({ "_id": "c", "again": null })),
    ]);
    projection.await_rows(&expected);
    projection.replay();
    projection.assert_rows(&expected);
}
