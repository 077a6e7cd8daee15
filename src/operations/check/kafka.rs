//! What `ifnewer check` asks Kafka about one projection.

use anyhow::Result;
use humantime::format_duration;

use super::Findings;
use crate::config::projection::OnError;
use crate::group::offsets::{PartitionOffsets, StartRefusal};
use crate::group::topics::{admit_topic, missing_topic, refusals};
use crate::kafka::api::{Catalog, TopicFacts, Topics, partitions_of};
use crate::kafka::error::RequestError;
use crate::kafka::librdkafka::Cluster;
use crate::kafka::librdkafka::catalog::AdminCatalog;
use crate::operations::partitioned_table::{Examiner, Search, Verdict, explain};
use crate::projection::topics::Selector;
use crate::runtime::retry::PATIENCE;
use crate::view::View;
use crate::view::partition_range::PartitionRange;

pub(crate) struct KafkaCheck<'a> {
    kafka: &'a Cluster,
    view: &'a View,
    catalog: AdminCatalog,
    topics: Result<Topics, RequestError>,
}

impl<'a> KafkaCheck<'a> {
    /// Fails if Kafka does not let this user in.
    pub(crate) fn new(kafka: &'a Cluster, view: &'a View) -> Result<Self> {
        let catalog = kafka.admin_catalog()?;
        let topics = match catalog.topics(&view.projection.topics) {
            topics @ (Ok(_) | Err(RequestError::Forbidden { .. })) => topics,
            Err(failure) => return Err(failure.into()),
        };
        Ok(Self { kafka, view, catalog, topics })
    }

    /// Returns the partitions that can be read.
    pub(crate) async fn run(&self, findings: Findings<'_>) -> Vec<PartitionRange> {
        let mut partition_ranges = Vec::new();
        match &self.topics {
            Ok(topics) => {
                if let Some(problem) = missing_topic(&self.view.projection, topics) {
                    let fix = "correct `topics`, or wait for the table's first record";
                    findings.of("topics").fail(problem, fix);
                }
                for (name, facts) in topics {
                    match self.topic(name, facts, findings).await {
                        Ok(more) => partition_ranges.extend(more),
                        Err(error) => {
                            findings.of("topics").fail(error, "mend that, and check again")
                        }
                    }
                }
            }
            Err(failure) => findings.of("permissions").fail(failure, "allow Read on the topic"),
        }
        self.group(findings.of("permissions"));
        if self.view.projection.settings.on_error == OnError::DeadLetter {
            self.dead_letters(findings.of("permissions"));
        }
        partition_ranges
    }

    /// Fails for a topic that has a partitioned table's snapshot, and never gets its changes.
    pub(crate) async fn partitioned_tables(&self, findings: Findings<'_>) {
        let Ok(topics) = &self.topics else { return };
        let projection = &self.view.projection;
        // The user may be allowed to read some neighbouring topics, and not others.
        for search in [Search::AllTables, Search::SimilarNames] {
            let examiner =
                Examiner { kafka: self.kafka, catalog: &self.catalog, projection, search };
            let examining = tokio::time::timeout(PATIENCE, examiner.examine(topics));
            let Ok(Ok(verdicts)) = examining.await else { continue };
            for (topic, verdict) in verdicts {
                if let Verdict::ChangesGoTo(other) = verdict {
                    let (problem, fix) = explain(projection, &topic, &other);
                    findings.fail(problem, fix);
                }
            }
            return;
        }
    }

    async fn topic(
        &self,
        name: &str,
        facts: &TopicFacts,
        findings: Findings<'_>,
    ) -> Result<Vec<PartitionRange>> {
        findings.of("topics").ok(format_args!("{name} exists"));
        let topic = match admit_topic(self.view, name, facts) {
            Ok(topic) => topic,
            Err(refusal) => {
                let fix = "change the projection, or the topic's retention.ms or cleanup.policy";
                findings.of("retention").fail(refusal, fix);
                return Ok(Vec::new());
            }
        };
        let ttl = format_duration(topic.tombstone_ttl());
        match facts.kept.map(format_duration) {
            _ if facts.is_unreadable => findings.of("retention").warn(
                format_args!("the retention of {name} cannot be read; tombstones live for {ttl}"),
                "allow DescribeConfigs on the topic",
            ),
            Some(kept) => findings.of("retention").ok(format_args!(
                "{name} keeps a record for up to {kept}, and tombstones for {ttl}"
            )),
            None => findings
                .of("retention")
                .ok(format_args!("{name} has no time limit, and tombstones live for {ttl}")),
        }
        if self.catalog.rights_on(name)?.is_some_and(|rights| !rights.may_read) {
            let message = format_args!("this user may not read {name}");
            findings.of("permissions").fail(message, "allow Read on the topic");
            return Ok(Vec::new());
        }
        let alone = Topics::from([(name.to_owned(), facts.clone())]);
        let all_offsets =
            match PartitionOffsets::read(&self.catalog, &partitions_of(&alone), &alone) {
                // The check of the group reports this failure.
                Err(RequestError::Forbidden { .. }) => return Ok(Vec::new()),
                all_offsets => all_offsets?,
            };
        let advice = &self.view.projection.advice;
        for (number, refusal) in
            refusals(self.view, &self.kafka.group, &topic, facts, &all_offsets).await?
        {
            let fix = match refusal {
                StartRefusal::Partial(_) => {
                    format!(
                        "add a resync section, or set allow_partial_view and {}",
                        advice.resend_rows
                    )
                }
                StartRefusal::Missed { .. } => {
                    format!("reset the group's offsets, and {}", advice.resend_rows)
                }
                _ => "raise key_version, and use a new kafka.group".into(),
            };
            let problem = format_args!("{name} partition {number}: {}", refusal.explain(advice));
            findings.of("offsets").fail(problem, fix);
        }
        let partition_ranges = (0..)
            .zip(all_offsets)
            .map(|(number, offsets)| offsets.partition_range(topic.clone(), number));
        Ok(partition_ranges.collect())
    }

    fn group(&self, findings: Findings<'_>) {
        let name = &self.kafka.group;
        let fix = format!("allow Read on the group {name}");
        match self.catalog.describe_group() {
            Ok(group) if group.may_join => findings.ok(format_args!("this user may join {name}")),
            Ok(_) => findings.fail(format_args!("this user may not join {name}"), fix),
            Err(error) => findings.fail(error, fix),
        }
    }

    fn dead_letters(&self, findings: Findings<'_>) {
        let name = self.view.projection.dead_letter_topic();
        let may_write = || -> Result<Option<bool>> {
            // Unlike a description, this tells a topic that is forbidden from one that is missing.
            self.catalog
                .topics(&Selector::new(std::slice::from_ref(&name)).map_err(anyhow::Error::msg)?)?;
            Ok(self.catalog.rights_on(&name)?.map(|rights| rights.may_write))
        };
        let fix = format!("allow Write on the topic {name}");
        match may_write() {
            Ok(Some(true)) => findings.ok(format_args!("dead letters may be written to {name}")),
            Ok(Some(false)) => findings.fail("this user may not write dead letters", fix),
            Ok(None) => findings.warn(
                format_args!("the dead-letter topic {name} does not exist yet"),
                "create it, unless this user may",
            ),
            Err(error) => findings.fail(error, fix),
        }
    }
}
