//! A Connect worker of one test, which the test may kill.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use super::connect::request;
use crate::support::{Process, eventually, service};

/// It stores offsets only when a connector stops cleanly, so every kill makes Debezium repeat itself.
pub struct Worker {
    pub url: String,
    process: Process,
    folder: TempDir,
}

impl Worker {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let url = format!("http://{address}");
        let properties = format!(
            "{}\n\
             bootstrap.servers={}\n\
             listeners={url}\n\
             offset.storage.file.filename=offsets\n\
             offset.flush.interval.ms=3600000\n",
            include_str!("../../../scripts/java/connect.properties"),
            service("KAFKA_BROKERS"),
        );
        std::fs::write(folder.path().join("connect.properties"), properties).unwrap();
        let process = launch(folder.path(), &url);
        Self { url, process, folder }
    }

    pub fn kill_and_restart(&mut self) {
        self.process.kill();
        self.process = launch(self.folder.path(), &self.url);
    }
}

fn launch(folder: &Path, url: &str) -> Process {
    let mut java = Command::new("java");
    java.current_dir(folder)
        .args(["-cp", &service("KAFKA_CLASSPATH")])
        .args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"])
        .args(["org.apache.kafka.connect.cli.ConnectStandalone", "connect.properties"]);
    let mut process = Process::spawn(&mut java, "");
    eventually(|| {
        process.assert_running();
        request("GET", &format!("{url}/health"), None)
    });
    process
}
