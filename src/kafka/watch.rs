//! Asks Kafka until it answers, and keeps an eye on the topics.

use std::sync::mpsc;
use std::time::Duration;

use rdkafka::Offset;

use super::catalog::{Failure, Topics};
use super::offsets::places;
use super::trouble::Trouble;
use super::{Catalog, Offsets};
use crate::metrics::Server;
use crate::outage::{Away, Outage};
use crate::projection::topics::Selector;
use crate::shutdown::Shutdown;

const INTERVAL: Duration = Duration::from_secs(3);

impl Away for Failure {
    fn server(&self) -> Server {
        Server::Kafka
    }
}

impl Away for Trouble {
    fn server(&self) -> Server {
        Server::Kafka
    }
}

/// Repeats `request` while Kafka is unavailable, for at most `limit`, or until a shutdown.
pub(crate) fn persist<T>(
    shutdown: &Shutdown,
    limit: Option<Duration>,
    request: impl Fn() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut outage = Outage::default();
    loop {
        match request() {
            Ok(answer) => {
                outage.over();
                return Ok(answer);
            }
            Err(failure @ Failure::Unavailable { .. }) if !outage.has_lasted(limit) => {
                if shutdown.wait(outage.failed(&failure)) {
                    return Err(failure);
                }
            }
            Err(failure) => return Err(failure),
        }
    }
}

/// Sends the selected topics and their ends every few seconds, until `stop` is dropped.
pub(super) fn watch(
    catalog: &Catalog,
    selector: &Selector,
    news: &mpsc::Sender<(Topics, Offsets)>,
    stop: &mpsc::Receiver<()>,
) {
    let mut outage = Outage::default();
    while stop.recv_timeout(INTERVAL) != Err(mpsc::RecvTimeoutError::Disconnected) {
        match catalog.topics(selector) {
            Ok(topics) => {
                outage.over();
                let ends = catalog.offsets(&places(&topics), Offset::End).unwrap_or_default();
                let _ = news.send((topics, ends));
            }
            Err(failure) => drop(outage.failed(&failure)),
        }
    }
}
