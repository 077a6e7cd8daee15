//! Asks Kafka about a consumer's topics every few seconds, beside its poll loop.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use crate::group::lineage::identify_anew;
use crate::kafka::api::{Catalog, OffsetAt, Offsets, Topics, partitions_of};
use crate::runtime::background::Background;
use crate::runtime::retry::Outage;
use crate::view::View;

const INTERVAL: Duration = Duration::from_secs(3);

/// Dropping the watch ends its requests.
pub(crate) struct TopicWatch {
    answers: mpsc::Receiver<(Topics, Offsets)>,
    _asking: Background,
}

impl TopicWatch {
    pub(crate) fn start(catalog: Arc<dyn Catalog>, view: View, group: &str) -> Self {
        let group = group.to_owned();
        let (sender, answers) = mpsc::channel();
        let asking = Background::spawn(async move || {
            let mut outage = Outage::default();
            loop {
                tokio::time::sleep(INTERVAL).await;
                match catalog.topics(&view.projection.topics) {
                    Ok(mut topics) => {
                        outage.over();
                        // The poll loop meets the same failure, and reports it.
                        if identify_anew(&view, &*catalog, &group, &mut topics, false)
                            .await
                            .is_err()
                        {
                            continue;
                        }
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
