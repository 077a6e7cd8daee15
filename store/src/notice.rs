//! The messages that invalidate local copies: `{"from":…,"keys":[…]}`, on a channel for each
//! namespace.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::{self, BoxStream};
use serde::{Deserialize, Serialize};

use crate::redis::Subscriber;
use crate::store::{Backend, Each};
use crate::{Error, Store};

/// How long a batch that has failed waits to announce what may have landed.
const LAST_WORD: Duration = Duration::from_millis(250);

/// Who announces writes, and where.
pub(crate) struct Voice {
    pub channel: String,
    pub sender: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Notice<'a> {
    pub from: u64,
    #[serde(borrow)]
    pub keys: Vec<Key<'a>>,
}

/// Serde borrows a `Cow` only if it is a field itself.
#[derive(Serialize, Deserialize)]
pub(crate) struct Key<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Voice {
    /// Only the first segment counts, as one key can be split into namespace and entity in two ways.
    pub(crate) fn new(namespace: &str) -> Self {
        let first = namespace.split(':').next().unwrap_or_default();
        Self { channel: format!("ifnewer:changes:{first}"), sender: rand::random() }
    }

    pub(crate) fn message<'a>(&self, keys: impl IntoIterator<Item = &'a str>) -> String {
        let keys = keys.into_iter().map(|key| Key(key.into())).collect();
        serde_json::to_string(&Notice { from: self.sender, keys }).unwrap_or_default()
    }
}

impl Store {
    /// The same store, whose writes invalidate the local copies in `namespace`, with one message a
    /// batch.
    pub fn announcing(&self, namespace: &str) -> Self {
        Self { voice: Some(Arc::new(Voice::new(namespace))), ..self.clone() }
    }

    /// The same store, whose writes invalidate nothing.
    pub fn silent(&self) -> Self {
        Self { voice: None, ..self.clone() }
    }

    /// Invalidates the local copies of `keys`, if the store is [announcing](Self::announcing).
    /// Without keys it only checks the permission.
    pub async fn announce(&self, keys: &[&str]) -> Result<(), Error> {
        let Some(voice) = &self.voice else { return Ok(()) };
        let message = voice.message(keys.iter().copied());
        match &*self.backend {
            Backend::Redis(redis) => redis.publish(&voice.channel, &message).await,
            Backend::Memory(memory) => {
                let _ = memory.messages.send((voice.channel.clone(), message));
                Ok(())
            }
        }
    }

    /// Passes on the answers to a batch, after announcing the keys that are news, and `others`.
    pub(crate) async fn announce_batch<'a, T>(
        &self,
        keys: impl Iterator<Item = &'a str>,
        others: &[&'a str],
        answers: Each<T>,
        is_news: impl Fn(usize, &T) -> bool,
    ) -> Each<T> {
        let is_due = |&(at, _): &(usize, &str)| match &answers {
            Ok(answers) => answers[at].as_ref().is_ok_and(|answer| is_news(at, answer)),
            Err(error) => error.may_have_landed(),
        };
        let mut keys: Vec<_> = match self.voice {
            Some(_) => keys.enumerate().filter(is_due).map(|(_, key)| key).collect(),
            None => return answers,
        };
        keys.extend(others.iter().filter(|_| answers.is_ok()));
        if keys.is_empty() {
            // Nothing has changed.
        } else if answers.is_err() {
            let _ = tokio::time::timeout(LAST_WORD, self.announce(&keys)).await;
        } else {
            self.announce(&keys).await.map_err(Error::after_a_write)?;
        }
        answers
    }

    /// The messages end when one may have been lost.
    pub(crate) async fn subscribe(
        &self,
        channel: &str,
    ) -> Result<(Option<Subscriber>, BoxStream<'static, Vec<u8>>), Error> {
        let receiver = match &*self.backend {
            Backend::Redis(redis) => {
                let (subscriber, messages) = redis.subscribe(channel).await?;
                return Ok((Some(subscriber), messages.boxed()));
            }
            Backend::Memory(memory) => memory.messages.subscribe(),
        };
        let state = (receiver, self.backend.clone(), channel.to_owned());
        let messages = stream::unfold(state, |(mut receiver, backend, own)| async move {
            loop {
                let (channel, message) = receiver.recv().await.ok()?;
                if let (Backend::Memory(memory), true) = (&*backend, channel == own) {
                    memory.travel().await;
                    return Some((message.into_bytes(), (receiver, backend, own)));
                }
            }
        });
        Ok((None, messages.boxed()))
    }

    pub(crate) async fn heartbeat(&self, subscriber: &mut Option<Subscriber>) -> Result<(), Error> {
        match (&*self.backend, subscriber) {
            (Backend::Redis(redis), Some(subscriber)) => redis.heartbeat(subscriber).await,
            _ => Ok(()),
        }
    }
}
