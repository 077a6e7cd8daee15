//! What the consumers tell readers about one key version.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// How far a projection's keys can be trusted. The consumers renew it every few seconds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The state as `ifnewer status --json` names it, such as `live` or `catching_up`.
    pub state: String,
    /// Every record that was appended to Kafka before this time is in Redis. It is the Unix epoch
    /// if that cannot be said of any time. The clock is the consumer's.
    pub as_of: SystemTime,
}

#[derive(Serialize, Deserialize)]
struct StoredStatus {
    state: String,
    as_of: String,
}

impl Status {
    #[doc(hidden)]
    pub fn new(state: &str, as_of: SystemTime) -> Self {
        Self { state: state.to_owned(), as_of }
    }

    /// Whether Redis holds all that Kafka has delivered, apart from the last few seconds.
    pub fn is_live(&self) -> bool {
        self.state == "live"
    }

    pub(crate) fn to_json(&self) -> String {
        let as_of = humantime::format_rfc3339_millis(self.as_of).to_string();
        let stored = StoredStatus { state: self.state.clone(), as_of };
        serde_json::to_string(&stored).unwrap_or_default()
    }

    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let StoredStatus { state, as_of } = serde_json::from_slice(text).ok()?;
        Some(Self { state, as_of: humantime::parse_rfc3339(&as_of).ok()? })
    }
}
