//! Child processes, and what `/proc` says they use.

use std::{
    fs::{self, File},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use procfs::{
    net::TcpState,
    process::{FDTarget, Process},
};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const LOG: &str = "output.log";
const TIME_TO_STOP: Duration = Duration::from_secs(3);

/// The processes of one contender, with their working folder. Dropping it kills them.
pub struct Running {
    children: Vec<Child>,
    folder: TempDir,
}

impl Running {
    pub fn start(command: &mut Command, copies: usize, folder: TempDir) -> Result<Self> {
        let log = File::create(folder.path().join(LOG))?;
        command.current_dir(&folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut this = Self { children: Vec::new(), folder };
        for _ in 0..copies {
            let child = command.spawn();
            this.children
                .push(child.with_context(|| format!("starting {:?}", command.get_program()))?);
        }
        Ok(this)
    }

    pub fn ensure_alive(&mut self) -> Result<()> {
        for child in &mut self.children {
            if let Some(status) = child.try_wait()? {
                bail!("ended with {status}\n{}", self.last_output());
            }
        }
        Ok(())
    }

    fn output(&self) -> String {
        fs::read_to_string(self.folder.path().join(LOG)).unwrap_or_default()
    }

    pub fn await_output(&mut self, text: &str) -> Result<()> {
        while !self.output().contains(text) {
            self.ensure_alive()?;
            sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    pub fn last_output(&self) -> String {
        let log = self.output();
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        self.children.iter().map(|child| cpu_seconds(child.id())).sum()
    }

    pub fn peak_rss_mb(&self) -> Result<f64> {
        let peak = |child: &Child| {
            let kib = Process::new(child.id() as i32)?.status()?.vmhwm.context("ended early")?;
            Ok(kib as f64 * 1024.0 / 1e6)
        };
        self.children.iter().map(peak).sum()
    }

    /// Waits for a successful exit, and gives the output and the peak memory.
    pub fn finish(mut self) -> Result<(String, f64)> {
        let mut peak = 0.0;
        loop {
            peak = self.peak_rss_mb().unwrap_or(peak);
            match self.children[0].try_wait()? {
                Some(status) if status.success() => return Ok((self.output(), peak)),
                Some(status) => bail!("ended with {status}\n{}", self.last_output()),
                None => sleep(Duration::from_millis(10)),
            }
        }
    }

    /// Asks the processes to finish what they have in flight and end.
    pub fn stop(mut self) -> Result<()> {
        self.ensure_alive()?;
        for child in &self.children {
            kill_process(Pid::from_child(child), Signal::TERM)?;
        }
        let deadline = Instant::now() + TIME_TO_STOP;
        for child in &mut self.children {
            while child.try_wait()?.is_none() && Instant::now() < deadline {
                sleep(Duration::from_millis(10));
            }
        }
        Ok(())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// User and system time of all threads, in the kernel's steps of 10 ms.
pub fn cpu_seconds(pid: u32) -> Result<f64> {
    let stat = Process::new(pid as i32)?.stat()?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn listener_pid(port: u16) -> Result<u32> {
    let sockets = procfs::net::tcp()?.into_iter().chain(procfs::net::tcp6().unwrap_or_default());
    let inodes: Vec<_> = sockets
        .filter(|socket| socket.state == TcpState::Listen && socket.local_address.port() == port)
        .map(|socket| socket.inode)
        .collect();
    let listens = |process: &Process| {
        let mut files = process.fd().into_iter().flatten().flatten();
        files.any(|file| matches!(file.target, FDTarget::Socket(inode) if inodes.contains(&inode)))
    };
    let process = procfs::process::all_processes()?.flatten().find(listens);
    Ok(process.with_context(|| format!("no local process of ours listens on port {port}"))?.pid
        as u32)
}
