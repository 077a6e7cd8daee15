//! The metrics that concern the whole process.

use metrics::{Counter, counter};

/// Something that can be away.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Server {
    Redis,
    Kafka,
    /// Or whatever else a connector waits for.
    Registry,
}

impl Server {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Kafka => "kafka",
            Self::Registry => "registry",
        }
    }

    pub(crate) fn retries(self) -> Counter {
        counter!("ifnewer_retries_total", "server" => self.label())
    }
}

/// The exporter takes a backslash for the start of an escape.
pub(crate) fn label(text: &str) -> String {
    text.replace('\\', r"\\")
}
