//! Reads a pipe or a terminal on a thread of its own, so that a shutdown ends the wait for input.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{Error, ErrorKind, Read, Result};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

use super::BLOCK_BYTES;
use crate::runtime::shutdown::Shutdown;

const TICK: Duration = Duration::from_millis(100);

pub(crate) struct Pipe {
    blocks: mpsc::Receiver<Result<Vec<u8>>>,
    unread: VecDeque<u8>,
    shutdown: Shutdown,
}

impl Pipe {
    /// Opening a named pipe waits for its writer, so that happens on the thread too.
    pub(crate) fn open(path: &Path, shutdown: &Shutdown) -> Self {
        let (sender, blocks) = mpsc::sync_channel(4);
        let path = path.to_owned();
        std::thread::spawn(move || {
            if let Err(error) = send_blocks(&path, &sender) {
                let _ = sender.send(Err(error));
            }
        });
        Self { blocks, unread: VecDeque::new(), shutdown: shutdown.clone() }
    }
}

fn send_blocks(path: &Path, sender: &SyncSender<Result<Vec<u8>>>) -> Result<()> {
    let mut file = File::open(path)?;
    let mut block = vec![0; BLOCK_BYTES];
    loop {
        let len = match file.read(&mut block) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        };
        if len == 0 || sender.send(Ok(block[..len].to_vec())).is_err() {
            return Ok(());
        }
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        while self.unread.is_empty() {
            self.shutdown.check().map_err(Error::other)?;
            match self.blocks.recv_timeout(TICK) {
                Ok(block) => self.unread = block?.into(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.unread.read(buffer)
    }
}
