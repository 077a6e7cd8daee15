//! Tests a configuration against its servers, and writes nothing that lasts.

mod debezium;
mod redis;
mod sample;

use std::fmt::Display;

use ifnewer_connectors::Registry;
use serde::Serialize;

use crate::kafka::Inspection;
use crate::{App, Config};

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
    pub check: &'static str,
    pub projection: Option<String>,
    pub message: String,
    pub fix: Option<String>,
}

/// Takes the findings of one check as they are made.
#[derive(Clone, Copy)]
pub(crate) struct Findings<'a> {
    sink: &'a dyn Fn(Finding),
    check: &'static str,
    projection: Option<&'a str>,
}

impl<'a> Findings<'a> {
    pub(crate) fn new(sink: &'a dyn Fn(Finding)) -> Self {
        Self { sink, check: "config", projection: None }
    }

    pub(crate) fn of(self, check: &'static str) -> Self {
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
        let (message, projection) = (format!("{message:#}"), self.projection.map(String::from));
        (self.sink)(Finding { level, check: self.check, projection, message, fix });
    }
}

/// Everything that needs a server.
pub(crate) fn servers(config: &Config, app: &App, findings: Findings<'_>) {
    app.runtime.block_on(redis::check(app, findings));
    let registry = Registry::new(&config.settings.registry).unwrap_or_default();
    match registry.ping() {
        None => {}
        Some(Ok(())) => findings.of("registry").ok("it answers"),
        Some(Err(error)) => findings
            .of("registry")
            .fail(error, "check registry.url, and the credentials and certificates beside it"),
    }
    let kafka = match app.kafka() {
        Ok(kafka) => kafka,
        Err(error) => return findings.of("kafka").fail(error, "only --from-file does without"),
    };
    for (index, projection) in app.projections.iter().enumerate() {
        let inspection = match Inspection::new(kafka, projection) {
            Ok(inspection) => inspection,
            Err(error) => {
                let fix = "check kafka.brokers and kafka.properties, and that the addresses which \
                           the brokers advertise can be reached from here";
                return findings.of("kafka").fail(error, fix);
            }
        };
        if index == 0 {
            findings.of("kafka").ok("it answers");
        }
        let findings = Findings { projection: Some(&projection.name), ..findings };
        let stretches = inspection.run(findings);
        let job = app.job(projection);
        let mut damage = debezium::Damage::new(config, projection, &registry);
        for topic in stretches.chunk_by(|a, b| a.topic.name == b.topic.name) {
            sample::check(kafka, &job, topic, damage.as_mut(), findings.of("records"));
        }
        if let Some(damage) = damage {
            damage.report(findings.of("debezium"));
        }
    }
}
