//! Transactions that write rows without the guard, if the watermarks are still as they were read.
//!
//! `WATCH` belongs to a connection, so they have one of their own. It reaches the same server as the
//! checkpoints' connection, its breaks void claims as all others do, and it runs its own `WAIT`.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use redis::{Pipeline, Value};
use tokio::time::Instant;

use super::Redis;
use super::checkpoint::{ERA_FIELD, TOKEN_MARK};
use super::connection::node::Node;
use super::connection::topology::Topology;
use crate::backend::watched::{DirectObstacle, Watched};
use crate::metadata::checkpoint_key;
use crate::protocol::layout::PlainCommands;
use crate::protocol::script::Script;
use crate::protocol::watermark::Raise;
use crate::{Error, Log};

static READY: LazyLock<Script> = LazyLock::new(|| {
    let text = concat!(
        include_str!("../../protocol/lua/raise.lua"),
        include_str!("../../protocol/lua/ready.lua")
    );
    Script::new(text.into())
});

/// A server or a network may close a connection that has been idle for longer.
const LONGEST_IDLE: Duration = Duration::from_secs(20);

/// A connection for transactions. It must be dropped after an error, and if a call is cancelled.
pub(crate) struct TransactionConnection {
    node: Node,
    /// The connection that all other requests use.
    beside: Arc<Node>,
    is_in_multi: bool,
    last_used: Instant,
}

impl TransactionConnection {
    /// Returns `known` if it is still good, or else a new connection.
    pub(crate) async fn reuse_or_open(
        redis: &Redis,
        known: Option<Self>,
    ) -> Result<Result<Self, DirectObstacle>, Error> {
        let topology = redis.discovery.current().await?;
        if topology.is_cluster() {
            return Ok(Err(DirectObstacle::Cluster));
        }
        let beside = &topology.primaries()[0];
        let is_good =
            |it: &Self| Arc::ptr_eq(&it.beside, beside) && it.last_used.elapsed() < LONGEST_IDLE;
        match known.filter(is_good) {
            Some(known) => Ok(Ok(known)),
            None => Self::open(&topology).await.inspect_err(|_| redis.discovery.forget(&topology)),
        }
    }

    async fn open(topology: &Topology) -> Result<Result<Self, DirectObstacle>, Error> {
        let beside = topology.primaries()[0].clone();
        let node = beside.neighbour(beside.address.clone());
        let own = node.info(Some("server")).await?;
        if own.get("run_id") != beside.info(Some("server")).await?.get("run_id") {
            return Ok(Err(DirectObstacle::OtherServer));
        }
        Ok(Ok(Self { node, beside, is_in_multi: false, last_used: Instant::now() }))
    }

    /// Watches and reads the watermarks `keys`, and the checkpoints that `group` has for `logs`.
    ///
    /// It also begins the transaction. So no row is sent before Redis has accepted `MULTI`, without
    /// which the row would be written unguarded.
    pub(crate) async fn watch(
        &mut self,
        keys: &[String],
        group: &str,
        logs: &[Log],
    ) -> Result<Watched, Error> {
        let checkpoints = checkpoint_key(group, 0);
        let mut pipeline = Pipeline::with_capacity(5);
        if std::mem::replace(&mut self.is_in_multi, true) {
            pipeline.cmd("EXEC");
        }
        pipeline.cmd("WATCH").arg(keys).arg(&checkpoints).cmd("MGET").arg(keys);
        pipeline.cmd("HMGET").arg(&checkpoints).arg(ERA_FIELD);
        for log in logs {
            pipeline.arg(log.to_string());
        }
        let mut replies = self.send(pipeline.cmd("MULTI")).await?;
        let mut texts =
            replies.drain(pipeline.len() - 3..).map(redis::from_redis_value::<Vec<Option<String>>>);
        let (Some(Ok(watermarks)), Some(Ok(checkpoints))) = (texts.next(), texts.next()) else {
            return Err(self.node.refused("its watermarks are not text"));
        };
        let mut checkpoints = checkpoints.into_iter();
        Ok(Watched {
            watermarks,
            era: checkpoints.next().flatten().unwrap_or_default(),
            has_first_release: checkpoints.flatten().any(|text| !text.starts_with(TOKEN_MARK)),
        })
    }

    /// Runs `commands`, unless a watched key has changed. Returns whether they ran.
    pub(crate) async fn commit(&mut self, commands: PlainCommands) -> Result<bool, Error> {
        self.is_in_multi = false;
        let replies = self.send(commands.into_pipeline().cmd("EXEC")).await?;
        let has_run = replies.last() != Some(&Value::Nil);
        if has_run {
            self.node.await_replicas().await?;
        }
        Ok(has_run)
    }

    async fn send(&mut self, pipeline: &Pipeline) -> Result<Vec<Value>, Error> {
        self.last_used = Instant::now();
        let replies = self.node.send(pipeline).await?.into_iter().map(Value::extract_error);
        replies.collect::<Result<_, _>>().map_err(|error| self.node.error(&error, true))
    }
}

/// Makes the next request look for the primary again, as every other failure does.
pub(crate) async fn forget_primary(redis: &Redis) {
    if let Ok(topology) = redis.discovery.current().await {
        redis.discovery.forget(&topology);
    }
}

/// Applies `raises`, and replaces the header of the stray watermark `key` if it is still `from`.
pub(crate) async fn replace_header(
    redis: &Redis,
    key: &str,
    [from, to]: [&str; 2],
    raises: &[Raise],
) -> Result<bool, Error> {
    let mut command = redis::cmd("EVALSHA");
    command.arg(&READY.sha).arg(1 + raises.len()).arg(key);
    Raise::push_keys(raises, &mut command);
    Raise::push_arguments(raises, command.arg(from).arg(to));
    let topology = redis.discovery.current().await?;
    let reply = topology.primaries()[0].invoke(&READY, &command).await;
    Ok(reply.inspect_err(|_| redis.discovery.forget(&topology))? == Value::Int(1))
}
