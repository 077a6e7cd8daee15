//! Keeps up with the consumer's metadata on the key versions of one store or cache.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::Instant;

use crate::client::rows::placement::Placement;
use crate::metadata::scheme::SchemeMetadata;
use crate::{Error, Keyspace, Store, lock};

/// Until a consumer has noted anything, a miss or a write asks again after this long.
const RECHECK_PAUSE: Duration = Duration::from_millis(20);

/// The first is the key version that is read. A migration's other one follows.
pub(crate) struct Placements {
    versions: Vec<KeyVersion>,
    last_asked: Mutex<Instant>,
}

struct KeyVersion {
    declared: Keyspace,
    /// What the library's own names for the keys begin with.
    prefix: String,
    /// A note that has disappeared still counts, as Redis may have been flushed.
    notes: Mutex<SchemeMetadata>,
    placement: Mutex<Arc<Placement>>,
}

impl Placements {
    pub(crate) fn new(declared: Vec<Keyspace>) -> Self {
        let versions = declared.into_iter().map(|declared| KeyVersion {
            prefix: declared.with_version(declared.version()).prefix().to_owned(),
            notes: Mutex::default(),
            placement: Mutex::new(Arc::new(Placement::of(&declared, &SchemeMetadata::default()))),
            declared,
        });
        Self { versions: versions.collect(), last_asked: Mutex::new(Instant::now()) }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Arc<Placement>> {
        self.versions.iter().map(|version| lock(&version.placement).clone())
    }

    /// The placement of the key version that is read.
    pub(crate) fn read(&self) -> Arc<Placement> {
        lock(&self.versions[0].placement).clone()
    }

    /// The placement of the key version that `name` belongs to, and the id in `name`.
    pub(crate) fn of<'n>(&self, name: &'n str) -> (Arc<Placement>, &'n str) {
        let found = self.versions.iter().find(|version| name.starts_with(&version.prefix));
        let version = found.unwrap_or(&self.versions[0]);
        (lock(&version.placement).clone(), name.strip_prefix(&version.prefix).unwrap_or(name))
    }

    /// Says whether a call should ask for the notes now. Only one call in each pause is told to.
    pub(crate) fn is_recheck_due(&self) -> bool {
        if self.all().all(|placement| placement.is_noted) {
            return false;
        }
        let (mut last_asked, now) = (lock(&self.last_asked), Instant::now());
        let is_due = now >= *last_asked + RECHECK_PAUSE;
        if is_due {
            *last_asked = now;
        }
        is_due
    }

    /// Reads the metadata, and says whether rows are now in other keys than before, or cannot be used.
    pub(crate) async fn learn(&self, store: &Store) -> Result<bool, Error> {
        let keyspaces: Vec<_> = self.versions.iter().map(|version| &version.declared).collect();
        let mut has_moved = false;
        for (version, found) in self.versions.iter().zip(store.scheme_metadata(&keyspaces).await?) {
            let mut notes = lock(&version.notes);
            notes.scheme = found.scheme.or(notes.scheme);
            notes.forms.extend(found.forms);
            let now = Placement::of(&version.declared, &notes);
            let mut placement = lock(&version.placement);
            has_moved |= now.keyspace != placement.keyspace
                || now.layout.is_ok() != placement.layout.is_ok();
            *placement = Arc::new(now);
        }
        Ok(has_moved)
    }
}
