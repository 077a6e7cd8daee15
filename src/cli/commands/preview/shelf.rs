//! Moves a preview's rows from its store in memory to a temporary file, once they are many bytes.
//!
//! A row is needed again only if a later record changes a part of it.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write as _;
use std::os::unix::fs::FileExt as _;

use anyhow::{Context as _, Result};
use ifnewer_store::{Condition, Entry, Version, Write};

use crate::pipeline::write::row_writer::RowWriter;

/// Rows stay in memory until they add up to this.
const KEPT_BYTES: usize = 8 << 20;
/// What a key holds while its row is in the file.
const STAND_IN: &str = "{}";

pub(crate) struct Shelf {
    writer: RowWriter,
    kept_bytes: usize,
    file: Option<File>,
    rows: HashMap<String, Shelved>,
}

struct Shelved {
    version: Version,
    start: u64,
    len: usize,
}

impl Shelf {
    pub(crate) fn new(writer: RowWriter) -> Self {
        Self { writer, kept_bytes: 0, file: None, rows: HashMap::new() }
    }

    /// Moves the row of `key` to the file if memory is full. Call it after each change of `key`.
    pub(crate) async fn put_away(&mut self, key: &str) -> Result<()> {
        let Some((entry, row)) = self.stored(key).await? else { return Ok(()) };
        let is_shelved = self.rows.get(key).is_some_and(|it| it.version == entry.version);
        self.kept_bytes = self.kept_bytes.saturating_add(row.len());
        if is_shelved || self.kept_bytes <= KEPT_BYTES {
            return Ok(());
        }
        let start = self.append(&row).context("cannot write to the temporary folder (TMPDIR)")?;
        self.rows.insert(key.into(), Shelved { version: entry.version, start, len: row.len() });
        self.replace(key, &entry, STAND_IN).await
    }

    /// Moves the row of `key` back into memory. Call it before a change that needs the row.
    pub(crate) async fn bring_back(&mut self, key: &str) -> Result<()> {
        let Some(shelved) = self.rows.remove(key) else { return Ok(()) };
        if let Some((entry, _)) = self.stored(key).await?
            && entry.version == shelved.version
            && let Some(file) = &self.file
        {
            let mut row = vec![0; shelved.len];
            file.read_exact_at(&mut row, shelved.start)?;
            self.replace(key, &entry, str::from_utf8(&row)?).await?;
        }
        Ok(())
    }

    /// The entry of `key` and its row, if it has one.
    async fn stored(&self, key: &str) -> Result<Option<(Entry, String)>> {
        let Some(mut entry) = self.writer.view.store.entries(&[key]).await?.remove(0)? else {
            return Ok(None);
        };
        Ok(entry.value.take().map(|row| (entry, row)))
    }

    /// Returns where the row starts.
    fn append(&mut self, row: &str) -> std::io::Result<u64> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let start = file.metadata()?.len();
        file.write_all(row.as_bytes())?;
        Ok(start)
    }

    async fn replace(&self, key: &str, entry: &Entry, value: &str) -> Result<()> {
        let write = Write {
            origin: entry.origin.as_ref(),
            ttl: self.writer.view.store.time_to_live(key).await?,
            condition: Condition::Unchanged(Some(&entry.version)),
            ..Write::put(key, value, entry.version)
        };
        self.writer.write(&[write]).await?;
        Ok(())
    }
}
