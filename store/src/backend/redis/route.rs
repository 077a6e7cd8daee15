//! Cuts a batch into commands, pipelines them to every primary at once, and follows redirects.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use redis::{Cmd, Pipeline, RedisError, Value};

use super::Redis;
use super::connection::dialer::parse_beside;
use super::connection::node::Node;
use super::connection::topology::Topology;
use crate::Error;
use crate::backoff::doubling;
use crate::protocol::script::Script;
use crate::slot::slot;

/// How often a batch follows slots that are on the move before it gives up.
const ROUNDS: u64 = 8;

/// The first three rounds have no pause between them.
const FIRST_PAUSE: Duration = Duration::from_millis(16);
const LONGEST_PAUSE: Duration = Duration::from_millis(256);

/// A batch of keys that can be cut into commands.
pub(crate) trait Request: Sync {
    fn len(&self) -> usize;

    fn key(&self, index: usize) -> &str;

    /// The command for the first few of `waiting`, and how many those are. It may reorder them.
    fn take(&self, waiting: &mut [usize]) -> (usize, Cmd);

    /// The script that the commands call.
    fn script(&self) -> Option<&'static Script>;

    /// Whether the replicas are waited for.
    fn is_write(&self) -> bool {
        false
    }
}

/// One command about one key.
struct Call<'a>(&'a str, &'a Cmd);

impl Request for Call<'_> {
    fn len(&self) -> usize {
        1
    }

    fn key(&self, _: usize) -> &str {
        self.0
    }

    fn take(&self, _: &mut [usize]) -> (usize, Cmd) {
        (1, self.1.clone())
    }

    fn script(&self) -> Option<&'static Script> {
        None
    }
}

/// The commands for one node, and the keys that each carries.
#[derive(Default)]
struct NodeBatch {
    pipeline: Pipeline,
    indexes: Vec<usize>,
    calls: Vec<Range<usize>>,
}

impl NodeBatch {
    fn add(&mut self, request: &impl Request, group: impl Iterator<Item = usize>) {
        let mut start = self.indexes.len();
        self.indexes.extend(group);
        while start < self.indexes.len() {
            let (taken, command) = request.take(&mut self.indexes[start..]);
            self.pipeline.add_command(command);
            self.calls.push(start..start + taken);
            start += taken;
        }
    }
}

fn batches(
    topology: &Topology,
    request: &impl Request,
    pending: &[usize],
    singly: bool,
) -> Vec<NodeBatch> {
    let mut batches: Vec<NodeBatch> =
        topology.primaries().iter().map(|_| NodeBatch::default()).collect();
    if topology.is_cluster() {
        let mut slots: Vec<_> = pending.iter().map(|&at| (slot(request.key(at)), at)).collect();
        slots.sort_unstable();
        for group in slots.chunk_by(|a, b| a.0 == b.0 && !singly) {
            batches[topology.owner(group[0].0)].add(request, group.iter().map(|&(_, at)| at));
        }
    } else {
        batches[0].add(request, pending.iter().copied());
    }
    batches
}

/// What one round leaves to do.
#[derive(Default)]
struct Rest {
    again: Vec<usize>,
    cause: Option<Error>,
    slots_moved: bool,
    /// A slot is half moved, so that its keys must go one by one.
    migrating: bool,
}

impl Redis {
    /// Runs `command` on the primary of `key`.
    pub(crate) async fn call(&self, key: &str, command: &Cmd) -> Result<Value, Error> {
        let mut answer = Value::Nil;
        self.route(&Call(key, command), |_, reply| answer = reply).await.map(|()| answer)
    }

    /// Runs `request`, and hands each command's reply to `absorb` with the indexes of its keys.
    pub(crate) async fn route(
        &self,
        request: &impl Request,
        mut absorb: impl FnMut(&[usize], Value),
    ) -> Result<(), Error> {
        let mut rest = Rest { again: (0..request.len()).collect(), ..Rest::default() };
        let mut answered = false;
        let mut absorb = |indexes: &[usize], reply| {
            answered = true;
            absorb(indexes, reply);
        };
        let mut pauses = doubling(FIRST_PAUSE, LONGEST_PAUSE);
        for round in 0..ROUNDS {
            if rest.again.is_empty() {
                return Ok(());
            }
            if round > 2 {
                tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
            }
            match self.round(request, &rest, &mut absorb).await {
                Ok(next) => rest = next,
                Err(error) => {
                    rest.cause = Some(error);
                    break;
                }
            }
        }
        match rest.cause {
            Some(error) if answered => Err(error.after_a_write()),
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    async fn round(
        &self,
        request: &impl Request,
        last: &Rest,
        absorb: &mut impl FnMut(&[usize], Value),
    ) -> Result<Rest, Error> {
        let topology = self.discovery.current().await?;
        let batches = batches(&topology, request, &last.again, last.migrating);
        let busy = || {
            topology.primaries().iter().zip(&batches).filter(|(_, batch)| !batch.calls.is_empty())
        };
        let replies =
            join_all(busy().map(|(node, batch)| send(node, request, &batch.pipeline))).await;

        let mut rest = Rest { migrating: last.migrating, ..Rest::default() };
        let mut failure = None;
        for ((node, batch), replies) in busy().zip(replies) {
            let sorted = match replies {
                Ok(replies) => rest.sort_out(node, request, batch, replies, absorb).await,
                Err(error) => Err(error),
            };
            failure = sorted.err().or(failure);
        }
        if failure.is_some() || rest.slots_moved {
            self.discovery.forget(&topology);
        }
        rest.again.sort_unstable();
        failure.map_or(Ok(rest), Err)
    }
}

impl Rest {
    async fn sort_out(
        &mut self,
        node: &Node,
        request: &impl Request,
        batch: &NodeBatch,
        replies: Vec<Value>,
        absorb: &mut impl FnMut(&[usize], Value),
    ) -> Result<(), Error> {
        let mut script_loaded = false;
        let mut failure = None;
        let mut importing: Option<Node> = None;
        for ((call, reply), command) in
            batch.calls.iter().zip(replies).zip(batch.pipeline.cmd_iter())
        {
            let indexes = &batch.indexes[call.clone()];
            let mut reply = reply.extract_error();
            if let Err(error) = &reply
                && let (Some("ASK"), Some((address, _))) = (error.code(), error.redirect_node())
                && let Some(target) = parse_beside(&node.address, address)
            {
                importing.take_if(|known| known.address != target);
                let target = importing.get_or_insert_with(|| node.neighbour(target));
                reply = ask(target, request, command).await?;
            }
            let error = match reply {
                Ok(reply) => {
                    absorb(indexes, reply);
                    continue;
                }
                Err(error) => error,
            };
            match (error.code(), request.script()) {
                (Some("NOSCRIPT"), Some(_)) if script_loaded => {}
                (Some("NOSCRIPT"), Some(script)) => {
                    node.query::<()>(&script.load()).await?;
                    script_loaded = true;
                }
                (Some("MOVED"), _) => self.slots_moved = true,
                (Some("TRYAGAIN"), _) => self.migrating = true,
                _ => failure = Some(node.error(&error, false)),
            }
            self.cause.get_or_insert_with(|| node.error(&error, false));
            self.again.extend(indexes);
        }
        failure.map_or(Ok(()), Err)
    }
}

async fn send(
    node: &Node,
    request: &impl Request,
    pipeline: &Pipeline,
) -> Result<Vec<Value>, Error> {
    let replies = node.send(pipeline).await?;
    if request.is_write() && replies.iter().any(|reply| !matches!(reply, Value::ServerError(_))) {
        node.await_replicas().await?;
    }
    Ok(replies)
}

/// Runs one command on the node that is importing its slot.
async fn ask(
    node: &Node,
    request: &impl Request,
    command: &Cmd,
) -> Result<Result<Value, RedisError>, Error> {
    let mut pipeline = Pipeline::new();
    if let Some(script) = request.script() {
        pipeline.add_command(script.load());
    }
    pipeline.cmd("ASKING").add_command(command.clone());
    Ok(send(node, request, &pipeline).await?.pop().unwrap_or(Value::Nil).extract_error())
}
