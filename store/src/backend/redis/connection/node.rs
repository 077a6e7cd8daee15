//! The connection to one Redis server.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt as _;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Cmd, ConnectionAddr, ErrorKind, FromRedisValue, RedisError, Value,
};
use tokio::sync::OnceCell;

use crate::backend::redis::connection::attempts::Attempts;
use crate::backend::redis::connection::dialer::{Dialer, Role};
use crate::backend::redis::connection::info::Info;
use crate::protocol::script::Script;
use crate::{Error, RefusalReason};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// The codes of temporary errors.
const PASSING: [&str; 11] = [
    "LOADING",
    "BUSY",
    "OOM",
    "CLUSTERDOWN",
    "TRYAGAIN",
    "NOREPLICAS",
    "MISCONF",
    "MOVED",
    "ASK",
    "NOSCRIPT",
    "UNBLOCKED",
];

/// The codes with which a server says that it is no longer the primary.
const DEMOTED: [&str; 3] = ["READONLY", "MASTERDOWN", "REDIRECT"];

/// Texts of temporary errors that have no code of their own.
const PASSING_ERRORS: [&str; 3] =
    ["max number of clients", "WAIT cannot be used with replica", "while the cluster is down"];

/// Connects once. After a failure the node is replaced, never reconnected.
pub(crate) struct Node {
    dialer: Arc<Dialer>,
    pub address: ConnectionAddr,
    role: Role,
    connection: OnceCell<MultiplexedConnection>,
    attempts: Attempts,
    is_broken: AtomicBool,
}

impl Node {
    pub(crate) fn new(dialer: &Arc<Dialer>, address: ConnectionAddr, role: Role) -> Self {
        let (connection, attempts, is_broken) = Default::default();
        Self { dialer: dialer.clone(), address, role, connection, attempts, is_broken }
    }

    /// Another server of the same kind.
    pub(crate) fn neighbour(&self, address: ConnectionAddr) -> Self {
        Self::new(&self.dialer, address, self.role)
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.is_broken.load(Relaxed)
    }

    async fn connection(&self) -> Result<MultiplexedConnection, Error> {
        if let Some(connection) = self.connection.get() {
            return Ok(connection.clone());
        }
        let connect = || async {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(CONNECT_TIMEOUT.min(self.dialer.timeout())))
                .set_response_timeout(Some(self.dialer.timeout()));
            let client = self.dialer.client(&self.address, self.role)?;
            let connection = client.get_multiplexed_async_connection_with_config(&config).await;
            connection.map_err(|error| self.error(&error, false))
        };
        self.attempts.make(self.connection.get_or_try_init(connect)).boxed().await.cloned()
    }

    /// Runs a command that changes no key.
    pub(crate) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        let reply = command.query_async(&mut self.connection().await?).await;
        reply.map_err(|error| self.error(&error, false))
    }

    /// The default sections, or this one.
    pub(crate) async fn info(&self, section: Option<&str>) -> Result<Info, Error> {
        self.query(redis::cmd("INFO").arg(section)).await.map(Info)
    }

    /// Runs `command`, which calls `script`, on this server whatever its keys.
    pub(crate) async fn invoke(&self, script: &Script, command: &Cmd) -> Result<Value, Error> {
        let mut connection = self.connection().await?;
        let mut reply = command.query_async(&mut connection).await;
        if reply.as_ref().is_err_and(|error| error.code() == Some("NOSCRIPT")) {
            self.query::<()>(&script.load()).await?;
            reply = command.query_async(&mut connection).await;
        }
        reply.map_err(|error| self.error(&error, true))
    }

    /// Sends the commands at once. An error reply is one of the values.
    pub(crate) async fn send(&self, pipeline: &redis::Pipeline) -> Result<Vec<Value>, Error> {
        let mut connection = self.connection().await?;
        let replies = connection.send_packed_commands(pipeline, 0, pipeline.len()).await;
        replies.map_err(|error| self.error(&error, true))
    }

    /// Waits until `wait_replicas` have what this connection has written.
    pub(crate) async fn await_replicas(&self) -> Result<(), Error> {
        let wanted = self.dialer.options.wait_replicas;
        if wanted == 0 {
            return Ok(());
        }
        // WAIT holds up the connection, and several may be queued on it.
        let patience = (self.dialer.timeout().as_millis() as u64 / 10).max(1);
        let mut connection = self.connection().await?;
        let reply = redis::cmd("WAIT").arg(wanted).arg(patience).query_async(&mut connection).await;
        match reply.map_err(|error| self.error(&error, true))? {
            count if wanted <= count => Ok(()),
            count => Err(self.unavailable(
                format!("{count} replicas have the write, and wait_replicas is {wanted}"),
                true,
            )),
        }
    }

    pub(crate) fn unavailable(&self, cause: impl Into<String>, may_have_landed: bool) -> Error {
        let address = self.address.to_string();
        Error::Unavailable { address, cause: cause.into(), may_have_landed }
    }

    pub(crate) fn refused(&self, cause: impl Into<String>) -> Error {
        Error::Refused {
            address: self.address.to_string(),
            cause: cause.into(),
            reason: RefusalReason::Other,
        }
    }

    pub(crate) fn error(&self, error: &RedisError, may_have_landed: bool) -> Error {
        let cause = match (error.code(), error.detail()) {
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        };
        match error.code() {
            Some(code) if PASSING.contains(&code) => {}
            Some(code) if DEMOTED.contains(&code) => self.give_up(),
            Some(_) if PASSING_ERRORS.iter().any(|text| cause.contains(text)) => self.give_up(),
            Some(code) => {
                let reason = match code {
                    "WRONGTYPE" => RefusalReason::WrongType,
                    "NOPERM" if cause.contains("key") => RefusalReason::KeyPermission,
                    _ => RefusalReason::Other,
                };
                return Error::Refused { address: self.address.to_string(), cause, reason };
            }
            None if error.kind() == ErrorKind::AuthenticationFailed => {
                return self.refused(format!("{cause}; check the user and the password"));
            }
            None => {
                self.give_up();
                if let Some(advice) = tls_advice(&cause) {
                    return self.refused(format!("{cause}; {advice}"));
                }
            }
        }
        self.unavailable(cause, may_have_landed)
    }

    fn give_up(&self) {
        let is_news = self.connection.initialized() && !self.is_broken.swap(true, Relaxed);
        if is_news && self.role == Role::Data {
            self.dialer.breaks.fetch_add(1, Relaxed);
        }
    }
}

/// Gives advice for lasting failures of TLS. The client library passes on only their text.
fn tls_advice(cause: &str) -> Option<&'static str> {
    [
        ("invalid peer certificate", "check ca_file, and that the certificate names this host"),
        ("received fatal alert", "check cert_file and key_file"),
        ("received corrupt message", "this port does not speak TLS, so write redis://"),
    ]
    .into_iter()
    .find_map(|(sign, advice)| cause.contains(sign).then_some(advice))
}
