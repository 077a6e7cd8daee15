//! The model of `raise.lua`, `ready.lua` and the transactions that skip the guard.

use ifnewer_core::Watermark;

use super::connection::{Connection, OwnedWrite};
use super::server::{ChangeCause, Server};
use crate::backend::memory::keys::{Keys, Row};
use crate::protocol::watermark::Raise;
use crate::{Error, Layout, Outcome, Write};

impl Keys {
    fn watermark(&self, key: &str) -> Option<String> {
        String::from_utf8(self.text(key)?).ok()
    }

    pub(super) fn raise(&mut self, raises: &[Raise]) {
        for Raise { key, watermark, unless } in raises {
            let Some(text) = self.watermark(key) else { continue };
            let Some((stored, header)) = Watermark::parse(&text) else { continue };
            if unless.is_empty() || !header.starts_with(unless) {
                let raised = format!("{} {header}", stored.joined(watermark));
                self.set(key, Some(Row::lasting(raised.trim_end().to_owned())));
            }
        }
    }
}

impl Connection {
    pub(crate) async fn watermarks(&self, wanted: &[String]) -> Result<Vec<Option<String>>, Error> {
        self.read(|server| wanted.iter().map(|key| server.keys.watermark(key)).collect()).await
    }

    /// The guard decides here too, and each write that it refuses is reported.
    pub(crate) async fn write_directly(
        &self,
        watched: Vec<(String, Option<String>)>,
        layout: Layout,
        writes: &[&Write<'_>],
        watermarks: Vec<(String, String)>,
    ) -> Result<bool, Error> {
        let writes: Vec<_> = writes.iter().map(|write| OwnedWrite::of(write)).collect();
        let commit = move |server: &mut Server| {
            if watched.iter().any(|(key, text)| server.keys.watermark(key) != *text) {
                return false;
            }
            for write in writes.iter().map(OwnedWrite::borrowed) {
                let outcome = server.record(ChangeCause::Write, |keys| keys.write(layout, &write));
                server.direct_writes.count += 1;
                if outcome != Ok(Outcome::Written) {
                    let what = format!("{} at {}: {outcome:?}", write.key, write.version);
                    server.direct_writes.wrong.push(what);
                }
            }
            server.record(ChangeCause::Write, |keys| {
                for (key, text) in watermarks {
                    keys.set(&key, Some(Row::lasting(text)));
                }
            });
            true
        };
        self.change(commit).await
    }

    pub(crate) async fn replace_header(
        &self,
        key: &str,
        headers: [&str; 2],
        raises: Vec<Raise>,
    ) -> Result<bool, Error> {
        let (key, [from, to]) = (key.to_owned(), headers.map(str::to_owned));
        let replace = move |keys: &mut Keys| {
            keys.raise(&raises);
            let text = keys.watermark(&key).unwrap_or_default();
            let Some(watermark) = text.strip_suffix(&from) else { return false };
            keys.set(&key, Some(Row::lasting(format!("{watermark}{to}"))));
            true
        };
        self.change_keys(replace).await
    }
}
