//! Walks over keys, a page at a time.

use super::Store;
use crate::Error;
use crate::backend::Backend;
use crate::backend::redis::{Cursor, scan};

/// A walk over keys. One that exists throughout comes at least once.
pub struct Scan<'a> {
    store: &'a Store,
    text: &'a str,
    is_anywhere: bool,
    cursor: Cursor,
    last: Option<String>,
    /// A page whose siblings are yet to be read. It is kept here, so that an error does not lose it.
    unsorted: Option<Vec<String>>,
}

/// How far a [`Scan`] has come. Unlike the scan, it borrows nothing.
pub struct ScanPosition {
    cursor: Cursor,
    last: Option<String>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(store: &'a Store, text: &'a str, is_anywhere: bool) -> Self {
        Self { store, text, is_anywhere, cursor: Cursor::default(), last: None, unsorted: None }
    }

    /// Ends the scan after a page, so that another one with the same text can go on from there.
    #[doc(hidden)]
    pub fn position(self) -> ScanPosition {
        ScanPosition { cursor: self.cursor, last: self.last }
    }

    /// Goes on from `position`.
    #[doc(hidden)]
    pub fn resume(self, ScanPosition { cursor, last }: ScanPosition) -> Self {
        Self { cursor, last, ..self }
    }

    /// About how many of all keys Redis looks at for one page.
    pub const PAGE: u64 = scan::PAGE;

    /// Some more keys, perhaps none, or `None` at the end. It may be called again after an error.
    pub async fn next_page(&mut self) -> Result<Option<Vec<String>>, Error> {
        match &*self.store.backend {
            Backend::Redis(redis)
                if self.store.layout.format().has_rows_without_keys() && !self.is_anywhere =>
            {
                if self.unsorted.is_none() {
                    self.unsorted = scan::scan(redis, self.text, true, &mut self.cursor).await?;
                }
                let Some(page) = &self.unsorted else { return Ok(None) };
                let keys =
                    scan::with_fieldless_rows(redis, self.store.layout, self.text, page).await?;
                self.unsorted = None;
                Ok(Some(keys))
            }
            Backend::Redis(redis) => {
                scan::scan(redis, self.text, self.is_anywhere, &mut self.cursor).await
            }
            Backend::Memory(memory) => {
                let prefix = if self.is_anywhere { "" } else { self.text };
                let page = memory.read(|all| all.page(prefix, self.last.as_deref())).await?;
                let Some(last) = page.last() else { return Ok(None) };
                self.last = Some(last.clone());
                Ok(Some(page.into_iter().filter(|key| key.contains(self.text)).collect()))
            }
        }
    }
}
