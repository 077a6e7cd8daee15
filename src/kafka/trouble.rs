//! An error that a consumer is told of, and what kind it is.

use std::fmt;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::Place;

pub(super) struct Trouble {
    pub code: Code,
    pub text: String,
    pub place: Option<Place>,
    pub is_fatal: bool,
}

impl Trouble {
    /// Waiting will not help.
    pub(super) fn is_final(&self) -> bool {
        self.is_fatal
            || matches!(self.code, Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed)
    }

    /// The next offset is no longer in the log.
    pub(super) fn is_out_of_range(&self) -> bool {
        matches!(self.code, Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation)
    }

    /// A batch cannot be read, and librdkafka would go on after it.
    pub(super) fn is_unreadable(&self) -> bool {
        matches!(self.code, Code::BadCompression | Code::BadMessage | Code::NotImplemented)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some((topic, number)) => {
                write!(formatter, "Kafka, topic {topic} partition {number}: {}", self.text)
            }
            None => write!(formatter, "Kafka: {}", self.text),
        }
    }
}
