//! `key = "…"`: the store's key template, whose refusal of an id makes the record bad.

use std::fmt;
use std::ops::Deref;

use anyhow::Result;
use ifnewer_connectors::DecodeError;

#[derive(Debug, Clone)]
pub(crate) struct KeyTemplate(ifnewer_store::consumer::KeyTemplate);

impl KeyTemplate {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
        ifnewer_store::consumer::KeyTemplate::new(text).map(Self)
    }

    /// Appends what follows the prefix.
    pub(crate) fn push(&self, id: &str, out: &mut String) -> Result<(), DecodeError> {
        self.0.push(id, out).map_err(DecodeError::Bad)
    }
}

impl Deref for KeyTemplate {
    type Target = ifnewer_store::consumer::KeyTemplate;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl fmt::Display for KeyTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
