//! The Kafka traits, implemented with librdkafka. All unsafe code of this crate is here.

mod admin;
pub(crate) mod catalog;
mod compaction;
pub(crate) mod dead_letter_producer;
pub(crate) mod factory;
mod fetch_setting;
mod first_record;
mod listener;
mod lists;
mod log_probe;
mod properties;
mod queue;
mod queue_consumer;
mod signal_producer;

use std::sync::Arc;

use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use self::catalog::AdminCatalog;
use self::factory::ClientFactory;
use self::queue_consumer::QueueConsumer;
use super::api::{Catalog, Consumer, Kafka};

/// A cluster, as the projection with this consumer group sees it.
pub(crate) struct Cluster {
    pub factory: ClientFactory,
    pub group: String,
}

impl Cluster {
    pub(crate) fn admin_catalog(&self) -> Result<AdminCatalog> {
        AdminCatalog::new(&self.factory, &self.group)
    }
}

impl Kafka for Cluster {
    fn group(&self) -> &str {
        &self.group
    }

    fn catalog(&self) -> Result<Arc<dyn Catalog>> {
        Ok(Arc::new(self.admin_catalog()?))
    }

    fn member(&self) -> Result<Box<dyn Consumer>> {
        let consumer = self.factory.consumer(&self.group)?;
        Ok(Box::new(QueueConsumer::new(consumer, &self.factory)?))
    }

    fn reader(&self) -> Result<Box<dyn Consumer>> {
        let consumer = self.factory.outsider(&self.group)?;
        Ok(Box::new(QueueConsumer::new(consumer, &self.factory)?))
    }

    fn send_signal<'a>(
        &'a self,
        topic: &'a str,
        key: &'a str,
        value: &'a str,
    ) -> LocalBoxFuture<'a, Result<()>> {
        Box::pin(signal_producer::send(self, topic, key, value))
    }
}
