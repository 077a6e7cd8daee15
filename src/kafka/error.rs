//! The failures of requests, and the errors that a consumer gets as events.

use std::fmt;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::api::TopicPartition;
use crate::runtime::metrics::Server;
use crate::runtime::retry::ServerError;

const UNTRUSTED_ENDPOINT: &str = "OAUTHBEARER token: SSL certificate";

/// The texts with which librdkafka and OpenSSL report a refusal by the server, or a certificate
/// that is not trusted. The codes do not tell these from a connection that broke during the
/// handshake.
const REFUSALS: [&str; 6] = [
    UNTRUSTED_ENDPOINT,
    "Unsupported SASL mechanism",
    "not valid in current SASL state",
    "certificate verify failed",
    "Failed to verify broker certificate",
    "alert protocol version",
];

/// The texts that report a refusal of the client's certificate.
const CERTIFICATE_ALERTS: [&str; 3] =
    ["alert bad certificate", "alert certificate", "alert unknown ca"];

/// A request that failed.
#[derive(Debug, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("Kafka at {brokers} is unavailable: {cause}")]
    Unavailable { brokers: String, cause: String },
    #[error("cannot connect to Kafka at {brokers}: {cause}; check kafka.properties")]
    Refused { brokers: String, cause: String },
    #[error("Kafka at {brokers} refused the request: {cause}; check this user's ACLs")]
    Forbidden { brokers: String, cause: String },
}

impl ServerError for RequestError {
    fn server(&self) -> Server {
        Server::Kafka
    }

    fn may_pass(&self) -> bool {
        matches!(self, Self::Unavailable { .. })
    }
}

impl ServerError for ClientError {
    fn server(&self) -> Server {
        Server::Kafka
    }

    fn may_pass(&self) -> bool {
        !self.is_final()
    }
}

/// An error that librdkafka reports to a client. librdkafka gives several causes the same code, so
/// some of them can be told apart only by its text.
#[derive(Clone)]
pub(crate) struct ClientError {
    pub code: Code,
    pub text: String,
    pub place: Option<TopicPartition>,
    pub is_fatal: bool,
}

impl ClientError {
    pub(crate) fn new(code: Code, text: String) -> Self {
        Self { code, text, place: None, is_fatal: false }
    }

    /// The topic `name` has been created again while it was being read.
    pub(crate) fn replaced_topic(name: &str) -> Self {
        let text = "the topic was deleted and created again".to_owned();
        Self { place: Some((name.to_owned(), 0)), ..Self::new(Code::OffsetOutOfRange, text) }
    }

    /// Whether the error is permanent, so that a retry will not help.
    pub(crate) fn is_final(&self) -> bool {
        self.is_fatal
            || matches!(
                self.code,
                Code::GroupAuthorizationFailed
                    | Code::TopicAuthorizationFailed
                    | Code::ClusterAuthorizationFailed
            )
    }

    /// Whether the error is final, or the broker has refused the client. A refusal may be temporary
    /// if the same settings have worked before.
    pub(crate) fn is_refusal(&self) -> bool {
        let is_login =
            self.code == Code::Authentication && self.text.contains("SASL authentication error");
        self.is_final()
            || is_login
            || self.code == Code::SaslAuthenticationFailed
            || REFUSALS.iter().chain(&CERTIFICATE_ALERTS).any(|words| self.text.contains(words))
    }

    /// Whether a broker has disconnected or sent an invalid response, as it does if it expects
    /// another protocol.
    pub(crate) fn is_misunderstanding(&self) -> bool {
        ["Disconnected", "Invalid response size", "SSL handshake failed"]
            .iter()
            .any(|words| self.text.contains(words))
    }

    /// Returns the remedy, if librdkafka's message does not make it clear.
    pub(crate) fn hint(&self) -> &'static str {
        let says = |words| self.text.contains(words);
        match self.code {
            Code::FencedInstanceId | Code::UnreleasedInstanceId => {
                "; another process has this group.instance.id, so give each its own"
            }
            Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed => {
                "; check this user's ACLs"
            }
            _ if CERTIFICATE_ALERTS.into_iter().any(says) => {
                "; the broker wants a certificate that it trusts, in ssl.certificate.location"
            }
            _ if says(UNTRUSTED_ENDPOINT) => "; name the token endpoint's CA in https.ca.location",
            _ if says("current SASL state") => {
                "; the broker has no SASL, so change security.protocol"
            }
            _ => "",
        }
    }

    /// The topic or the brokers are gone. The consumer's next request about its topics reports
    /// that.
    pub(crate) fn is_about_absence(&self) -> bool {
        matches!(
            self.code,
            Code::UnknownTopicOrPartition | Code::UnknownPartition | Code::AllBrokersDown
        )
    }

    /// The next offset is no longer in the log.
    pub(crate) fn is_out_of_range(&self) -> bool {
        matches!(self.code, Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation)
    }

    /// A new leader lacks records that were read. librdkafka gives that the code of any reset.
    pub(crate) fn is_truncation(&self) -> bool {
        self.code == Code::LogTruncation || self.text.contains("log truncation")
    }

    /// A batch cannot be read, and librdkafka would go on after it.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(self.code, Code::BadCompression | Code::BadMessage | Code::NotImplemented)
    }
}

impl fmt::Display for ClientError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some((topic, number)) => {
                write!(formatter, "Kafka, topic {topic} partition {number}: {}", self.text)
            }
            None => write!(formatter, "Kafka: {}", self.text),
        }?;
        formatter.write_str(self.hint())
    }
}
