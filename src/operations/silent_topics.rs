//! Remembers which topics never get their partitioned table's changes.
//!
//! Finding that out takes fetches, so it is done seldom. The consumers keep the finding in Redis,
//! because retention removes the snapshot that shows it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::metadata::Kind;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::partitioned_table::{Examiner, Verdict, explain};
use crate::kafka::api::Topics;
use crate::runtime::lock;
use crate::view::View;

/// The wait between two examinations doubles, because the mistake is made when a table is set up.
const FIRST_REST: Duration = Duration::from_secs(4);
const LONGEST_REST: Duration = Duration::from_secs(120);
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Silence {
    /// A topic that gets the changes instead.
    other_topic: String,
    /// The sum of the topic's end offsets. The finding holds until that changes.
    end: u64,
}

type Silences = BTreeMap<String, Silence>;

#[derive(Default)]
pub(crate) struct SilentTopics(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// When the last examination began, and how long the next one waits.
    rest: Option<(Instant, Duration)>,
    getting_changes: BTreeSet<String>,
    silences: Silences,
}

/// Returns the topics that the consumers have found to be silent.
pub(crate) async fn stored_names(view: &View) -> Result<BTreeSet<String>> {
    Ok(read_stored(view).await?.into_keys().collect())
}

async fn read_stored(view: &View) -> Result<Silences> {
    let keys = [Kind::Silent.key(&view.own_keyspace()?)];
    let reading = timeout(PATIENCE, view.metadata().read_json(&keys)).await;
    Ok(reading.ok().context("Redis does not answer")??.remove(0).unwrap_or_default())
}

impl SilentTopics {
    /// Returns the explanation for each silent topic. `ends` has the sum of each topic's end offsets.
    /// Only a member of the group stores and logs what it finds.
    pub(crate) async fn find(
        &self,
        examiner: &Examiner<'_>,
        view: &View,
        (topics, ends): (&Topics, &BTreeMap<&str, u64>),
        is_member: bool,
    ) -> Result<BTreeMap<String, String>> {
        if view.projection.advice.partitioned_table.is_none() {
            return Ok(BTreeMap::new());
        }
        self.examine_if_due(examiner, topics, ends).await;

        let stored = read_stored(view).await?;
        let mut silences = stored.clone();
        silences.extend(lock(&self.0).silences.clone());
        silences.retain(|topic, silence| ends.get(topic.as_str()) == Some(&silence.end));
        if is_member && silences != stored {
            let key = Kind::Silent.key(&view.own_keyspace()?);
            view.metadata()
                .update(&key, |stored: &mut Silences| stored.clone_from(&silences))
                .await?;
        }

        let mut explanations = BTreeMap::new();
        for (topic, silence) in &silences {
            let (problem, fix) = explain(&view.projection, topic, &silence.other_topic);
            let explanation = format!("{problem}. To mend it, {fix}");
            if is_member && !stored.contains_key(topic) {
                tracing::error!("{explanation}");
            }
            explanations.insert(topic.clone(), explanation);
        }
        lock(&self.0).silences = silences;
        Ok(explanations)
    }

    async fn examine_if_due(
        &self,
        examiner: &Examiner<'_>,
        topics: &Topics,
        ends: &BTreeMap<&str, u64>,
    ) {
        let mut open = topics.clone();
        {
            let mut known = lock(&self.0);
            if known.rest.is_some_and(|(since, rest)| since.elapsed() < rest) {
                return;
            }
            let rest = known.rest.map_or(FIRST_REST, |(_, last)| (2 * last).min(LONGEST_REST));
            known.rest = Some((Instant::now(), rest));
            open.retain(|name, _| {
                !known.getting_changes.contains(name) && !known.silences.contains_key(name)
            });
        }
        let verdicts = match timeout(PATIENCE, examiner.examine(&open)).await {
            Ok(Ok(verdicts)) => verdicts,
            // The user need not be allowed to read other tables' topics.
            Ok(Err(error)) => {
                return tracing::debug!("cannot read the neighbouring topics: {error:#}");
            }
            Err(_) => return tracing::debug!("reading the neighbouring topics takes too long"),
        };
        let mut known = lock(&self.0);
        for (topic, verdict) in verdicts {
            match verdict {
                Verdict::GetsChanges => _ = known.getting_changes.insert(topic),
                Verdict::NoSign => {}
                Verdict::ChangesGoTo(other_topic) => {
                    let end = ends.get(topic.as_str()).copied().unwrap_or(0);
                    known.silences.insert(topic, Silence { other_topic, end });
                }
            }
        }
    }
}
