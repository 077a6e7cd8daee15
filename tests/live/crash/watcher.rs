//! A reader that keeps looking at Redis and notes every state it sees.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::history::{State, state_of};
use crate::rig::Reader;

const INTERVAL: Duration = Duration::from_millis(2);

/// The successive states of each id.
type Seen = BTreeMap<String, Vec<State>>;

pub struct Watcher {
    running: Sender<()>,
    thread: JoinHandle<Seen>,
}

impl Watcher {
    pub fn start(mut reader: Reader, ids: Vec<String>) -> Self {
        let (running, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut seen = Seen::new();
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let rows = reader.get(&ids);
                for id in &ids {
                    let state = rows.get(id).and_then(state_of);
                    let states = seen.entry(id.clone()).or_default();
                    if states.last() != Some(&state) {
                        states.push(state);
                    }
                }
            }
            seen
        });
        Self { running, thread }
    }

    pub fn stop(self) -> Seen {
        drop(self.running);
        self.thread.join().unwrap()
    }
}
