//! `ifnewer get`.

use std::fmt::Write as _;
use std::time::Duration;

use anyhow::{Context as _, Result};
use ifnewer_store::{ChangeVersion, IdBuilder, Position, Version};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::app::App;
use crate::app::target::Target;
use crate::cli::about::About;
use crate::runtime::printable;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    about: About,
    /// The id, or the parts of a composite one
    #[arg(required = true, allow_negative_numbers = true)]
    id: Vec<String>,
}

#[derive(Default, Serialize)]
pub(crate) struct Report {
    key: String,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    version: Option<String>,
    /// The version, if it is a number.
    number: Option<Vec<i64>>,
    source_time: Option<String>,
    position: Option<String>,
    topic: Option<String>,
    partition: Option<u32>,
    offset: Option<u64>,
    timestamp: Option<String>,
    /// The application that wrote it, if no record did.
    writer: Option<String>,
    ttl_ms: Option<u128>,
}

/// Returns true if there is a row.
pub(crate) fn execute(app: &App, Arguments { about, id }: &Arguments) -> Result<bool> {
    let report = app.wait_for(Report::of(&app.target(&about.name)?, id))?;
    about.print(&report, report.text()?).map(|()| report.has_row())
}

impl Report {
    pub(crate) async fn of(target: &Target, parts: &[String]) -> Result<Self> {
        let view = target.view();
        let keyspace = target.newest_keyspace()?;
        let mut id = IdBuilder::default();
        for part in parts {
            id.push(part);
        }
        let mut key = String::new();
        view.projection.identity.push_key(&keyspace, id.as_str(), &mut key)?;

        let mut report = Report { key: key.clone(), state: "absent", ..Report::default() };
        let stored = view.store.entries(&[&key]).await?.remove(0);
        if let Some(entry) = stored.with_context(|| format!("the key {key}"))? {
            report.state = match (&entry.value, entry.is_evicted) {
                (Some(_), _) => "live",
                (None, true) => "evicted",
                (None, false) => "deleted",
            };
            report.writer = entry.writer;
            report.value = entry
                .value
                .map(|text| {
                    RawValue::from_string(text.clone())
                        .or_else(|_| serde_json::value::to_raw_value(&text))
                })
                .transpose()?;
            report.version = Some(entry.version.to_string());
            if let Version::Number(number) = entry.version {
                report.number = Some(number.parts().to_vec());
            }
            if let Some(origin) = entry.origin {
                report.explain(&origin);
                report.topic =
                    view.metadata().topics_of(&[(&keyspace, origin.log())]).await?.remove(0);
            }
            report.ttl_ms = view.store.time_to_live(&key).await?.map(|ttl| ttl.as_millis());
        }
        Ok(report)
    }

    pub(crate) fn has_row(&self) -> bool {
        self.value.is_some()
    }

    fn explain(&mut self, origin: &ChangeVersion) {
        let time = |micros: i64| {
            Timestamp::from_microsecond(micros)
                .ok()
                .filter(|_| micros > 0)
                .map(|time| time.to_string())
        };
        self.partition = Some(origin.log().partition());
        self.offset = Some(origin.offset());
        self.source_time = time(origin.source_time_us());
        self.timestamp = time(origin.timestamp_ms() * 1000);
        self.position = match origin.position() {
            Position::None => None,
            Position::Snapshot { .. } => Some("a snapshot".into()),
            Position::Wal { commit: None, lsn } => Some(format!("lsn {lsn}")),
            Position::Wal { commit: Some(commit), lsn } => {
                Some(format!("lsn {lsn}, after the commit at {commit}"))
            }
            Position::Binlog { unit, pos, .. } => {
                Some(format!("binlog file or GTID number {unit}, pos {}", pos as u32))
            }
            Position::Commit(major, minor) => Some(format!("commit {major}:{minor}")),
        };
    }

    fn text(&self) -> Result<String> {
        let record = self.partition.zip(self.offset).map(|(partition, offset)| {
            format!(
                "topic {} partition {partition} offset {offset}",
                self.topic.as_deref().unwrap_or("(unknown)")
            )
        });
        let ttl = self.ttl_ms.map(|ms| {
            format!("in {}", humantime::format_duration(Duration::from_secs((ms / 1000) as u64)))
        });
        let mut text = format!("key          {}", printable::line(&self.key));
        for (label, value) in [
            ("state", Some(self.state.into())),
            ("value", self.value.as_ref().map(|value| printable::json(value.get()))),
            ("version", self.number.as_ref().map(|parts| format!("{parts:?}"))),
            ("source time", self.source_time.clone()),
            ("position", self.position.clone()),
            ("written by", record.or_else(|| self.writer.clone())),
            ("appended", self.timestamp.clone()),
            ("expires", ttl.or_else(|| self.value.as_ref().map(|_| "never".into()))),
        ] {
            if let Some(value) = value {
                write!(text, "\n{label:13}{}", printable::line(value))?;
            }
        }
        Ok(text)
    }
}
