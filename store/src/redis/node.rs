//! The connection to one Redis server.

use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Cmd, ConnectionInfo, FromRedisValue, RedisError, Value};
use tokio::sync::OnceCell;

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer than the five seconds after which a blocked server starts to answer BUSY.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

/// Replies that mean "not now".
const PASSING: [&str; 11] = [
    "LOADING",
    "READONLY",
    "BUSY",
    "OOM",
    "CLUSTERDOWN",
    "MASTERDOWN",
    "TRYAGAIN",
    "NOREPLICAS",
    "MISCONF",
    "MOVED",
    "NOSCRIPT",
];

/// Connects once. After a failure the node is replaced, never reconnected.
pub(super) struct Node {
    info: ConnectionInfo,
    connection: OnceCell<MultiplexedConnection>,
}

impl Node {
    pub(super) fn new(info: ConnectionInfo) -> Self {
        Self { info, connection: OnceCell::new() }
    }

    pub(super) fn info(&self) -> &ConnectionInfo {
        &self.info
    }

    pub(super) fn address(&self) -> String {
        self.info.addr().to_string()
    }

    async fn connection(&self) -> Result<MultiplexedConnection, Error> {
        let connect = || async {
            let config = AsyncConnectionConfig::new()
                .set_connection_timeout(Some(CONNECT_TIMEOUT))
                .set_response_timeout(Some(RESPONSE_TIMEOUT));
            let client = redis::Client::open(self.info.clone())?;
            client.get_multiplexed_async_connection_with_config(&config).await
        };
        let connection = self.connection.get_or_try_init(connect).await;
        connection.cloned().map_err(|error| self.error(&error, false))
    }

    /// Runs a command that changes no key.
    pub(super) async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Error> {
        let reply = command.query_async(&mut self.connection().await?).await;
        reply.map_err(|error| self.error(&error, false))
    }

    /// Sends the commands at once. An error reply is one of the values.
    pub(super) async fn send(&self, pipeline: &redis::Pipeline) -> Result<Vec<Value>, Error> {
        let mut connection = self.connection().await?;
        let replies = connection.send_packed_commands(pipeline, 0, pipeline.len()).await;
        replies.map_err(|error| self.error(&error, true))
    }

    pub(super) fn error(&self, error: &RedisError, may_have_landed: bool) -> Error {
        let cause = match (error.code(), error.detail()) {
            (Some(code), Some(detail)) => format!("{code} {detail}"),
            _ => error.to_string(),
        };
        let passing = match error.code() {
            Some(code) => PASSING.contains(&code) || cause.contains("max number of clients"),
            None => error.kind() != redis::ErrorKind::AuthenticationFailed,
        };
        let address = self.address();
        if passing {
            Error::Unavailable { address, cause, may_have_landed }
        } else {
            Error::Refused { address, cause }
        }
    }
}
