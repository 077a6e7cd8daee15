//! With no person involved, Redis ends equal to a table of which Kafka has lost the history.

use super::Chain;
use crate::rig::{Connector, Database, Engine, OnError};

const LARGE: &str = "(SELECT string_agg(md5(random()::text), '') FROM generate_series(1, 100))";

#[test]
fn a_busy_table_with_large_values_is_mended_after_expiry_and_a_flush() {
    let database = Database::create(Engine::Postgres);
    database.run(&format!(
        "CREATE TABLE items (id int PRIMARY KEY, visits int NOT NULL, body text);
         ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
         INSERT INTO items SELECT n, 0, n || {LARGE} FROM generate_series(1, 200) n;
         CREATE SEQUENCE stop;"
    ));
    let table = || database.rows("SELECT to_jsonb(items) FROM items");
    let chain = Chain::of(&database, "2m").with_signal_table(&database);
    let _connector =
        Connector::shared(&database.name, chain.connector_settings.clone()).supervised();
    let mut consumer = chain.projection.consume();
    chain.projection.await_rows(&table());

    let writer = database.spawn(
        &format!(
            "DO $$ DECLARE n int; BEGIN
                 WHILE NOT (SELECT is_called FROM stop) LOOP
                     n := 1 + floor(random() * 250);
                     UPDATE items SET visits = visits + 1 WHERE id = n;
                     IF n % 25 = 0 THEN DELETE FROM items WHERE id = n; END IF;
                     IF n > 200 THEN INSERT INTO items VALUES (n, 0, {LARGE}) ON CONFLICT DO NOTHING; END IF;
                     COMMIT;
                     PERFORM pg_sleep(0.01);
                 END LOOP;
             END $$"
        ),
        OnError::Stop,
    );
    chain.topic.await_len(250);
    consumer.kill();
    database.run("DELETE FROM items WHERE id % 10 = 1");
    chain.topic.await_len(chain.topic.len() + 60);
    chain.topic.expire();
    chain.redis.run::<()>(&["FLUSHALL"]);
    // These rows are in the topic, and their deletes never will be.
    let before = chain.topic.len();
    database.run("UPDATE items SET body = 'short' WHERE id % 10 = 2");
    chain.topic.await_len(before + 40);
    database.run_unseen("DELETE FROM items WHERE id % 10 = 2");

    let consumer = chain.projection.consume();
    consumer.await_output("row is complete again");
    chain.await_live();
    database.run("SELECT nextval('stop')");
    writer.finish();
    chain.projection.await_rows(&table());
    chain.await_live();
}
