//! Asks Kafka about a consumer's topics every few seconds, beside its poll loop.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::kafka::api::{Catalog, OffsetAt, Offsets, Topics, partitions_of};
use crate::projection::topics::Selector;
use crate::runtime::background::Background;
use crate::runtime::retry::Outage;

const INTERVAL: Duration = Duration::from_secs(3);

/// Dropping the watch ends its requests.
pub(crate) struct TopicWatch {
    answers: mpsc::Receiver<(Topics, Offsets)>,
    _asking: Background,
}

impl TopicWatch {
    pub(crate) fn start(catalog: Arc<dyn Catalog>, selector: Selector) -> Self {
        let (sender, answers) = mpsc::channel();
        let asking = Background::spawn(async move || {
            let mut outage = Outage::default();
            loop {
                tokio::time::sleep(INTERVAL).await;
                match catalog.topics(&selector) {
                    Ok(topics) => {
                        outage.over();
                        let ends = catalog.offsets(&partitions_of(&topics), OffsetAt::End);
                        let _ = sender.send((topics, ends.unwrap_or_default()));
                    }
                    Err(failure) => _ = outage.failed(&failure),
                }
            }
        });
        Self { answers, _asking: asking }
    }

    /// The selected topics and their ends, if Kafka has answered since the last call.
    pub(crate) fn news(&self) -> Option<(Topics, Offsets)> {
        self.answers.try_iter().last()
    }
}
