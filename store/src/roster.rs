//! The key versions that an entity has had.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Condition, Error, Keyspace, Layout, Outcome, Store, Version, Write};

/// What is known of each key version of an entity, by its number.
pub type Roster = BTreeMap<u32, KeyVersion>;

/// What is known of one key version.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyVersion {
    /// The consumer group that writes it, or last did.
    pub writer: Option<String>,
    /// A digest of its layout and of what its entries' versions are. Those of two key versions can
    /// be compared only if this is the same.
    pub form: Option<u64>,
    /// If it is retired, when its last keys are gone, in milliseconds since the epoch.
    pub retired_ms: Option<i64>,
}

impl Store {
    /// The key versions of the entity or attribute of `keyspace`.
    pub async fn roster(&self, keyspace: &Keyspace) -> Result<Roster, Error> {
        Ok(self.read_roster(&keyspace.roster_key()).await?.0)
    }

    /// Changes them atomically, and returns them as they then are.
    pub async fn update_roster(
        &self,
        keyspace: &Keyspace,
        change: impl Fn(&mut Roster),
    ) -> Result<Roster, Error> {
        let (store, key) = (self.with_layout(Layout::Entry).silent(), keyspace.roster_key());
        loop {
            let (before, version) = self.read_roster(&key).await?;
            let mut roster = before.clone();
            change(&mut roster);
            let text = serde_json::to_string(&roster).unwrap_or_default();
            let next = version.and_then(|version| version.number()).map_or(0, |count| count + 1);
            let condition = Condition::Unchanged(version.as_ref());
            let write = [Write { condition, ..Write::put(&key, &text, next.into()) }];
            if roster == before {
                return Ok(roster);
            }
            match store.write(&write).await?[0] {
                Ok(Outcome::Written) => return Ok(roster),
                Ok(_) => {}
                Err(conflict) => return Err(Error::Setting(format!("the key {key}: {conflict}"))),
            }
        }
    }

    async fn read_roster(&self, key: &str) -> Result<(Roster, Option<Version>), Error> {
        let entry = self.with_layout(Layout::Entry).entries(&[key]).await?.swap_remove(0);
        let Ok(Some(entry)) = entry else { return Ok(Default::default()) };
        let roster = entry.value.and_then(|text| serde_json::from_str(&text).ok());
        Ok((roster.unwrap_or_default(), Some(entry.version)))
    }
}
