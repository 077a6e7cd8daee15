//! Concurrent random writers on a small table, `items`, so that they contend for its rows.
//!
//! Every change gives its row a `stamp` that no other change has.

use std::ops::Range;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::rig::{Database, Engine, OnError, Rows};
use crate::support::Process;

/// The ids that writers touch.
pub const IDS: Range<u32> = 0..40;
const WRITERS: usize = 4;
const TRANSACTIONS: usize = 80;

/// What contending writers run into. Each undoes a statement or its transaction.
const EXPECTED_ERRORS: [&str; 3] = ["deadlock", "duplicate", "current transaction is aborted"];

pub struct Writers<'a> {
    database: &'a Database,
    rng: StdRng,
    stamps: u32,
}

impl<'a> Writers<'a> {
    /// Creates the table, with a row for every second id. `SEED` repeats a run's statements.
    pub fn create_table(database: &'a Database) -> Self {
        let seed =
            std::env::var("SEED").map_or_else(|_| rand::random(), |seed| seed.parse().unwrap());
        eprintln!("SEED={seed}");
        let mut writers = Self { database, rng: StdRng::seed_from_u64(seed), stamps: 0 };
        let rows: String = IDS.step_by(2).map(|id| writers.upsert(id)).collect();
        database.run(&format!(
            "CREATE TABLE items (id int PRIMARY KEY, stamp int NOT NULL, total int NOT NULL, note varchar(40));
             {rows}"
        ));
        writers
    }

    /// Starts the writers, each with its share of random transactions.
    pub fn start(&mut self) -> Burst {
        Burst(
            (0..WRITERS).map(|_| self.database.spawn(&self.script(), OnError::Continue)).collect(),
        )
    }

    /// The table as the database has it.
    pub fn table(&self) -> Rows {
        self.database.rows(match self.database.engine {
            Engine::Postgres => "SELECT to_jsonb(items) FROM items",
            Engine::MySql | Engine::MariaDb => {
                "SELECT JSON_OBJECT('id', id, 'stamp', stamp, 'total', total, 'note', note) FROM items"
            }
        })
    }

    fn script(&mut self) -> String {
        let (mut script, hold_locks) = match self.database.engine {
            Engine::Postgres => {
                ("SET deadlock_timeout = '10ms';\n".to_owned(), "SELECT pg_sleep(0.004);")
            }
            Engine::MySql | Engine::MariaDb => (String::new(), "DO SLEEP(0.004);"),
        };
        for _ in 0..TRANSACTIONS {
            script += "BEGIN;\n";
            let mut id = self.rng.random_range(IDS);
            for _ in 0..self.rng.random_range(1..=4) {
                script += &self.change(id);
                if self.rng.random_bool(0.5) {
                    id = self.rng.random_range(IDS);
                }
            }
            let end = if self.rng.random_bool(0.1) { "ROLLBACK" } else { "COMMIT" };
            script += &format!("{hold_locks}\n{end};\n");
        }
        script
    }

    fn change(&mut self, id: u32) -> String {
        let (stamp, other) = (self.stamp(), self.rng.random_range(IDS));
        let change = match self.rng.random_range(0..10) {
            0..4 => self.upsert(id),
            4..7 => {
                format!("UPDATE items SET stamp = {stamp}, total = total + 1 WHERE id = {id};\n")
            }
            7..9 => format!("DELETE FROM items WHERE id = {id};\n"),
            _ => format!(
                "UPDATE items SET stamp = {stamp}, id = {other}, note = 'moved' WHERE id = {id};\n"
            ),
        };
        // MariaDB stamps a change with the second in which its statement began. One that waited for a
        // lock can so look older than the change before it, whose repeat would then pass for new.
        match self.database.engine {
            Engine::MariaDb => {
                format!("SELECT 1 FROM items WHERE id IN ({id}, {other}) FOR UPDATE;\n{change}")
            }
            Engine::Postgres | Engine::MySql => change,
        }
    }

    fn upsert(&mut self, id: u32) -> String {
        let stamp = self.stamp();
        let note = ["NULL", "'plain'", "'\"naïve\" ✓'"][self.rng.random_range(0..3)];
        let on_conflict = match self.database.engine {
            Engine::Postgres => "ON CONFLICT (id) DO UPDATE SET",
            Engine::MySql | Engine::MariaDb => "ON DUPLICATE KEY UPDATE",
        };
        format!(
            "INSERT INTO items VALUES ({id}, {stamp}, 0, {note}) {on_conflict} stamp = {stamp}, note = {note};\n"
        )
    }

    fn stamp(&mut self) -> u32 {
        self.stamps += 1;
        self.stamps
    }
}

/// Writers at work.
pub struct Burst(Vec<Process>);

impl Burst {
    pub fn finish(self) {
        for writer in self.0 {
            for line in writer.finish().lines().filter(|line| line.contains("ERROR")) {
                let expected =
                    EXPECTED_ERRORS.iter().any(|error| line.to_lowercase().contains(error));
                assert!(expected, "a writer failed: {line}");
            }
        }
    }
}
