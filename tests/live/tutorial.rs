//! Runs docs/tutorial.md, apart from its first block.

use std::path::Path;
use std::process::Command;

use crate::rig::Connector;
use crate::support::{Process, Redis, eventually, service, unique};

/// `…` stands for any text.
fn shows(output: &str, expected: &str) -> bool {
    output.lines().any(|line| {
        let after = |rest: &str, part| Some(rest.split_once(part)?.1.to_owned());
        expected.split('…').try_fold(line.to_owned(), |rest, part| after(&rest, part)).is_some()
    })
}

#[test]
fn each_step_gives_what_the_page_shows() {
    let (name, redis, folder) = (unique("shop"), Redis::start(), tempfile::tempdir().unwrap());
    let page = include_str!("../../docs/tutorial.md").replace("shop", &name);
    let binaries = Path::new(env!("CARGO_BIN_EXE_ifnewer")).parent().unwrap();
    let path = format!("{}:{}", binaries.display(), service("PATH"));
    let shell = |script: &str| {
        let mut shell = Command::new("bash");
        shell.args(["-ec", script]).current_dir(&folder).env("no_proxy", "*");
        Process::spawn(shell.env("PATH", &path).env("REDIS_URL", redis.url()), "")
    };

    let (_connector, mut background) = (Connector::made_elsewhere(&name), Vec::new());
    for block in page.split("```").skip(3).step_by(2) {
        match block.trim_end().split_once('\n').unwrap() {
            ("sh", script) => match script.strip_suffix(" &") {
                Some(command) => background.push(shell(&format!("exec {command}"))),
                None => drop(shell(script).finish()),
            },
            (_, session) => {
                for step in session[2..].split("\n$ ") {
                    let (command, expected) = step.split_once('\n').unwrap();
                    eventually(|| {
                        let mut process = shell(command);
                        let (is_success, output) =
                            (process.await_end().success(), process.output());
                        let is_right = is_success && expected.lines().all(|it| shows(&output, it));
                        is_right.then_some(()).ok_or(format!("{command}: {output}"))
                    });
                }
            }
        }
    }
    assert_eq!(background.len(), 1);
}
