//! Sends one signal to a source connector, and follows it through the notifications.
//!
//! Notifications carry the id of the last signal that the connector has received. A start is
//! reported only if no snapshot was running. So a start and a scan's end under the same id show
//! that the scan belongs to that signal, even if others use another channel for their signals.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use ifnewer_connectors::{DecodeError, Notification, Signals, SnapshotEvent, SourceTable};
use tokio::time::Instant;

use super::scan::Scan;
use crate::config::projection::ResyncSettings;
use crate::kafka::api::Kafka;
use crate::kafka::tail::Tail;
use crate::runtime::clock::{age, random_seed};

pub(super) const POLL: Duration = Duration::from_millis(250);

/// The outcome of a signal cannot be trusted, but another attempt may do better.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unclear(pub String);

pub(super) struct Channel<'a> {
    kafka: &'a dyn Kafka,
    settings: &'a ResyncSettings,
    table: &'a SourceTable,
    signals: Box<dyn Signals>,
    signal_tail: Tail<'a>,
    notification_tail: Tail<'a>,
    signal_id: String,
    /// How many rows of earlier scans the connector may count again.
    left_over: u64,
    /// Why the last unreadable record of the notification topic could not be read.
    unreadable: Option<String>,
}

impl<'a> Channel<'a> {
    pub(super) fn new(
        kafka: &'a dyn Kafka,
        settings: &'a ResyncSettings,
        signals: Box<dyn Signals>,
        table: &'a SourceTable,
    ) -> Result<Self> {
        let catalog = kafka.catalog()?;
        Ok(Self {
            signal_tail: Tail::new(kafka, catalog.clone(), &settings.signal_topic)?,
            notification_tail: Tail::new(kafka, catalog, &settings.notification_topic)?,
            signal_id: format!("ifnewer-{:016x}", random_seed()),
            left_over: 0,
            unreadable: None,
            kafka,
            settings,
            table,
            signals,
        })
    }

    /// Waits until the connector has finished with all earlier signals, or has been silent for the
    /// timeout. A connector that was killed may never answer a signal.
    pub(super) async fn await_idle(&mut self, waiting: impl Fn()) -> Result<()> {
        let mut last_signal = None;
        let mut answered = BTreeSet::new();
        let mut is_running = false;
        let mut last_scan = (0, 0);
        let (mut signalled_ms, mut notified_ms) = (0, 0);
        let mut last_news = Instant::now();
        loop {
            if let Some((id, time_ms)) = self.last_other_signal().await? {
                last_signal = Some(id);
                signalled_ms = time_ms;
                last_news = Instant::now();
            }
            self.read_notifications(|notification, time_ms| {
                // Notifications of different signals can be in different partitions.
                if time_ms >= notified_ms {
                    notified_ms = time_ms;
                    is_running = notification.event != SnapshotEvent::Ended;
                }
                if let SnapshotEvent::Scanned { left_over, .. } = notification.event
                    && time_ms >= last_scan.0
                {
                    last_scan = (time_ms, left_over);
                }
                answered.insert(notification.signal_id);
                last_news = Instant::now();
            })
            .await?;
            let is_unanswered = last_signal.as_ref().is_some_and(|id| !answered.contains(id));
            let silence = last_news.elapsed().max(age(signalled_ms.max(notified_ms)));
            if !is_running && !is_unanswered || silence >= self.settings.timeout() {
                self.left_over = last_scan.1;
                return Ok(());
            }
            waiting();
            tokio::time::sleep(POLL).await;
        }
    }

    /// Asks for the rows of `ids`, or for all rows if there are none.
    pub(super) async fn send(&self, ids: &[String]) -> Result<()> {
        let value = self.signals.request(&self.signal_id, self.table, ids);
        self.kafka.send_signal(&self.settings.signal_topic, &self.table.source, &value).await
    }

    /// Waits for the end of the snapshot. `meanwhile` is called after each look at the notifications.
    pub(super) async fn await_scan(
        &mut self,
        mut meanwhile: impl AsyncFnMut() -> Result<()>,
    ) -> Result<Scan> {
        let SourceTable { source, name, .. } = self.table;
        let own_id = self.signal_id.clone();
        let (mut has_started, mut has_ended, mut is_overlapped) = (false, false, false);
        let mut scan = Scan::default();
        let mut scanned = None;
        let mut last_news = Instant::now();
        while !has_ended {
            tokio::time::sleep(POLL).await;
            self.read_notifications(|notification, _| {
                last_news = Instant::now();
                match notification.event {
                    _ if notification.signal_id != own_id => is_overlapped |= has_started,
                    SnapshotEvent::Started => has_started = true,
                    _ if !has_started => is_overlapped = true,
                    SnapshotEvent::Scanned { table, rows, .. } if table == *name => {
                        scanned = Some(rows)
                    }
                    SnapshotEvent::Chunk { last_key, is_last } => scan.add_chunk(last_key, is_last),
                    SnapshotEvent::Ended => has_ended = true,
                    SnapshotEvent::Scanned { .. } | SnapshotEvent::InProgress => {}
                }
            })
            .await?;
            if is_overlapped {
                bail!(self.overlap());
            }
            self.check_alone().await?;
            if last_news.elapsed() >= self.settings.timeout() {
                bail!(self.explain_silence(has_started));
            }
            meanwhile().await?;
        }
        match scanned {
            Some(Ok(counted)) => {
                scan.set_count(counted, self.left_over);
                Ok(scan)
            }
            Some(Err(status)) => bail!(ScanFailed { table: name.clone(), status }),
            None => bail!("the connector {source} has ended the snapshot without reading {name}"),
        }
    }

    /// Fails with [`Unclear`] if somebody else has sent a signal since [`Self::await_idle`].
    pub(super) async fn check_alone(&mut self) -> Result<()> {
        match self.last_other_signal().await? {
            Some(_) => bail!(self.overlap()),
            None => Ok(()),
        }
    }

    fn overlap(&self) -> Unclear {
        Unclear(format!("another signal to {} overlapped this one", self.table.source))
    }

    fn explain_silence(&self, has_started: bool) -> String {
        let ResyncSettings { signal_topic, notification_topic, .. } = self.settings;
        let source = &self.table.source;
        let seconds = self.settings.timeout().as_secs_f64();
        if has_started {
            return format!(
                "the connector {source} has made no progress with the snapshot for {seconds} s; \
                 check that it runs and sends heartbeats"
            );
        }
        let unreadable = match &self.unreadable {
            Some(cause) => format!(". A record there cannot be read: {cause}"),
            None => String::new(),
        };
        format!(
            "the connector {source} has not answered the signal within {seconds} s; check that it \
             runs, reads signals from {signal_topic}, and writes notifications to \
             {notification_topic}{unreadable}"
        )
    }

    /// Reads the new signals. Returns the id and the timestamp of the last one that somebody else
    /// has sent to this connector.
    async fn last_other_signal(&mut self) -> Result<Option<(String, i64)>> {
        let mut last = None;
        self.signal_tail
            .read(|record| {
                if record.key == Some(self.table.source.as_bytes())
                    && let Some(id) = self.signals.signal_id(&record)
                    && id != self.signal_id
                {
                    last = Some((id, record.timestamp_ms));
                }
                Ok(())
            })
            .await?;
        Ok(last)
    }

    /// Gives `each` this connector's new notifications, with their timestamps.
    async fn read_notifications(&mut self, mut each: impl FnMut(Notification, i64)) -> Result<()> {
        self.notification_tail
            .read(|record| {
                match self.signals.notification(&record) {
                    Ok(Some(notification)) if notification.source == self.table.source => {
                        each(notification, record.timestamp_ms);
                    }
                    Ok(_) => {}
                    Err(DecodeError::Bad(cause)) => self.unreadable = Some(cause),
                    Err(unavailable) => bail!(unavailable),
                }
                Ok(())
            })
            .await
    }
}

/// The connector has reported that it could not read the table.
#[derive(Debug, thiserror::Error)]
#[error("the snapshot of {table} has failed with {status}; the connector's log says why")]
pub(super) struct ScanFailed {
    table: String,
    status: String,
}
