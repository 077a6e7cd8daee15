//! A Connect worker of one test, which the test may kill.

use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use super::connect::request;
use crate::support::{Process, eventually, service};

pub struct Worker {
    pub url: String,
    pub process: Process,
    compiler: &'static str,
    folder: TempDir,
}

impl Worker {
    /// It stores offsets only when a connector stops cleanly, so every kill makes Debezium repeat itself.
    pub fn start() -> Self {
        Self::start_with(Duration::from_secs(3600), false)
    }

    /// Java's optimising compiler pays only in a long run.
    pub fn start_with(offsets_every: Duration, is_long: bool) -> Self {
        let compiler = if is_long { "-XX:TieredStopAtLevel=4" } else { "-XX:TieredStopAtLevel=1" };
        let folder = TempDir::new().unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let url = format!("http://{address}");
        let properties = format!(
            "{}\n\
             bootstrap.servers={}\n\
             listeners={url}\n\
             offset.storage.file.filename=offsets\n\
             offset.flush.interval.ms={}\n",
            include_str!("../../../scripts/java/connect.properties"),
            service("KAFKA_BROKERS"),
            offsets_every.as_millis(),
        );
        std::fs::write(folder.path().join("connect.properties"), properties).unwrap();
        let process = launch(folder.path(), &url, compiler);
        Self { url, process, compiler, folder }
    }

    pub fn kill_and_restart(&mut self) {
        self.process.kill();
        self.process = launch(self.folder.path(), &self.url, self.compiler);
    }
}

fn launch(folder: &Path, url: &str, compiler: &str) -> Process {
    let mut java = Command::new("java");
    java.current_dir(folder)
        .args(["-cp", &service("KAFKA_CLASSPATH")])
        .args(["-Xmx512m", "-XX:+UseSerialGC", compiler, "-XX:-UsePerfData"])
        .args(["org.apache.kafka.connect.cli.ConnectStandalone", "connect.properties"]);
    let mut process = Process::spawn(&mut java, "");
    eventually(|| {
        process.assert_running();
        // Cheaper than a request, while Java needs the cores.
        TcpStream::connect(url.trim_start_matches("http://")).map_err(|error| error.to_string())?;
        request("GET", &format!("{url}/health"), None)
    });
    process
}
