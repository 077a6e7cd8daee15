//! An error that a client is told of, and what kind it is.

use std::fmt;

use rdkafka::error::RDKafkaErrorCode as Code;

use super::Place;

const UNTRUSTED_ENDPOINT: &str = "OAUTHBEARER token: SSL certificate";

/// How librdkafka and OpenSSL word a server's no, and a certificate that is not trusted. The codes
/// do not tell these from a connection that broke during the handshake.
const REFUSALS: [&str; 6] = [
    UNTRUSTED_ENDPOINT,
    "Unsupported SASL mechanism",
    "not valid in current SASL state",
    "certificate verify failed",
    "Failed to verify broker certificate",
    "alert protocol version",
];

/// The same, for a no to the client's certificate.
const CERTIFICATE_ALERTS: [&str; 3] =
    ["alert bad certificate", "alert certificate", "alert unknown ca"];

#[derive(Clone)]
pub(super) struct Trouble {
    pub code: Code,
    pub text: String,
    pub place: Option<Place>,
    pub is_fatal: bool,
}

impl Trouble {
    pub(super) fn new(code: Code, text: String) -> Self {
        Self { code, text, place: None, is_fatal: false }
    }

    /// Waiting will not help.
    pub(super) fn is_final(&self) -> bool {
        self.is_fatal
            || matches!(
                self.code,
                Code::GroupAuthorizationFailed
                    | Code::TopicAuthorizationFailed
                    | Code::ClusterAuthorizationFailed
            )
    }

    /// It is final, or the client was not let in. That may pass if the same settings have worked.
    pub(super) fn is_refusal(&self) -> bool {
        let is_login =
            self.code == Code::Authentication && self.text.contains("SASL authentication error");
        self.is_final()
            || is_login
            || self.code == Code::SaslAuthenticationFailed
            || REFUSALS.iter().chain(&CERTIFICATE_ALERTS).any(|words| self.text.contains(words))
    }

    /// A broker has hung up or talked nonsense, as one does that expects another protocol.
    pub(super) fn is_misunderstanding(&self) -> bool {
        ["Disconnected", "Invalid response size", "SSL handshake failed"]
            .iter()
            .any(|words| self.text.contains(words))
    }

    /// What to do about it, if the library's words leave that open.
    pub(super) fn hint(&self) -> &'static str {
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

    /// The next offset is no longer in the log.
    pub(super) fn is_out_of_range(&self) -> bool {
        matches!(self.code, Code::AutoOffsetReset | Code::OffsetOutOfRange | Code::LogTruncation)
    }

    /// A new leader lacks records that were read. librdkafka gives that the code of any reset.
    pub(super) fn is_truncation(&self) -> bool {
        self.code == Code::LogTruncation || self.text.contains("log truncation")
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
        }?;
        formatter.write_str(self.hint())
    }
}
