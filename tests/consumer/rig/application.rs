//! An application that uses the library on the projection's keys.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ifnewer_store::{Blocking, Builder, Client, Keyspace, Loaded, Policy, kind};
use serde_json::{Value, json};

use super::Product;
use crate::support::wait_for;

pub struct Application {
    client: Client,
    keyspace: Keyspace,
    /// What the loader finds, by id.
    source: Arc<Mutex<HashMap<i32, i64>>>,
}

/// No copy ends by its age within a test.
fn lasting() -> Policy {
    let hour = Duration::from_secs(3600);
    Policy::new().local_max_age(hour).absent_ttl(hour)
}

impl Application {
    pub fn beside(product: &Product) -> Self {
        Self::at(&product.redis.url(), "item")
    }

    pub fn at(url: &str, entity: &str) -> Self {
        let mut options = ifnewer_store::RedisOptions::new(url);
        options.timeout = "60s".to_owned().try_into().ok();
        let (client, keyspace) = (Client::redis_with(&options), Keyspace::new("shop", entity, 1));
        Self { client: client.unwrap(), keyspace: keyspace.unwrap(), source: Arc::default() }
    }

    pub fn set(&self, id: i32, rev: i64) {
        self.source.lock().unwrap().insert(id, rev);
    }

    pub fn store(&self) -> Blocking<i32, Value, kind::Store> {
        self.client.store(self.keyspace.clone()).policy(lasting()).build_blocking().unwrap()
    }

    pub fn declare_cache(&self) -> Builder<i32, Value, kind::Cache> {
        let source = self.source.clone();
        let loader = move |id| {
            let row = |&rev| Loaded::Value(json!({ "id": id, "rev": rev, "body": "loaded" }), rev);
            std::future::ready(Ok(source
                .lock()
                .unwrap()
                .get(&id)
                .map_or(Loaded::NeverExisted, row)))
        };
        self.client.cache(self.keyspace.clone(), loader).policy(lasting())
    }

    pub fn cache(&self) -> Blocking<i32, Value, kind::Cache> {
        self.declare_cache().build_blocking().unwrap()
    }
}

pub fn rev<Kind>(instance: &Blocking<i32, Value, Kind>, id: i32) -> Option<i64> {
    instance.get(&id).unwrap().map(|row| row["rev"].as_i64().unwrap())
}

/// Waits until a read finds this revision, and the next one comes from the local copy.
pub fn await_rev<Kind>(instance: &Blocking<i32, Value, Kind>, id: i32, wanted: Option<i64>) {
    let hits = || instance.as_async().count(ifnewer_store::Count::LocalHit);
    wait_for(&format!("revision {wanted:?} of {id}"), || {
        let before = hits();
        rev(instance, id) == wanted && hits() > before
    });
}
