//! What `ifnewer check` asks Kafka about one projection.

use anyhow::Result;
use humantime::format_duration;

use super::admin::{describe_group, describe_topics};
use super::catalog::{Failure, TopicFacts, Topics};
use super::consumer::missing;
use super::dead_letters::topic_of;
use super::offsets::places;
use super::start::{Refusal, Span};
use super::subscription::admit;
use super::{Catalog, Kafka, Stretch};
use crate::check::Findings;
use crate::config::OnError;
use crate::projection::Projection;
use crate::projection::topics::Selector;

pub(crate) struct Inspection<'a> {
    kafka: &'a Kafka,
    projection: &'a Projection,
    catalog: Catalog,
    topics: Result<Topics, Failure>,
}

impl<'a> Inspection<'a> {
    /// Fails if Kafka does not let this user in.
    pub(crate) fn new(kafka: &'a Kafka, projection: &'a Projection) -> Result<Self> {
        let catalog = Catalog::new(kafka, &projection.name)?;
        let topics = match catalog.topics(&projection.topics) {
            topics @ (Ok(_) | Err(Failure::Forbidden { .. })) => topics,
            Err(failure) => return Err(failure.into()),
        };
        Ok(Self { kafka, projection, catalog, topics })
    }

    /// Returns the partitions that can be read.
    pub(crate) fn run(&self, findings: Findings<'_>) -> Vec<Stretch> {
        let mut stretches = Vec::new();
        match &self.topics {
            Ok(topics) => {
                if let Some(problem) = missing(self.projection, topics) {
                    let fix = "correct `topics`, or wait for the table's first record";
                    findings.of("topics").fail(problem, fix);
                }
                for (name, facts) in topics {
                    match self.topic(name, facts, findings) {
                        Ok(more) => stretches.extend(more),
                        Err(error) => {
                            findings.of("topics").fail(error, "mend that, and check again")
                        }
                    }
                }
            }
            Err(failure) => findings.of("permissions").fail(failure, "allow Read on the topic"),
        }
        self.group(findings.of("permissions"));
        if self.projection.settings.on_error == OnError::DeadLetter {
            self.dead_letters(findings.of("permissions"));
        }
        stretches
    }

    fn topic(
        &self,
        name: &str,
        facts: &TopicFacts,
        findings: Findings<'_>,
    ) -> Result<Vec<Stretch>> {
        findings.of("topics").ok(format_args!("{name} exists"));
        let topic = match admit(self.projection, name, facts) {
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
        let described = describe_topics(self.catalog.admin.inner(), &[name], true)?;
        if described.values().any(|topic| !topic.rights.may_read) {
            let message = format_args!("this user may not read {name}");
            findings.of("permissions").fail(message, "allow Read on the topic");
            return Ok(Vec::new());
        }
        let alone = Topics::from([(name.to_owned(), facts.clone())]);
        let spans = match Span::read(&self.catalog, &places(&alone), &alone) {
            // The check of the group says so.
            Err(Failure::Forbidden { .. }) => return Ok(Vec::new()),
            spans => spans?,
        };
        let stretches = (0..).zip(spans).map(|(number, span)| {
            if let Err(refusal) = span.start(self.projection.settings.allow_partial_view) {
                let fix = match refusal {
                    Refusal::Partial(_) => "set allow_partial_view, and take a new snapshot",
                    Refusal::Missed { .. } => "reset the group's offsets, and take a new snapshot",
                    _ => "raise key_version, and use a new kafka.group",
                };
                findings
                    .of("offsets")
                    .fail(format_args!("{name} partition {number}: {refusal}"), fix);
            }
            span.stretch(topic.clone(), number)
        });
        Ok(stretches.collect())
    }

    fn group(&self, findings: Findings<'_>) {
        let name = self.kafka.group_of(&self.projection.name);
        let fix = format!("allow Read on the group {name}");
        match describe_group(self.catalog.admin.inner(), &name) {
            Ok(group) if group.rights.may_read => {
                findings.ok(format_args!("this user may join {name}"))
            }
            Ok(_) => findings.fail(format_args!("this user may not join {name}"), fix),
            Err(error) => findings.fail(self.catalog.failure(&error), fix),
        }
    }

    fn dead_letters(&self, findings: Findings<'_>) {
        let name = topic_of(self.kafka, self.projection);
        let may_write = || -> Result<Option<bool>> {
            // Unlike a description, this tells a topic that is forbidden from one that is missing.
            self.catalog
                .topics(&Selector::new(std::slice::from_ref(&name)).map_err(anyhow::Error::msg)?)?;
            let described = describe_topics(self.catalog.admin.inner(), &[&name], true)?;
            Ok(described.get(&name).map(|topic| topic.rights.may_write))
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
