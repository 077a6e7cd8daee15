//! A lane's table and the transactions that change it.
//!
//! They stay within a window of ids that moves on, so that no later change covers up a lost one.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, RwLock};

use rand::Rng;
use rand::rngs::StdRng;

use crate::history::{History, Row};
use crate::plan::Role;
use crate::rig::{Database, OnError};
use crate::support::eventually;

/// The rows of the smallest transaction.
pub const FEW: usize = 24;
pub const TRANSACTIONS_IN_A_BURST: usize = 6;
const LARGE_ROW_EVERY: usize = 50;

/// Rows as JSON text, by id.
pub type Rows = HashMap<usize, String>;

pub struct Table<'a> {
    pub history: Arc<RwLock<History>>,
    database: &'a Database,
    role: Role,
    random: StdRng,
    step: u32,
    window: Range<usize>,
}

/// The columns are in the order in which every consumer writes them. A step that is sent again,
/// because its connection broke, does nothing.
pub fn schema(role: Role) -> String {
    let name = role.name();
    // The unguarded consumer knows no placeholder for an unchanged large column.
    let large =
        if role.is_guarded() { format!("n % {LARGE_ROW_EVERY} = 0") } else { "false".into() };
    format!(
        "CREATE TABLE {name} (body text, id int PRIMARY KEY, stamp int);
         ALTER TABLE {name} ALTER body SET STORAGE EXTERNAL;
         CREATE TABLE {name}_steps (step int PRIMARY KEY);
         CREATE PROCEDURE change_{name}(s int, whole bool, a int, b int, c int, d int) AS $$ BEGIN
             INSERT INTO {name}_steps VALUES (s) ON CONFLICT DO NOTHING;
             IF NOT FOUND THEN RETURN; END IF;
             INSERT INTO {name} AS old
                 SELECT CASE WHEN {large} THEN rpad(s::text, 2100, '.') END, n, s
                 FROM generate_series(a, b - 1) n
                 ON CONFLICT (id) DO UPDATE
                 SET stamp = s, body = CASE WHEN whole THEN excluded.body ELSE old.body END;
             DELETE FROM {name} WHERE id >= c AND id < d;
         END $$ LANGUAGE plpgsql;"
    )
}

impl<'a> Table<'a> {
    /// `size` is the number of rows in its largest transactions.
    pub fn new(database: &'a Database, role: Role, size: usize, random: StdRng) -> Self {
        Self { history: Arc::default(), database, role, random, step: 0, window: 0..8 * size }
    }

    /// Runs some transactions, a tenth of a second apart, and returns how many rows they changed.
    pub fn burst(&mut self, size: usize) -> usize {
        let (mut script, mut changes) = (Vec::new(), 0);
        for _ in 0..TRANSACTIONS_IN_A_BURST {
            let [put, delete] = [size, size / 6].map(|size| {
                let first = self.random.random_range(self.window.clone());
                first..first + size
            });
            script.push(self.transaction(put, delete, &mut changes));
            self.window = self.window.start + size / 10..self.window.end + size / 10;
        }
        self.persist(&script.join("SELECT pg_sleep(0.1);"));
        changes
    }

    /// Writes enough rows to reach every partition, and returns their ids.
    pub fn mark(&mut self) -> Range<usize> {
        let ids = self.window.start..self.window.start + 100;
        let script = self.transaction(ids.clone(), 0..0, &mut 0);
        self.persist(&script);
        ids
    }

    fn transaction(
        &mut self,
        put: Range<usize>,
        delete: Range<usize>,
        changes: &mut usize,
    ) -> String {
        self.step += 1;
        let (stamp, whole) = (self.step, self.random.random_ratio(1, 5));
        let mut history = self.history.write().unwrap();
        for id in put.clone() {
            let new = (self.role.is_guarded() && id % LARGE_ROW_EVERY == 0).then_some(stamp);
            let body = history.latest(id).filter(|_| !whole).map_or(new, |old| old.body);
            history.push(id, Some(Row { stamp, body }));
            *changes += 1;
        }
        for id in delete.clone() {
            if history.latest(id).is_some() {
                history.push(id, None);
                *changes += 1;
            }
        }
        let (name, (a, b), (c, d)) =
            (self.role.name(), (put.start, put.end), (delete.start, delete.end));
        format!("CALL change_{name}({stamp}, {whole}, {a}, {b}, {c}, {d});")
    }

    pub fn rows(&self) -> Rows {
        let text = self.persist(&format!("SELECT id, row_to_json(t) FROM {} t;", self.role.name()));
        let pairs = text.lines().map(|line| line.split_once('|').expect(line));
        pairs.map(|(id, row)| (id.parse().unwrap(), row.into())).collect()
    }

    /// PostgreSQL may be down.
    fn persist(&self, sql: &str) -> String {
        eventually(|| {
            let mut client = self.database.spawn(sql, OnError::Stop);
            if client.await_end().success() { Ok(client.output()) } else { Err(client.output()) }
        })
    }
}
