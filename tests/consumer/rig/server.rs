//! A Redis of one test.

use std::net::TcpListener;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Process, eventually, wait_for};

pub struct Redis {
    pub port: u16,
    pub process: Option<Process>,
    folder: TempDir,
    options: Vec<String>,
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Two primaries, of which the first has every slot.
    pub fn cluster() -> [Self; 2] {
        let buses = [free_port(), free_port()].map(|port| port.to_string());
        let nodes = buses
            .each_ref()
            .map(|bus| Self::start_with(&["--cluster-enabled", "yes", "--cluster-port", bus]));
        nodes[0].run::<()>(&["CLUSTER", "ADDSLOTSRANGE", "0", "16383"]);
        nodes[0].run::<()>(&[
            "CLUSTER",
            "MEET",
            "127.0.0.1",
            &nodes[1].port.to_string(),
            &buses[1],
        ]);
        let is_ready =
            |node: &Self| node.run::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok");
        wait_for("the cluster", || nodes.iter().all(is_ready));
        nodes
    }

    fn start_with(options: &[&str]) -> Self {
        let options = options.iter().map(|&option| option.into()).collect();
        let mut redis =
            Self { port: free_port(), process: None, folder: TempDir::new().unwrap(), options };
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
        self.process =
            Some(Process::spawn(command.args(&self.options).current_dir(self.folder.path()), ""));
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
