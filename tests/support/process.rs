//! A child process that cannot outlive its test.

use std::io::{Seek, Write};
use std::process::{Child, Command, ExitStatus};

use tempfile::NamedTempFile;

use super::eventually;

/// Dropping it sends SIGKILL. A failing test prints the end of its output.
pub struct Process {
    child: Child,
    program: String,
    output: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command, input: &str) -> Self {
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        let output = NamedTempFile::new().unwrap();
        let program = command.get_program().display().to_string();
        let child = command
            .stdin(stdin)
            .stdout(output.as_file().try_clone().unwrap())
            .stderr(output.as_file().try_clone().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {program}: {error}"));
        Self { child, program, output }
    }

    pub fn kill(&mut self) {
        self.assert_running();
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.status() {
            panic!("{} ended by itself with {status}", self.program);
        }
    }

    /// How it ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn await_end(&mut self) -> ExitStatus {
        eventually(|| self.status().ok_or(format!("{} is still running", self.program)))
    }

    /// Sends a signal, named as `kill` names it.
    pub fn signal(&mut self, name: &str) {
        self.assert_running();
        let sent = Command::new("sh").args(["-c", &format!("kill -{name} {}", self.id())]).status();
        assert!(sent.unwrap().success());
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Waits until it has printed `text`.
    pub fn await_output(&self, text: &str) {
        eventually(|| self.output().contains(text).then_some(()).ok_or(format!("no {text:?} yet")));
    }

    /// Waits for a successful exit and returns everything it printed.
    pub fn finish(self) -> String {
        self.exit_with(0)
    }

    /// The same for a failure.
    pub fn fail(self) -> String {
        self.exit_with(1)
    }

    fn exit_with(mut self, code: i32) -> String {
        let status = self.await_end();
        assert_eq!(status.code(), Some(code), "{} ended with {status}", self.program);
        self.output()
    }

    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.output).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().filter(|line| !line.is_empty()).collect();
            let tail = lines[lines.len().saturating_sub(20)..].join("\n");
            eprintln!("--- output of {}\n{tail}", self.program);
        }
    }
}
