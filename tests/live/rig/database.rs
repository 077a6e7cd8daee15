//! A SQL database of one test, driven through its command-line client.

use std::process::Command;

use serde_json::{Value, json};

use super::Rows;
use crate::support::{Process, service, unique, wait_for};

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Postgres,
    MySql,
    MariaDb,
}

/// What a client does when a statement fails.
#[derive(Clone, Copy, PartialEq)]
pub enum OnError {
    Stop,
    Continue,
}

pub struct Database {
    pub engine: Engine,
    /// Also the name of its connector, its replication slot and its topics' prefix.
    pub name: String,
    user: String,
    host: String,
    port: String,
}

impl Database {
    pub fn create(engine: Engine) -> Self {
        let url = service(match engine {
            Engine::Postgres => "POSTGRES_URL",
            Engine::MySql => "MYSQL_URL",
            Engine::MariaDb => "MARIADB_URL",
        });
        let parts: Vec<_> = url.split([':', '/', '@']).collect();
        let [_, "", "", user, host, port, ..] = parts[..] else {
            panic!("{url} is not scheme://user@host:port");
        };
        let database = Self {
            engine,
            name: unique("live"),
            user: user.into(),
            host: host.into(),
            port: port.into(),
        };
        database.administer(&format!("CREATE DATABASE {};", database.name));
        database
    }

    /// Runs a script, which must succeed, and returns the rows it selected.
    pub fn run(&self, sql: &str) -> String {
        self.spawn(sql, OnError::Stop).finish()
    }

    /// Runs statements whose changes the connector never sees.
    pub fn run_unseen(&self, sql: &str) {
        self.run(&match self.engine {
            Engine::Postgres => format!(
                "BEGIN; ALTER PUBLICATION dbz_publication SET (publish = ''); {sql};
                 ALTER PUBLICATION dbz_publication SET (publish = 'insert, update, delete'); COMMIT;"
            ),
            Engine::MySql | Engine::MariaDb => format!("SET sql_log_bin = 0; {sql};"),
        });
    }

    /// Starts a script in a session of its own.
    pub fn spawn(&self, sql: &str, on_error: OnError) -> Process {
        Process::spawn(&mut self.client(&self.name, on_error), sql)
    }

    /// Runs a query that selects one JSON object a row, each with an `id`.
    pub fn rows(&self, query: &str) -> Rows {
        self.run(query)
            .lines()
            .map(|line| serde_json::from_str::<Value>(line).expect(line))
            .map(|row| {
                (row["id"].as_str().map_or_else(|| row["id"].to_string(), String::from), row)
            })
            .collect()
    }

    pub fn postgres_url(&self) -> String {
        format!("postgres://{}@{}:{}/{}", self.user, self.host, self.port, self.name)
    }

    /// The topic in which Debezium puts a table's changes.
    pub fn topic_name(&self, table: &str) -> String {
        match self.engine {
            Engine::Postgres => format!("{}.public.{table}", self.name),
            Engine::MySql | Engine::MariaDb => format!("{0}.{0}.{table}", self.name),
        }
    }

    /// The settings of a connector that captures this database.
    pub fn connector_settings(&self) -> Value {
        let binlog = |class: &str| {
            json!({
                "connector.class": class,
                "database.include.list": self.name,
                "database.server.id": rand::random_range(2..u32::MAX),
                "include.schema.changes": false,
                "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
                "schema.history.internal.file.filename": format!("{}.history", self.name),
                "schema.history.internal.store.only.captured.databases.ddl": true,
            })
        };
        let mut settings = match self.engine {
            Engine::Postgres => json!({
                "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                "database.dbname": self.name,
                "plugin.name": "pgoutput",
                "slot.name": self.name,
            }),
            Engine::MySql => binlog("io.debezium.connector.mysql.MySqlConnector"),
            Engine::MariaDb => binlog("io.debezium.connector.mariadb.MariaDbConnector"),
        };
        settings["database.hostname"] = json!(self.host);
        settings["database.port"] = json!(self.port);
        settings["database.user"] = json!(self.user);
        settings
    }

    fn administer(&self, sql: &str) -> String {
        let database = match self.engine {
            Engine::Postgres => "postgres",
            Engine::MySql | Engine::MariaDb => "mysql",
        };
        Process::spawn(&mut self.client(database, OnError::Stop), sql).finish()
    }

    fn client(&self, database: &str, on_error: OnError) -> Command {
        let mut client;
        if self.engine == Engine::Postgres {
            client = Command::new(service("POSTGRES_CLIENT"));
            client.env("PGCLIENTENCODING", "UTF8");
            client.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align"]);
            client.args(["--username", &self.user]);
            client.args((on_error == OnError::Stop).then_some("--set=ON_ERROR_STOP=1"));
        } else {
            client = Command::new(service("MYSQL_CLIENT"));
            client.args([
                "--no-defaults",
                "--default-character-set=utf8mb4",
                "--batch",
                "--raw",
                "--skip-column-names",
            ]);
            client.args(["--user", &self.user]);
            client.args((on_error == OnError::Continue).then_some("--force"));
        }
        client.args(["--host", &self.host, "--port", &self.port, database]);
        client
    }
}

/// Frees the replication slot, of which a server has few. A failed test's database stays for inspection.
impl Drop for Database {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let name = &self.name;
        if self.engine == Engine::Postgres {
            let active =
                format!("SELECT 1 FROM pg_replication_slots WHERE slot_name = '{name}' AND active");
            wait_for("the slot's release", || self.run(&active).is_empty());
        }
        self.administer(&format!("DROP DATABASE {name};"));
    }
}
