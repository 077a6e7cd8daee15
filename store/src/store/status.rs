//! Reads and writes the status keys. They hold plain JSON, so that any client can read them.

use std::time::Duration;

use super::Store;
use crate::backend::Backend;
use crate::backend::redis::bulk;
use crate::metadata::Kind;
use crate::{Error, Keyspace, Status};

impl Store {
    /// What the consumers say about `keyspace`. There is no status unless one of them is running
    /// and reaches Kafka.
    pub async fn status(&self, keyspace: &Keyspace) -> Result<Option<Status>, Error> {
        let key = Kind::Status.key(keyspace);
        let text = match &*self.backend {
            Backend::Redis(redis) => bulk::text(redis, &key).await?,
            Backend::Memory(memory) => memory.read(|all| all.text(&key)).await?,
        };
        Ok(text.and_then(|text| Status::parse(&text)))
    }

    /// Replaces the status of each keyspace with one that expires after `ttl`.
    #[doc(hidden)]
    pub async fn set_statuses(
        &self,
        statuses: &[(Keyspace, Status)],
        ttl: Duration,
    ) -> Result<(), Error> {
        let keys = statuses.iter().map(|(keyspace, _)| Kind::Status.key(keyspace)).collect();
        let texts = statuses.iter().map(|(_, status)| status.to_json()).collect();
        let (keys, texts): (Vec<_>, Vec<_>) = (keys, texts);
        match &*self.backend {
            Backend::Redis(redis) => bulk::set_texts(redis, &keys, &texts, ttl).await,
            Backend::Memory(memory) => memory.set_texts(keys, texts, ttl).await,
        }
    }
}
