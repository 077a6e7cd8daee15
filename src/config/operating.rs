//! The `[http]` and `[log]` tables.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use ifnewer_connectors::{Secret, SettingError};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct HttpSettings {
    /// Where `ifnewer run` serves metrics, probes and admin calls, such as `127.0.0.1:9464`.
    pub listen: Option<SocketAddr>,
    /// The bearer token of the admin calls, which are off without one.
    pub admin_token: Option<Secret>,
    /// Holds that token, and is read at every call.
    pub admin_token_file: Option<PathBuf>,
    /// Lets an admin call remove a key together with its version.
    pub allow_purge: bool,
}

impl HttpSettings {
    /// Returns the admin token.
    pub(crate) fn token(&self) -> Result<Option<Secret>, SettingError> {
        let (setting, text) = match (&self.admin_token, &self.admin_token_file) {
            (None, None) => return Ok(None),
            (Some(token), None) => ("admin_token", token.expose().to_owned()),
            (None, Some(file)) => {
                let text = std::fs::read_to_string(file).map_err(|error| {
                    SettingError::new("admin_token_file", format!("{}: {error}", file.display()))
                })?;
                ("admin_token_file", text)
            }
            (Some(_), Some(_)) => {
                return Err(SettingError::new("admin_token", "set either it or admin_token_file"));
            }
        };
        let token = text.trim();
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let problem = "a token is one word of ASCII, such as `openssl rand -hex 32` prints";
            return Err(SettingError::new(setting, problem));
        }
        Ok(Some(token.to_owned().into()))
    }
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct LogSettings {
    pub format: LogFormat,
}

/// How a line of the log is written.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub(crate) enum LogFormat {
    /// For people.
    #[default]
    Text,
    /// One object a line.
    Json,
}
