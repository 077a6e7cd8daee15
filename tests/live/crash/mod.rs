//! Redis follows a busy table while the connector and the consumers are killed.

mod history;
mod watcher;

use serde_json::json;

use crate::rig::{Connector, Database, Engine, Projection, Topic, Worker};
use crate::writers::{IDS, Writers};
use history::History;
use watcher::Watcher;

const KILLS: usize = 2;

#[test]
fn postgres_survives_kills() {
    survives_kills(Engine::Postgres, true);
}

#[test]
fn mysql_survives_kills() {
    survives_kills(Engine::MySql, false);
}

#[test]
fn mariadb_survives_kills() {
    survives_kills(Engine::MariaDb, true);
}

fn survives_kills(engine: Engine, schemas: bool) {
    let database = Database::create(engine);
    let mut writers = Writers::create_table(&database);
    let mut topic = Topic::create(&database.topic_name("items"));
    let projection = Projection::of(&topic);
    let mut consumers: [_; KILLS] = std::array::from_fn(|_| projection.consume());
    let watcher = Watcher::start(projection.reader(), IDS.map(|id| id.to_string()).collect());

    // Small batches spread the repeats out, so that a step back would last long enough to be seen.
    let settings = [
        database.connector_settings(),
        Connector::schemas(schemas),
        json!({ "max.batch.size": 8, "max.queue.size": 16, "poll.interval.ms": 2 }),
    ];
    let mut worker = Worker::start();
    let connector = Connector::start(&worker.url, &database.name, settings);
    let burst = writers.start();
    topic.await_record("the snapshot", |record| record.value["op"] == "r");
    burst.finish();

    // A repeat of the snapshot or of the first transaction has no position and cannot be recognised,
    // so the connector stores an offset from well into the stream. Each kill returns it there.
    let (before, burst) = (topic.len(), writers.start());
    topic.await_len(before + 200);
    connector.stop_and_resume();
    burst.finish();
    projection.await_rows(&writers.table());

    for consumer in &mut consumers {
        topic.await_members(&projection.group(), KILLS);
        let (before, burst) = (topic.len(), writers.start());
        topic.await_len(before + 100);
        consumer.kill();
        *consumer = projection.consume();
        topic.await_len(before + 200);
        worker.kill_and_restart();
        connector.register();
        burst.finish();

        writers.start().finish();
        projection.await_rows(&writers.table());
    }
    projection.replay();
    projection.assert_rows(&writers.table());

    let seen = watcher.stop();
    let history = History::of(topic.records());
    assert!(history.repeats >= 100, "the kills caused only {} repeats", history.repeats);
    assert!(history.deletes > 0 && history.key_changes > 0, "the writers did too little");
    let sightings: usize = seen.values().map(Vec::len).sum();
    assert!(sightings >= 10 * IDS.len(), "the watcher saw only {sightings} states");
    for (id, states) in &seen {
        history.assert_only_forward(id, states);
    }
    consumers.iter_mut().for_each(|consumer| consumer.assert_running());
}
