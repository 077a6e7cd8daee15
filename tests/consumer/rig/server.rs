//! A Redis of one test.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Process, eventually};

pub struct Redis {
    pub port: u16,
    pub process: Option<Process>,
    folder: TempDir,
}

impl Redis {
    pub fn start() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut redis = Self { port, process: None, folder: TempDir::new().unwrap() };
        redis.restart();
        redis
    }

    /// With SIGKILL. Only what `SAVE` wrote survives.
    pub fn stop(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.stop();
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--save", "", "--port", &self.port.to_string()]);
        self.process = Some(Process::spawn(command.current_dir(self.folder.path()), ""));
        eventually(|| self.try_run::<()>(&["PING"]).map_err(|error| error.to_string()));
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn run<T: redis::FromRedisValue>(&self, command: &[&str]) -> T {
        self.try_run(command).unwrap()
    }

    fn try_run<T: redis::FromRedisValue>(&self, command: &[&str]) -> redis::RedisResult<T> {
        redis::cmd(command[0]).arg(&command[1..]).query(&mut redis::Client::open(self.url())?)
    }
}
