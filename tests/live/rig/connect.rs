//! A Debezium connector, through Connect's REST API.

use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{eventually, service, wait_for};

/// Deleted from its worker when dropped.
pub struct Connector {
    url: String,
    settings: Value,
    /// The thread of `supervised` ends when this is dropped.
    supervisor: Option<mpsc::Sender<()>>,
}

impl Connector {
    /// Starts it on the worker that all tests share.
    pub fn shared(name: &str, settings: impl IntoIterator<Item = Value>) -> Self {
        Self::start(&service("CONNECT_URL"), name, settings)
    }

    /// One that a test registers by other means, on the shared worker.
    pub fn made_elsewhere(name: &str) -> Self {
        Self {
            url: format!("{}/connectors/{name}", service("CONNECT_URL")),
            settings: Value::Null,
            supervisor: None,
        }
    }

    /// Starts it with `name` as its topic prefix. Later settings override earlier ones.
    pub fn start(worker_url: &str, name: &str, settings: impl IntoIterator<Item = Value>) -> Self {
        let mut merged = json!({ "topic.prefix": name, "poll.interval.ms": 10 });
        for layer in settings {
            for (key, value) in layer.as_object().expect("settings are an object") {
                merged[key] = value.clone();
            }
        }
        let connector = Self {
            url: format!("{worker_url}/connectors/{name}"),
            settings: merged,
            supervisor: None,
        };
        connector.register();
        connector
    }

    /// Restarts its task whenever that has failed, as an operator of Connect does. A read-only
    /// incremental snapshot beside writers sometimes makes Debezium's task fail.
    pub fn supervised(mut self) -> Self {
        let (sender, receiver) = mpsc::channel();
        let restart = format!("{}/restart?includeTasks=true&onlyFailed=true", self.url);
        std::thread::spawn(move || {
            while receiver.recv_timeout(Duration::from_secs(2)) == Err(RecvTimeoutError::Timeout) {
                // The worker may be down.
                let _ = request("POST", &restart, None);
            }
        });
        self.supervisor = Some(sender);
        self
    }

    /// The settings that turn inline schemas on or off.
    pub fn schemas(enable: bool) -> Value {
        json!({
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "key.converter.schemas.enable": enable,
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter.schemas.enable": enable,
            "value.converter.replace.null.with.default": false,
        })
    }

    /// A standalone worker forgets its connectors, though not their offsets, when it restarts.
    pub fn register(&self) {
        self.call("PUT", "/config", Some(&self.settings));
        self.await_status("its task to run", |status| status["tasks"][0]["state"] == "RUNNING");
    }

    /// Stops it cleanly, which stores its offsets, and starts it again.
    pub fn stop_and_resume(&self) {
        self.call("PUT", "/stop", None);
        self.await_status("it to stop", |status| {
            status["connector"]["state"] == "STOPPED" && status["tasks"] == json!([])
        });
        self.await_offsets();
        self.call("PUT", "/resume", None);
    }

    /// Waits until the worker has stored a position for it.
    pub fn await_offsets(&self) {
        wait_for("the connector's offsets", || {
            self.call("GET", "/offsets", None)["offsets"] != json!([])
        });
    }

    fn await_status(&self, what: &str, reached: impl Fn(&Value) -> bool) {
        eventually(|| {
            let status = request("GET", &format!("{}/status", self.url), None)?;
            let has_failed = status["tasks"][0]["state"] == "FAILED";
            assert!(!has_failed || self.supervisor.is_some(), "{status}");
            reached(&status).then_some(()).ok_or(format!("waiting for {what}: {status}"))
        });
    }

    fn call(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        request(method, &format!("{}{path}", self.url), body).unwrap_or_else(|why| panic!("{why}"))
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- connector: {:?}", request("GET", &format!("{}/status", self.url), None));
        }
        let _ = request("DELETE", &self.url, None);
    }
}

pub(super) fn request(method: &str, url: &str, body: Option<&Value>) -> Result<Value, String> {
    let mut curl = Command::new("curl");
    curl.args([
        "--silent",
        "--show-error",
        "--fail-with-body",
        "--noproxy",
        "*",
        "--max-time",
        "60",
    ]);
    curl.args(["--request", method, url]);
    if let Some(body) = body {
        curl.args(["--json", &body.to_string()]);
    }
    let output = curl.output().expect("curl is installed");
    let reply = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() {
        let error = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{method} {url}: {error} {reply}"));
    }
    Ok(if reply.is_empty() { Value::Null } else { serde_json::from_str(&reply).expect(&reply) })
}
