//! librdkafka's settings: the defaults, the user's own, and those that are fixed.

use std::collections::BTreeMap;

use anyhow::Result;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::config::KafkaSettings;
use crate::config::section::Section;

pub(crate) const FETCH_BYTES: &str = "2097152";

pub(crate) type Properties = BTreeMap<String, String>;

/// Users may override these.
const DEFAULTS: [(&str, &str); 13] = [
    ("client.id", "ifnewer"),
    ("allow.auto.create.topics", "false"),
    ("check.crcs", "true"),
    ("socket.nagle.disable", "true"),
    ("reconnect.backoff.max.ms", "2000"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("group.protocol", "classic"),
    // With the default, a client whose brokers were all down can spin on a connection that it has given up.
    ("metadata.recovery.strategy", "none"),
    // Memory: what is prefetched, and one more reply. `FetchSize` keeps compressed replies smaller.
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "16384"),
    ("fetch.max.bytes", FETCH_BYTES),
    // The default lets a full queue stop fetching for a second.
    ("fetch.queue.backoff.ms", "2"),
    ("fetch.wait.max.ms", "250"),
];

/// The newer group protocol leaves these to the broker.
const CLASSIC_DEFAULTS: [(&str, &str); 3] = [
    ("partition.assignment.strategy", "cooperative-sticky"),
    ("session.timeout.ms", "15000"),
    ("heartbeat.interval.ms", "1000"),
];

/// The settings that the guarantees depend on. Each has its name, its value, the other values that
/// a user may write for it, and the reason.
const FIXED: [(&str, &str, &[&str], &str); 5] = [
    ("enable.auto.commit", "false", &[], "offsets are committed only after Redis confirms"),
    ("enable.auto.offset.store", "false", &[], "offsets are committed only after Redis confirms"),
    (
        "auto.offset.reset",
        "error",
        &["earliest", "smallest", "beginning"],
        "a new group starts at the earliest record, and none is ever skipped",
    ),
    ("isolation.level", "read_committed", &[], "aborted transactions must not reach Redis"),
    ("enable.partition.eof", "true", &["false"], "ifnewer needs it"),
];

pub(crate) fn read(settings: &KafkaSettings, root: &Section) -> Result<Properties> {
    let fault = |name: &str, problem| root.fault(&format!("kafka.properties.{name}"), problem);
    let mut own = Properties::new();
    for (setting, value) in &settings.properties {
        let (name, value) = match setting.strip_suffix(".file").filter(|name| is_secret(name)) {
            Some(name) if settings.properties.contains_key(name) => {
                return Err(fault(setting, format!("set it or {name}, not both")));
            }
            Some(name) => (name, secret_in(value.expose()).map_err(|why| fault(setting, why))?),
            None => (setting.as_str(), value.expose().to_owned()),
        };
        check(name, &value).map_err(|problem| fault(setting, problem))?;
        own.insert(name.into(), value);
    }
    let is = |name, value| own.get(name).is_some_and(|own| own.eq_ignore_ascii_case(value));
    // Without a source of tokens, librdkafka would wait for ever for the application to supply one.
    let has_token =
        is("sasl.oauthbearer.method", "oidc") || is("enable.sasl.oauthbearer.unsecure.jwt", "true");
    for name in ["sasl.mechanism", "sasl.mechanisms"] {
        if is(name, "OAUTHBEARER") && !has_token {
            return Err(fault(name, "it needs sasl.oauthbearer.method = \"oidc\"".into()));
        }
    }
    let is_classic = is_classic(&own);
    let defaults = DEFAULTS.into_iter().chain(CLASSIC_DEFAULTS.into_iter().filter(|_| is_classic));
    Ok(defaults
        .chain(own.iter().map(|(name, value)| (name.as_str(), value.as_str())))
        .chain(FIXED.map(|(name, value, ..)| (name, value)))
        .map(|(name, value)| (name.into(), value.into()))
        .collect())
}

pub(crate) fn is_classic(properties: &Properties) -> bool {
    properties.get("group.protocol").is_none_or(|name| !name.eq_ignore_ascii_case("consumer"))
}

pub(crate) fn is_secret(name: &str) -> bool {
    name.ends_with("password") || name.ends_with("secret")
}

/// The path stays out of the message: it may be the secret itself, under the wrong name.
fn unreadable(error: std::io::Error) -> String {
    format!("cannot read the file: {error}")
}

fn secret_in(path: &str) -> Result<String, String> {
    let text = std::fs::read_to_string(path).map_err(unreadable)?;
    match text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(&text) {
        "" => Err("the file is empty".into()),
        secret => Ok(secret.into()),
    }
}

fn check(name: &str, value: &str) -> Result<(), String> {
    let instead = match name {
        "group.id" => Some("kafka.group"),
        "bootstrap.servers" | "metadata.broker.list" => Some("kafka.brokers"),
        _ => None,
    };
    if let Some(setting) = instead {
        return Err(format!("set {setting} instead"));
    }
    if let Some((_, fixed, alike, reason)) = FIXED.iter().find(|fixed| fixed.0 == name) {
        return if value == *fixed || alike.contains(&value) {
            Ok(())
        } else {
            Err(format!("remove it: {reason}"))
        };
    }
    // OpenSSL's own message for a missing file is only "system lib".
    if name.ends_with(".location") && !matches!(value, "probe" | "") {
        std::fs::File::open(value).map_err(unreadable)?;
    }
    ClientConfig::new()
        .set(name, value)
        .create_native_config()
        .map(drop)
        .map_err(|error| without_value(&error))
}

/// The library's own message repeats the value, which may be a secret.
pub(crate) fn without_value(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, cause, _, value) if !value.is_empty() => {
            format!(
                "{}; see librdkafka's CONFIGURATION.md",
                cause.replace(&format!("\"{value}\""), "(hidden)")
            )
        }
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause.clone(),
        other => other.to_string(),
    }
}
