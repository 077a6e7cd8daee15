//! A Redis of one test.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::{Process, Proxy, Shards, eventually, patience, service, wait_for};

/// The program that serves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    /// Debian's `redis-server`.
    Debian,
    Redis8,
    Valkey,
}

impl Flavour {
    pub const ALL: [Self; 3] = [Self::Debian, Self::Redis8, Self::Valkey];

    pub fn program(self) -> String {
        match self {
            Self::Debian => "redis-server".into(),
            Self::Redis8 => service("REDIS_8_SERVER"),
            Self::Valkey => service("VALKEY_SERVER"),
        }
    }
}

pub struct Redis {
    pub port: u16,
    pub process: Option<Process>,
    pub proxy: Option<Proxy>,
    flavour: Flavour,
    folder: TempDir,
    arguments: Vec<String>,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(options: &[&str]) -> Self {
        Self::start_as(Flavour::Debian, options)
    }

    pub fn start_as(flavour: Flavour, options: &[&str]) -> Self {
        let defaults = ["--save", "", "--repl-diskless-sync-delay", "0"];
        Self::launch(flavour, TempDir::new().unwrap(), &[&defaults, options].concat())
    }

    pub fn sentinel(flavour: Flavour, configuration: &str) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("sentinel.conf"), configuration).unwrap();
        Self::launch(flavour, folder, &["sentinel.conf", "--sentinel"])
    }

    /// Two primaries, of which the first has every slot.
    pub fn cluster() -> [Self; 2] {
        let mut shards = Shards::start(1);
        shards.add_primary();
        shards.nodes.try_into().ok().unwrap()
    }

    fn launch(flavour: Flavour, folder: TempDir, arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(|&argument| argument.into()).collect();
        let mut redis =
            Self { port: free_port(), process: None, proxy: None, flavour, folder, arguments };
        redis.restart();
        redis
    }

    /// Starts a proxy, whose port the server gives to its cluster and its sentinels as its own.
    pub fn hide_behind_proxy(&mut self) {
        let port = self.proxy.insert(Proxy::to(self.address())).port.to_string();
        for setting in ["cluster-announce-port", "replica-announce-port"] {
            self.run::<()>(&["CONFIG", "SET", setting, &port]);
            self.arguments.extend([format!("--{setting}"), port.clone()]);
        }
    }

    pub fn public_port(&self) -> u16 {
        self.proxy.as_ref().map_or(self.port, |proxy| proxy.port)
    }

    /// With SIGKILL. Only what `SAVE` wrote survives.
    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.restart_with(&[]);
    }

    /// With more options, for this run alone.
    pub fn restart_with(&mut self, options: &[&str]) {
        self.stop();
        let mut command = Command::new(self.flavour.program());
        command.args(&self.arguments).args(options).current_dir(self.folder.path());
        command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string()]);
        self.process = Some(Process::spawn(&mut command, ""));
        eventually(|| match self.try_run::<()>(&["PING"]) {
            Err(error) if error.code() != Some("NOAUTH") => Err(error.to_string()),
            _ => Ok(()),
        });
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    pub fn connect(&self) -> redis::RedisResult<redis::Connection> {
        let connection = redis::Client::open(self.url())?.get_connection()?;
        connection.set_read_timeout(Some(patience()))?;
        Ok(connection)
    }

    #[track_caller]
    pub fn run<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_run(command).unwrap()
    }

    pub fn try_run<T: redis::FromRedisValue>(&self, command: &[&str]) -> redis::RedisResult<T> {
        redis::cmd(command[0]).arg(&command[1..]).query(&mut self.connect()?)
    }

    /// A field of `INFO`, if the server is up and has it.
    pub fn info(&self, field: &str) -> Option<String> {
        self.try_run::<redis::InfoDict>(&["INFO"]).ok()?.get(field)
    }

    /// The string keys that match a pattern, with their values, at one instant.
    pub fn strings(&self, pattern: &str) -> BTreeMap<String, String> {
        let script = "#!lua flags=no-writes\nlocal all = {} for _, key in ipairs(redis.call('KEYS', ARGV[1])) do all[#all + 1] = {key, redis.call('GET', key)} end return all";
        self.run::<Vec<(String, String)>>(&["EVAL", script, "0", pattern]).into_iter().collect()
    }

    /// Waits until this replica has all that `primary` has now.
    pub fn await_copy_of(&self, primary: &Self) {
        let offset = |node: &Self| node.info("master_repl_offset")?.parse::<u64>().ok();
        let goal = offset(primary).expect("the primary is up");
        wait_for("the replica", || {
            self.info("master_link_status").is_some_and(|link| link == "up")
                && self.info("master_replid") == primary.info("master_replid")
                && offset(self) >= Some(goal)
        });
    }

    /// Keeps this replica from its primary, which refuses the password that it now offers.
    pub fn stop_replicating(&self) {
        self.run::<()>(&["CONFIG", "SET", "masterauth", "held back"]);
        self.run::<()>(&["CLIENT", "KILL", "TYPE", "master"]);
    }

    pub fn resume_replicating(&self) {
        self.run::<()>(&["CONFIG", "SET", "masterauth", ""]);
    }
}
