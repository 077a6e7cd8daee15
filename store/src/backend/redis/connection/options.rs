//! How to reach Redis.

use std::path::PathBuf;

use serde::Deserialize;

use crate::settings::{List, Secret, Span};

/// How to reach Redis. The files are read anew for every connection, so they may be replaced.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct RedisOptions {
    /// `redis://[[user]:password@]host[:port][/db]`, or `rediss://` for TLS. The host is one node,
    /// any node of a Cluster, or with `sentinel` a Sentinel.
    pub url: Secret,
    /// Holds the password, instead of the URL.
    pub password_file: Option<PathBuf>,
    /// The certificates to trust, in PEM, instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// The client's certificate for mutual TLS, in PEM.
    pub cert_file: Option<PathBuf>,
    /// Its key.
    pub key_file: Option<PathBuf>,
    /// Finds the primary through Sentinel.
    pub sentinel: Option<SentinelOptions>,
    /// A write counts only once this many replicas have it.
    #[serde(default)]
    pub wait_replicas: u32,
    /// How long a connection may be silent before it is given up. The default is 10 s.
    pub timeout: Option<Span>,
    /// The `maxmemory-policy` of a Redis whose `INFO` does not show it.
    pub assume_maxmemory_policy: Option<String>,
}

/// The Sentinels. The URL's credentials and database are for the primary, and its TLS for both.
#[derive(Debug, Clone, Default, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct SentinelOptions {
    /// The name under which they monitor the primary.
    pub primary: String,
    /// `host:port` of further Sentinels, besides the URL's.
    #[serde(default)]
    pub nodes: List<String>,
    /// The user at the Sentinels.
    pub username: Option<String>,
    /// The password at the Sentinels.
    pub password: Option<Secret>,
    /// Holds that password.
    pub password_file: Option<PathBuf>,
}

impl RedisOptions {
    /// The defaults, with this URL.
    pub fn new(url: &str) -> Self {
        Self { url: url.to_owned().into(), ..Self::default() }
    }
}
