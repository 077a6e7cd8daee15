//! Turns the options into clients, for whichever address a server turns out to have.

use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    RedisConnectionInfo, TlsCertificates,
};

use crate::Error;
use crate::backend::redis::RedisOptions;
use crate::settings::Secret;

/// Longer than the five seconds after which a blocked server starts to answer BUSY.
const TIMEOUT: Duration = Duration::from_secs(10);

/// What kind of server is called. Each has its own credentials.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Data,
    Sentinel,
}

pub(crate) struct Dialer {
    pub options: RedisOptions,
    url: ConnectionInfo,
    /// How many connections to data have failed. Writes may have gone to another server since.
    pub breaks: AtomicU64,
}

impl Dialer {
    pub(crate) fn new(options: &RedisOptions) -> Result<Self, Error> {
        let url = options.url.expose().into_connection_info();
        let url = url.map_err(|error| Error::Url(error.to_string()))?;
        let url = url.set_tcp_settings(TcpSettings::default().set_nodelay(true));
        let dialer = Self { options: options.clone(), url, breaks: AtomicU64::new(0) };
        if options.cert_file.is_some() != options.key_file.is_some() {
            return Err(setting("cert_file", "set both it and key_file, or neither"));
        }
        if dialer.has_certificates() && !dialer.uses_tls() {
            return Err(setting("url", "certificates are set, so it must begin with rediss://"));
        }
        if dialer.uses_tls() && rustls::crypto::CryptoProvider::get_default().is_none() {
            // With two providers in the build, the client library would panic.
            let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        }
        for role in [Role::Data, Role::Sentinel] {
            dialer.client(&dialer.seeds()?[0], role)?;
        }
        Ok(dialer)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.options.timeout.map_or(TIMEOUT, |timeout| timeout.0)
    }

    pub(crate) fn uses_tls(&self) -> bool {
        matches!(self.url.addr(), ConnectionAddr::TcpTls { .. })
    }

    fn has_certificates(&self) -> bool {
        self.options.ca_file.is_some() || self.options.cert_file.is_some()
    }

    /// The URL's address, and then those of the other Sentinels.
    pub(crate) fn seeds(&self) -> Result<Vec<ConnectionAddr>, Error> {
        let others = self.options.sentinel.iter().flat_map(|sentinel| sentinel.nodes.iter());
        let others = others.map(|node| {
            parse_beside(self.url.addr(), node)
                .ok_or_else(|| setting("sentinel.nodes", "write each as host:port"))
        });
        std::iter::once(Ok(self.url.addr().clone())).chain(others).collect()
    }

    pub(crate) fn client(&self, address: &ConnectionAddr, role: Role) -> Result<Client, Error> {
        let info = self.url.clone().set_addr(address.clone()).set_redis_settings(self.login(role)?);
        if !self.has_certificates() {
            return Client::open(info).map_err(|error| Error::Url(error.to_string()));
        }
        let RedisOptions { ca_file, cert_file, key_file, .. } = &self.options;
        let pem = |name, file: &Option<PathBuf>| {
            let text = file.as_deref().map(|file| read(name, file)).transpose()?;
            match text {
                Some(text) if !text.contains("-----BEGIN") => Err(setting(name, "it is not PEM")),
                text => Ok(text.map(String::into_bytes)),
            }
        };
        let client_tls = pem("cert_file", cert_file)?
            .zip(pem("key_file", key_file)?)
            .map(|(client_cert, client_key)| ClientTlsConfig { client_cert, client_key });
        let certificates = TlsCertificates { client_tls, root_cert: pem("ca_file", ca_file)? };
        let name = if cert_file.is_some() { "cert_file" } else { "ca_file" };
        Client::build_with_tls(info, certificates).map_err(|error| setting(name, error))
    }

    fn login(&self, role: Role) -> Result<RedisConnectionInfo, Error> {
        let (login, name, file) = match &self.options.sentinel {
            Some(sentinel) if role == Role::Sentinel => {
                let mut login = RedisConnectionInfo::default();
                login = sentinel.username.iter().fold(login, RedisConnectionInfo::set_username);
                let password = sentinel.password.iter().map(Secret::expose);
                login = password.fold(login, RedisConnectionInfo::set_password);
                (login, "sentinel.password_file", &sentinel.password_file)
            }
            _ => (self.url.redis_settings().clone(), "password_file", &self.options.password_file),
        };
        // The client's name would need one more permission.
        let login = login.set_skip_set_lib_name();
        let Some(file) = file else { return Ok(login) };
        if login.password().is_some() {
            return Err(setting(name, "there is a password already; give only one"));
        }
        Ok(login.set_password(read_password(file).map_err(|error| setting(name, error))?.expose()))
    }
}

fn read(name: &str, file: &Path) -> Result<String, Error> {
    std::fs::read_to_string(file)
        .map_err(|error| setting(name, format_args!("cannot read {}: {error}", file.display())))
}

fn setting(name: &str, problem: impl std::fmt::Display) -> Error {
    Error::InvalidOption { option: name.to_owned(), problem: problem.to_string() }
}

/// The address of another server, reached as `known` is. An empty host means that of `known`.
pub(crate) fn beside(known: &ConnectionAddr, host: &str, port: u16) -> ConnectionAddr {
    let mut address = known.clone();
    match &mut address {
        ConnectionAddr::Tcp(own_host, own_port)
        | ConnectionAddr::TcpTls { host: own_host, port: own_port, .. } => {
            *own_port = port;
            if !host.is_empty() {
                host.clone_into(own_host);
            }
        }
        _ => address = ConnectionAddr::Tcp(host.to_owned(), port),
    }
    address
}

/// Parses `host:port` as the address of a server like the given one.
pub(crate) fn parse_beside(known: &ConnectionAddr, text: &str) -> Option<ConnectionAddr> {
    let (host, port) = text.rsplit_once(':').filter(|_| !text.contains(['/', '@']))?;
    Some(beside(known, host.trim_matches(['[', ']']), port.parse().ok()?))
}

/// The text of `file`, without the byte order mark and the line break that editors add.
fn read_password(file: &std::path::Path) -> Result<Secret, String> {
    let text = std::fs::read_to_string(file)
        .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    match text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']) {
        "" => Err(format!("{} is empty", file.display())),
        secret => Ok(secret.to_owned().into()),
    }
}
