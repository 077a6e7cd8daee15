//! Sends GET requests to a registry, with its credentials.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;
use serde_json::Value;
use ureq::http::{HeaderValue, Uri};
use ureq::tls::{Certificate, ClientCert, PemItem, PrivateKey, RootCerts, TlsConfig, parse_pem};

use super::RegistrySettings;
use crate::{DecodeError, SettingError};

const TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Http {
    agent: ureq::Agent,
    /// The base URL. It has no credentials in it, so that messages can show it.
    base: String,
    authorization: Option<HeaderValue>,
}

impl Http {
    pub(super) fn new(url: &str, settings: &RegistrySettings) -> Result<Self, SettingError> {
        let uri = url.parse::<Uri>().ok();
        let parts = uri
            .as_ref()
            .and_then(|uri| Some((uri.scheme_str()?, uri.authority()?.as_str(), uri.path())));
        let Some((scheme @ ("http" | "https"), authority, path)) = parts else {
            return Err(SettingError::new("url", "write it as http[s]://host[:port][/path]"));
        };
        let (in_url, host) =
            authority.rsplit_once('@').map_or((None, authority), |(user, host)| (Some(user), host));
        let basic = |pair: &[u8]| format!("Basic {}", BASE64_STANDARD.encode(pair));
        let authorization = match (&settings.token, &settings.username, &settings.password) {
            (Some(token), None, None) => Some(format!("Bearer {}", token.expose())),
            (None, Some(user), Some(password)) => {
                Some(basic(format!("{user}:{}", password.expose()).as_bytes()))
            }
            (None, None, None) => {
                in_url.map(|pair| basic(&percent_decode_str(pair).collect::<Vec<_>>()))
            }
            _ => {
                return Err(SettingError::new(
                    "token",
                    "set either it, or both username and password",
                ));
            }
        };
        let authorization = authorization.map(HeaderValue::try_from).transpose();
        let authorization = authorization.map_err(|_| {
            SettingError::new("token", "it holds a line break or a control character")
        })?;
        let config = ureq::Agent::config_builder()
            .timeout_global(Some(TIMEOUT))
            .http_status_as_error(false)
            .tls_config(tls(settings)?);
        let base = format!("{scheme}://{host}{}", path.trim_end_matches('/'));
        Ok(Self { agent: config.build().into(), base, authorization })
    }

    /// Fetches `path`. The record is bad only if the registry itself replies that it has no such
    /// schema. Every other failure counts as an outage.
    pub(super) fn get(&self, path: &str) -> Result<String, DecodeError> {
        let mut request = self.agent.get(format!("{}{path}", self.base));
        if let Some(authorization) = &self.authorization {
            request = request.header("Authorization", authorization);
        }
        let mut response = request.call().map_err(|error| self.unavailable(error))?;
        let body = response.body_mut().read_to_string().map_err(|error| self.unavailable(error))?;
        match response.status().as_u16() {
            200 if body.is_empty() || body.trim_start().starts_with('<') => {
                Err(self.unavailable("its reply is empty or a web page"))
            }
            200 => Ok(body),
            404 if says_not_found(&body) => Err(DecodeError::bad(format_args!(
                "the registry at {} does not have it",
                self.base
            ))),
            status @ (401 | 403) => Err(self.unavailable(format_args!(
                "HTTP {status}; check registry.username and password, or registry.token"
            ))),
            status => Err(self.unavailable(format_args!("HTTP {status} for {path}"))),
        }
    }

    pub(super) fn unavailable(&self, cause: impl Display) -> DecodeError {
        DecodeError::Unavailable(format!(
            "the schema registry at {} is unavailable: {cause}",
            self.base
        ))
    }
}

fn says_not_found(body: &str) -> bool {
    let error: Value = serde_json::from_str(body).unwrap_or_default();
    let apicurio = ["ArtifactNotFoundException", "ContentNotFoundException"];
    error["error_code"] == 40403 || apicurio.iter().any(|name| error["name"] == *name)
}

fn tls(settings: &RegistrySettings) -> Result<TlsConfig, SettingError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = match &settings.ca_file {
        Some(file) => RootCerts::new_with_certs(&certificates("ca_file", file)?),
        None => RootCerts::PlatformVerifier,
    };
    let client = match (&settings.cert_file, &settings.key_file) {
        (Some(chain), Some(key)) => Some(client_cert(chain, key, &provider)?),
        (None, None) => None,
        _ => return Err(SettingError::new("cert_file", "set both it and key_file, or neither")),
    };
    let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    Ok(config.root_certs(roots).client_cert(client).build())
}

fn client_cert(
    chain: &Path,
    key: &Path,
    provider: &CryptoProvider,
) -> Result<ClientCert, SettingError> {
    let unusable = |error: &dyn Display| SettingError::new("key_file", error);
    let chain = certificates("cert_file", chain)?;
    let key = PrivateKey::from_pem(&read("key_file", key)?).map_err(|error| unusable(&error))?;
    // The key is checked here, because the HTTP client would panic at its first request if the key
    // did not match the certificate.
    let der = PrivateKeyDer::try_from(key.der().to_vec()).map_err(|error| unusable(&error))?;
    CertifiedKey::from_der(vec![chain[0].der().to_vec().into()], der, provider)
        .map_err(|error| unusable(&format_args!("it is not the key of cert_file ({error})")))?;
    Ok(ClientCert::new_with_certs(&chain, key))
}

fn certificates(setting: &str, file: &Path) -> Result<Vec<Certificate<'static>>, SettingError> {
    let pem = read(setting, file)?;
    let found = parse_pem(&pem).filter_map(|item| match item {
        Ok(PemItem::Certificate(certificate)) => Some(certificate),
        _ => None,
    });
    let certificates: Vec<_> = found.collect();
    if certificates.is_empty() {
        let problem = format!("{} holds no PEM certificate", file.display());
        return Err(SettingError::new(setting, problem));
    }
    Ok(certificates)
}

fn read(setting: &str, file: &Path) -> Result<Vec<u8>, SettingError> {
    std::fs::read(file)
        .map_err(|error| SettingError::new(setting, format_args!("{}: {error}", file.display())))
}
