//! The declaration of a move from one key version to the next.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use crate::client::value::codec::to_json;
use crate::client::{Cause, Codec};

type Upgrade<V> = Box<dyn Fn(&str) -> Result<V, Cause> + Send + Sync>;
type Downgrade<V> = Box<dyn Fn(&V) -> Result<Box<RawValue>, Cause> + Send + Sync>;

/// The older key version of a store or a cache that is declared with the new one and its type.
/// Deletes, evictions and purges go to both, the old first. When the old is retired, remove this.
///
/// ```
/// use ifnewer_store::{Client, Keyspace, Migration};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = Client::memory();
/// let euros = client.store::<i64, u32>(Keyspace::new("shop", "price", 1)?).build().await?;
/// euros.put_if_newer(&7, &20, 1).await?;
///
/// let cents = client.store::<i64, u32>(Keyspace::new("shop", "price", 2)?);
/// let cents = cents.migrating(Migration::dual_read(1, |euros: u32| 100 * euros)).build().await?;
/// assert_eq!(cents.get(&7).await?.as_deref(), Some(&2000));
/// # Ok(()) }
/// ```
pub struct Migration<V> {
    pub(crate) old_version: u32,
    pub(crate) reads_new: bool,
    pub(crate) shape: OldShape<V>,
}

/// The codec of the old key version.
pub(crate) struct OldShape<V> {
    upgrade: Upgrade<V>,
    downgrade: Option<Downgrade<V>>,
}

impl<V> Migration<V> {
    /// Writes both versions, and reads the old.
    pub fn dual_write<Old: Serialize + DeserializeOwned>(
        old_version: u32,
        upgrade: impl Fn(Old) -> V + Send + Sync + 'static,
        downgrade: impl Fn(&V) -> Old + Send + Sync + 'static,
    ) -> Self {
        Self { reads_new: false, ..Self::dual_read(old_version, upgrade).still_writing(downgrade) }
    }

    /// Writes the new version, and reads it. Where the old has something newer, a read falls back on
    /// that, and refreshes the new key in the background.
    pub fn dual_read<Old: DeserializeOwned>(
        old_version: u32,
        upgrade: impl Fn(Old) -> V + Send + Sync + 'static,
    ) -> Self {
        let upgrade: Upgrade<V> = Box::new(move |json| Ok(upgrade(serde_json::from_str(json)?)));
        Self { old_version, reads_new: true, shape: OldShape { upgrade, downgrade: None } }
    }

    /// Writes the old version too, for the instances that have yet to stop reading it.
    #[must_use]
    pub fn still_writing<Old: Serialize>(
        mut self,
        downgrade: impl Fn(&V) -> Old + Send + Sync + 'static,
    ) -> Self {
        self.shape.downgrade = Some(Box::new(move |value| to_json(&downgrade(value))));
        self
    }
}

impl<V> OldShape<V> {
    pub(crate) fn is_written(&self) -> bool {
        self.downgrade.is_some()
    }
}

impl<V: 'static> Codec<V> for OldShape<V> {
    fn encode(&self, value: &V) -> Result<Box<RawValue>, Cause> {
        self.downgrade.as_ref().ok_or("the old key version is not written")?(value)
    }

    fn decode(&self, json: &str) -> Result<V, Cause> {
        (self.upgrade)(json)
    }
}

/// A key version, and how its values are written.
pub(crate) type KeyVersionCodec<V> = (crate::Keyspace, Arc<dyn Codec<V>>);
