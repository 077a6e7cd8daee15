//! Where and how a key version's rows are stored, according to the consumer's metadata.

use crate::metadata::scheme::{SchemeMetadata, template_text};
use crate::metadata::sibling;
use crate::{Error, Keyspace, Layout, RefusalReason, Scheme};

/// How the library must read and write one key version.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Placement {
    /// It has the projection's key template, if there is one.
    pub keyspace: Keyspace,
    /// One of the two layouts of entries, or why the library cannot use the keys.
    pub layout: Result<Layout, Error>,
    pub scheme: Option<Scheme>,
    /// Whether a consumer has said how it writes these keys.
    pub is_noted: bool,
}

impl Placement {
    pub(crate) fn of(declared: &Keyspace, notes: &SchemeMetadata) -> Self {
        let (keyspace, ambiguity) = match noted_keyspace(declared, notes) {
            Ok(keyspace) => (keyspace, None),
            Err(error) => (declared.clone(), Some(error)),
        };
        let form = notes.forms.get(&template_text(&keyspace));
        let layout = match form.map(|form| form.layout.as_str()) {
            None => ambiguity.map_or(Ok(Layout::Entry), Err),
            Some(name) if name == Layout::Entry.format().name() => Ok(Layout::Entry),
            Some(name) if name == Layout::FencedEntry.format().name() => Ok(Layout::FencedEntry),
            Some(name) => Err(Error::Setting(format!(
                "layout: the consumer writes {} with layout = {name:?}, and the library can use only \
                 \"entry\"; add a projection with the entry layout under another key_version, and \
                 declare that key version here",
                keyspace.key_pattern()
            ))),
        };
        let scheme = form.and_then(|form| form.scheme).or(notes.scheme);
        Self { keyspace, layout, scheme, is_noted: form.is_some() }
    }

    /// Whether the keys are the usual ones, and each holds all that is known about its row.
    pub(crate) fn is_plain(&self) -> bool {
        self.keyspace.template().is_none() && self.layout == Ok(Layout::Entry)
    }

    pub(crate) fn is_fenced(&self) -> bool {
        self.layout == Ok(Layout::FencedEntry)
    }

    pub(crate) fn key(&self, id: &str) -> Result<String, Error> {
        self.layout.clone()?;
        let Some(template) = self.keyspace.template() else { return Ok(self.keyspace.key(id)) };
        let key = template.key(id).map_err(Error::Setting)?;
        if Keyspace::is_bookkeeping(&key) {
            let problem = "key: it would begin with ifnewer:, which is kept for bookkeeping";
            return Err(Error::Setting(problem.into()));
        }
        Ok(key)
    }

    /// Keys that the usual ACL of an application may not cover. Only writes need the siblings.
    pub(crate) fn keys_to_try(&self, with_siblings: bool) -> Vec<String> {
        let sample = self.keyspace.sample_key();
        let mut keys = Vec::new();
        if with_siblings && self.is_fenced() {
            keys.push(sibling(&sample));
        }
        if self.keyspace.template().is_some() {
            keys.push(sample);
        }
        keys
    }

    /// Adds the remedy if the ACL has kept a call from the keys that the consumer uses.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let is_denied =
            matches!(error, Error::Refused { reason: RefusalReason::KeyPermission, .. });
        if self.is_plain() || !is_denied {
            return error;
        }
        let pattern = self.keyspace.key_pattern();
        let (fact, rules) = if self.is_fenced() {
            let fact = "keeps the version of an expired row in a sibling key";
            (fact, format!("~{pattern} ~ifnewer:version:{{*}}:{pattern}"))
        } else {
            ("has a key template", format!("~{pattern}"))
        };
        Error::Setting(format!(
            "permissions: the projection of {} {fact}, and this Redis user may not use those keys; \
             on every Redis node, run: ACL SETUSER <user> {rules}",
            self.keyspace.name()
        ))
    }
}

/// A declared template counts first, then the usual keys, and then the only noted template.
fn noted_keyspace(declared: &Keyspace, notes: &SchemeMetadata) -> Result<Keyspace, Error> {
    if declared.template().is_some() || notes.forms.contains_key("") {
        return Ok(declared.clone());
    }
    let problem = match &Vec::from_iter(notes.forms.keys())[..] {
        [] => return Ok(declared.clone()),
        [template] => match declared.clone().with_template(template) {
            Ok(keyspace) => return Ok(keyspace),
            Err(invalid) => invalid.to_string(),
        },
        templates => format!(
            "the consumers have written {} under the key templates {templates:?}; choose one with \
             Keyspace::with_template",
            declared.name()
        ),
    };
    Err(Error::Setting(format!("key: {problem}")))
}
