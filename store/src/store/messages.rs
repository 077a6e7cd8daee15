//! Publishes and receives the messages that invalidate local copies.

use std::sync::Arc;

use futures_util::StreamExt as _;
use futures_util::stream::{self, BoxStream};

use super::Store;
use crate::Error;
use crate::backend::Backend;
use crate::backend::redis::{Subscriber, channel};
use crate::protocol::invalidation::Publisher;

impl Store {
    /// Returns a handle whose writes invalidate the local copies in `namespace`. It publishes one
    /// message for each batch.
    pub fn announcing(&self, namespace: &str) -> Self {
        Self { publisher: Some(Arc::new(Publisher::new(namespace))), ..self.clone() }
    }

    /// Returns a handle whose writes invalidate no local copy.
    pub fn silent(&self) -> Self {
        Self { publisher: None, ..self.clone() }
    }

    /// Invalidates the local copies of `keys`, if the store is [announcing](Self::announcing).
    /// Without keys it only checks the permission.
    pub async fn announce(&self, keys: &[&str]) -> Result<(), Error> {
        let Some(publisher) = &self.publisher else { return Ok(()) };
        let message = publisher.message(keys.iter().copied());
        match &*self.backend {
            Backend::Redis(redis) => channel::publish(redis, &publisher.channel, &message).await,
            Backend::Memory(memory) => memory.publish(&publisher.channel, message).await,
        }
    }

    /// The messages end when one may have been lost.
    pub(crate) async fn subscribe(
        &self,
        channel: &str,
    ) -> Result<(Option<Subscriber>, BoxStream<'static, Vec<u8>>), Error> {
        let receiver = match &*self.backend {
            Backend::Redis(redis) => {
                let (subscriber, messages) = channel::subscribe(redis, channel).await?;
                return Ok((Some(subscriber), messages.boxed()));
            }
            Backend::Memory(memory) => memory.messages().subscribe(),
        };
        let state = (receiver, self.backend.clone(), channel.to_owned());
        let messages = stream::unfold(state, |(mut receiver, backend, own)| async move {
            loop {
                let (channel, message) = receiver.recv().await.ok()?;
                if let (Backend::Memory(memory), true) = (&*backend, channel == own) {
                    memory.deliver().await;
                    return Some((message.into_bytes(), (receiver, backend, own)));
                }
            }
        });
        Ok((None, messages.boxed()))
    }

    pub(crate) async fn heartbeat(&self, subscriber: &mut Option<Subscriber>) -> Result<(), Error> {
        match (&*self.backend, subscriber) {
            (Backend::Redis(redis), Some(subscriber)) => {
                channel::heartbeat(redis, subscriber).await
            }
            _ => Ok(()),
        }
    }
}
