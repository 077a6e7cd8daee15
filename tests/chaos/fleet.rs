//! The consumers of a lane, and their supervisor.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::report::{self, Report};
use crate::support::{Process, service, unique};
use crate::tap::PREFIX;

const CONSUMERS: usize = 3;
const GROUP_TIMEOUT: Duration = Duration::from_secs(3);

struct Member {
    process: Process,
    number: usize,
    paused_until: Option<Instant>,
}

pub struct Fleet {
    program: PathBuf,
    arguments: Vec<OsString>,
    /// The name of the consumer group.
    pub group: String,
    /// The unguarded consumer ends at any error.
    may_end: bool,
    members: Vec<Member>,
    started: usize,
    report: Report,
}

impl Fleet {
    /// `redis` and `resync` are the bodies of those tables.
    pub fn guarded(binary: &Path, topic: &str, redis: &str, resync: &str, report: &Report) -> Self {
        let (brokers, group, timeout) =
            (service("KAFKA_BROKERS"), unique("chaos"), GROUP_TIMEOUT.as_millis());
        let config = format!(
            "[kafka]\nbrokers = '{brokers}'\ngroup = '{group}'\n\
             properties = {{ 'session.timeout.ms' = {timeout}, 'heartbeat.interval.ms' = 300 }}\n\
             [redis]\n{redis}\n\
             [projections.row]\ntopics = ['{topic}']\nconnector = 'debezium'\nnamespace = 'chaos'\n\
             [projections.row.resync]\n{resync}\n"
        );
        let path = report.folder.join("ifnewer.toml");
        std::fs::write(&path, config).unwrap();
        let arguments = vec!["run".into(), "-c".into(), path.into()];
        Self::start(binary.into(), arguments, format!("{group}.row"), false, report)
    }

    /// Starts `ifnewer status` with the consumers' configuration.
    pub fn watch_status(&self) -> Process {
        let mut command = Command::new(&self.program);
        Process::spawn(command.args(["status", "--watch", "--json"]).args(&self.arguments[1..]), "")
    }

    pub fn unguarded(topic: &str, redis_url: &str, report: &Report) -> Self {
        let program = Path::new(env!("CARGO_BIN_EXE_ifnewer")).with_file_name("ifnewer-bench");
        assert!(program.exists(), "run scripts/chaos, or `cargo build --workspace` first");
        let group = unique("chaos");
        let job = json!({
            "brokers": service("KAFKA_BROKERS"),
            "topic": topic,
            "group": group,
            "fetch_tuning": {
                "session.timeout.ms": GROUP_TIMEOUT.as_millis().to_string(),
                "heartbeat.interval.ms": "300",
                "reconnect.backoff.max.ms": "2000",
            },
            "redis_url": redis_url,
            "key_prefix": PREFIX,
            // It reads neither of these.
            "settings": "",
            "shape": {
                "traffic": "Uniform", "table": "Untyped", "format": "Json",
                "row_bytes": 0, "partitions": 0, "topics": 0, "records": 0,
            },
        });
        let arguments = ["--child", "plain", "--job", &job.to_string()].map(Into::into);
        Self::start(program, arguments.into(), group, true, report)
    }

    fn start(
        program: PathBuf,
        arguments: Vec<OsString>,
        group: String,
        may_end: bool,
        report: &Report,
    ) -> Self {
        let (members, report) = (Vec::new(), report.clone());
        let mut fleet = Self { program, arguments, group, may_end, members, started: 0, report };
        fleet.fill();
        fleet
    }

    /// Starts consumers until there are three.
    pub fn fill(&mut self) {
        while self.members.len() < CONSUMERS {
            self.add();
        }
    }

    pub fn add(&mut self) {
        let process = Process::spawn(Command::new(&self.program).args(&self.arguments), "");
        self.started += 1;
        self.report.note(format_args!("  consumer {} starts", self.started));
        self.members.push(Member { process, number: self.started, paused_until: None });
    }

    /// The member that `choice` falls on, awake.
    fn choose(&mut self, choice: usize) -> usize {
        self.supervise();
        let index = choice % self.members.len();
        self.resume(index);
        index
    }

    pub fn kill_and_replace(&mut self, choice: usize) {
        let index = self.choose(choice);
        self.remove(index);
        self.add();
    }

    pub fn kill_all(&mut self) {
        while !self.members.is_empty() {
            self.remove(0);
        }
    }

    /// With SIGTERM. At least two remain.
    pub fn retire(&mut self, choice: usize) {
        self.fill();
        let index = self.choose(choice);
        self.signal(index, "TERM");
        self.members[index].process.await_end();
        self.remove(index);
    }

    /// With SIGTERM, so that they leave their group at once.
    pub fn retire_all(&mut self) {
        self.supervise();
        for index in 0..self.members.len() {
            self.resume(index);
            self.signal(index, "TERM");
        }
        while !self.members.is_empty() {
            self.members[0].process.await_end();
            self.remove(0);
        }
    }

    /// `supervise` resumes it, after the group has given its partitions to others.
    pub fn pause(&mut self, choice: usize, longer: Duration) {
        let index = self.choose(choice);
        self.signal(index, "STOP");
        self.members[index].paused_until = Some(Instant::now() + GROUP_TIMEOUT + longer);
    }

    fn resume(&mut self, index: usize) {
        if self.members[index].paused_until.take().is_some() {
            self.signal(index, "CONT");
        }
    }

    fn signal(&mut self, index: usize, name: &str) {
        let Member { process, number, .. } = &mut self.members[index];
        if process.status().is_none() {
            self.report.note(format_args!("  consumer {number} gets SIG{name}"));
            process.signal(name);
        }
    }

    pub fn is_awake(&self) -> bool {
        self.members.iter().all(|member| member.paused_until.is_none())
    }

    /// It would wait for an operator.
    pub fn has_stopped_a_partition(&self) -> bool {
        self.members.iter().any(|member| member.process.output().contains(" is stopped: "))
    }

    pub fn supervise(&mut self) {
        for index in (0..self.members.len()).rev() {
            let member = &mut self.members[index];
            if let Some(status) = member.process.status() {
                if !self.may_end {
                    let detail = format!("consumer {} with {status}", member.number);
                    self.report.violation(report::ENDED, 1, detail);
                }
                self.remove(index);
                self.add();
            } else if member.paused_until.is_some_and(|until| until <= Instant::now()) {
                self.resume(index);
            }
        }
    }

    /// With SIGKILL. Its log is kept.
    fn remove(&mut self, index: usize) {
        let Member { process, number, .. } = self.members.remove(index);
        let log = process.output();
        drop(process);
        self.report.note(format_args!("  consumer {number} is gone"));
        self.report.count(report::REWINDS, log.matches("Redis has forgotten").count());
        std::fs::write(self.report.folder.join(format!("consumer-{number}.log")), log).unwrap();
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        self.kill_all();
    }
}
