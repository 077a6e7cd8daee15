//! Reads and changes the metadata that both the consumer and the library use.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Store;
use crate::backend::Backend;
use crate::backend::redis::bulk;
use crate::metadata::scheme::{KeyForm, KeyForms, SchemeMetadata, identity, template_text};
use crate::metadata::{KeyVersions, Kind, Scheme, Usage, document, usage};
use crate::{Condition, Conflict, Entry, Error, Keyspace, Layout, Outcome, Version, Write, lock};

impl Store {
    pub(crate) async fn read_document(
        &self,
        key: &str,
    ) -> Result<Result<Option<Entry>, Conflict>, Error> {
        Ok(self.with_layout(Layout::Entry).entries(&[key]).await?.swap_remove(0))
    }

    /// Changes the document atomically, and returns it as it then is. `change` is called again if
    /// another writer has come between.
    #[doc(hidden)]
    pub async fn update_metadata<T>(
        &self,
        key: &str,
        mut change: impl FnMut(&mut T),
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned + Default + Clone + PartialEq,
    {
        let store = self.with_layout(Layout::Entry).silent();
        loop {
            let entry = self.read_document(key).await?;
            let before: T = document::parse(&entry);
            let mut note = before.clone();
            change(&mut note);
            if note == before {
                return Ok(note);
            }
            let text = serde_json::to_string(&note).unwrap_or_default();
            let version = entry.ok().flatten().map(|entry| entry.version);
            let next = version.and_then(|version| version.number()).map_or(0, |count| count + 1);
            let condition = Condition::Unchanged(version.as_ref());
            match store.write(&[Write { condition, ..Write::put(key, &text, next.into()) }]).await?
                [0]
            {
                Ok(Outcome::Written) => return Ok(note),
                Ok(_) => {}
                Err(conflict) => return Err(Error::Setting(format!("the key {key}: {conflict}"))),
            }
        }
    }

    /// The key versions of the entity or attribute of `keyspace`.
    #[doc(hidden)]
    pub async fn key_versions(&self, keyspace: &Keyspace) -> Result<KeyVersions, Error> {
        Ok(document::parse(&self.read_document(&Kind::Versions.key(keyspace)).await?))
    }

    /// Changes them atomically, and returns them as they then are.
    #[doc(hidden)]
    pub async fn update_key_versions(
        &self,
        keyspace: &Keyspace,
        change: impl Fn(&mut KeyVersions),
    ) -> Result<KeyVersions, Error> {
        self.update_metadata(&Kind::Versions.key(keyspace), change).await
    }

    /// Notes that the keys of `keyspace` have this store's layout, and versions of the same scheme as
    /// `version`. It replaces what was noted before, so call it once Redis has taken such a write.
    #[doc(hidden)]
    pub async fn record_scheme(&self, keyspace: &Keyspace, version: &Version) -> Result<(), Error> {
        let scheme = match version {
            Version::Number(_) => Scheme::Number,
            Version::Change(_) => Scheme::Change,
        };
        lock(&self.known_schemes).insert(identity(keyspace), scheme);
        let replace = |forms: &mut KeyForms| {
            forms.insert(template_text(keyspace), self.key_form(Some(scheme)));
        };
        self.update_metadata(&Kind::KeyForms.key(keyspace), replace).await?;
        self.update_metadata(&Kind::Scheme.key(keyspace), |noted| *noted = Some(scheme))
            .await
            .map(drop)
    }

    /// Writes those notes on `keyspaces` that Redis lacks, and replaces none. `configured` is the
    /// scheme to note if this process has neither written nor read one.
    #[doc(hidden)]
    pub async fn restore_schemes(
        &self,
        keyspaces: &[&Keyspace],
        configured: Option<Scheme>,
    ) -> Result<(), Error> {
        for (&keyspace, notes) in keyspaces.iter().zip(self.scheme_metadata(keyspaces).await?) {
            let template = template_text(keyspace);
            let form = notes.forms.get(&template);
            let known = lock(&self.known_schemes).get(&identity(keyspace)).copied();
            let noted = form.and_then(|form| form.scheme);
            let scheme = known.or(configured).or(noted).or(notes.scheme);
            if let Some(scheme) = scheme {
                lock(&self.known_schemes).entry(identity(keyspace)).or_insert(scheme);
            }
            if form.is_none() || noted.is_none() && scheme.is_some() {
                let complete = |forms: &mut KeyForms| {
                    let form = forms.entry(template.clone()).or_insert_with(|| self.key_form(None));
                    form.scheme = form.scheme.or(scheme);
                };
                self.update_metadata(&Kind::KeyForms.key(keyspace), complete).await?;
            }
            if notes.scheme.is_none() && scheme.is_some() {
                let complete = |noted: &mut Option<Scheme>| *noted = noted.or(scheme);
                self.update_metadata(&Kind::Scheme.key(keyspace), complete).await?;
            }
        }
        Ok(())
    }

    fn key_form(&self, scheme: Option<Scheme>) -> KeyForm {
        KeyForm { layout: self.layout.format().name().to_owned(), scheme }
    }

    pub(crate) async fn scheme_metadata(
        &self,
        keyspaces: &[&Keyspace],
    ) -> Result<Vec<SchemeMetadata>, Error> {
        let keys: Vec<_> = keyspaces
            .iter()
            .flat_map(|it| [Kind::Scheme.key(it), Kind::KeyForms.key(it)])
            .collect();
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        let entries = self.with_layout(Layout::Entry).entries(&keys).await?;
        let notes = entries.as_chunks().0.iter().map(|[scheme, forms]| SchemeMetadata {
            scheme: document::parse(scheme),
            forms: document::parse(forms),
        });
        Ok(notes.collect())
    }

    /// The use of each key version of the entity or attribute of `keyspace`, within the last
    /// `window` or up to 5 seconds more. Nothing is counted in memory.
    #[doc(hidden)]
    pub async fn usage(
        &self,
        keyspace: &Keyspace,
        window: Duration,
    ) -> Result<BTreeMap<u32, Usage>, Error> {
        let mut usage = BTreeMap::<u32, Usage>::new();
        let Backend::Redis(redis) = &*self.backend else { return Ok(usage) };
        let steps = window.min(Usage::KEPT).as_secs().div_ceil(Usage::STEP.as_secs()) as u32;
        let keys: Vec<_> =
            (0..=steps).map(|step| usage::key(keyspace, step * Usage::STEP)).collect();
        for (field, count) in bulk::counts(redis, &keys).await? {
            let Some((Ok(version), name)) =
                field.split_once(':').map(|(v, name)| (v.parse(), name))
            else {
                continue;
            };
            let fields = usage.entry(version).or_default().fields();
            fields.into_iter().filter(|(own, _)| *own == name).for_each(|(_, sum)| *sum += count);
        }
        Ok(usage)
    }

    pub(crate) async fn add_usage(
        &self,
        keyspace: &Keyspace,
        mut more: Usage,
    ) -> Result<(), Error> {
        let Backend::Redis(redis) = &*self.backend else { return Ok(()) };
        let counts = more.fields().into_iter().filter(|(_, count)| **count > 0);
        let counts = counts.map(|(name, count)| (format!("{}:{name}", keyspace.version()), *count));
        let counts: Vec<_> = counts.collect();
        bulk::add_counts(redis, &usage::key(keyspace, Duration::ZERO), &counts, Usage::KEPT).await
    }
}
