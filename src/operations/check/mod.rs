//! Tests a configuration against its servers, and writes nothing that lasts.

mod inspection;
mod kafka;
mod redis;
mod sample;

use std::fmt::Display;

use anyhow::Result;
use ifnewer_connectors::Registry;
use ifnewer_store::Store;
use serde::Serialize;

use self::inspection::InspectionReport;
use self::kafka::KafkaCheck;
use crate::kafka::librdkafka::factory::ClientFactory;
use crate::runtime::printable;
use crate::view::View;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Level {
    Ok,
    /// It would run, but perhaps not as it is meant to.
    Warning,
    Failure,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub level: Level,
    pub check: String,
    pub projection: Option<String>,
    pub message: String,
    pub fix: Option<String>,
}

/// Takes the findings of one check as they are made.
#[derive(Clone, Copy)]
pub(crate) struct Findings<'a> {
    sink: &'a dyn Fn(Finding),
    check: &'a str,
    projection: Option<&'a str>,
}

impl<'a> Findings<'a> {
    pub(crate) fn new(sink: &'a dyn Fn(Finding)) -> Self {
        Self { sink, check: "config", projection: None }
    }

    pub(crate) fn of(self, check: &'a str) -> Self {
        Self { check, ..self }
    }

    pub(crate) fn ok(self, message: impl Display) {
        self.add(Level::Ok, message, None);
    }

    pub(crate) fn warn(self, message: impl Display, fix: impl Display) {
        self.add(Level::Warning, message, Some(fix.to_string()));
    }

    pub(crate) fn fail(self, message: impl Display, fix: impl Display) {
        self.add(Level::Failure, message, Some(fix.to_string()));
    }

    fn add(self, level: Level, message: impl Display, fix: Option<String>) {
        let message = format!("{message:#}");
        // A syntax error in the configuration shows its place on several lines.
        let message = if self.check == "config" {
            printable::lines(message)
        } else {
            printable::line(message)
        };
        let fix = fix.map(printable::line);
        let projection = self.projection.map(String::from);
        (self.sink)(Finding { level, check: self.check.to_owned(), projection, message, fix });
    }
}

/// The servers of a configuration.
pub(crate) struct Servers<'a> {
    pub store: &'a Store,
    pub registry: Registry,
    pub kafka: Result<&'a ClientFactory>,
}

impl Servers<'_> {
    /// Runs every check that needs a server.
    pub(crate) async fn check(&self, views: &[&View], findings: Findings<'_>) {
        redis::check(self.store, views, findings).await;
        match self.registry.ping() {
            None => {}
            Some(Ok(())) => findings.of("registry").ok("it answers"),
            Some(Err(error)) => findings
                .of("registry")
                .fail(error, "check registry.url, and the credentials and certificates beside it"),
        }
        match &self.kafka {
            Ok(factory) => self.check_topics(factory, views, findings).await,
            Err(error) => findings.of("kafka").fail(error, "only --from-file does without"),
        }
    }

    async fn check_topics(&self, factory: &ClientFactory, views: &[&View], findings: Findings<'_>) {
        let has_redis = self.store.ping().await.is_ok();
        for (index, &view) in views.iter().enumerate() {
            // Without Redis, the records are compared only with each other.
            let view = if has_redis { view.read_only() } else { view.with_store(&Store::memory()) };
            let projection = &view.projection;
            let kafka = factory.cluster_for(&projection.name);
            let kafka_check = match KafkaCheck::new(&kafka, &view) {
                Ok(kafka_check) => kafka_check,
                Err(error) => {
                    let fix = "check kafka.brokers and kafka.properties, and that the addresses \
                               which the brokers advertise can be reached from here";
                    return findings.of("kafka").fail(error, fix);
                }
            };
            if index == 0 {
                findings.of("kafka").ok("it answers");
            }
            let findings = Findings { projection: Some(&projection.name), ..findings };
            let partition_ranges = kafka_check.run(findings).await;
            kafka_check.partitioned_tables(findings.of("topics")).await;
            let mut inspection = InspectionReport::new(projection);
            for topic in partition_ranges.chunk_by(|a, b| a.topic.name == b.topic.name) {
                sample::check(&kafka, &view, topic, inspection.as_mut(), findings.of("records"))
                    .await;
            }
            if let Some(inspection) = inspection {
                inspection.report(findings.of(&projection.settings.connector));
            }
        }
    }
}
