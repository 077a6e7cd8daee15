//! Publishing and subscribing. In a Cluster both use the primary of the channel's slot, so that a
//! batch's message needs no hop between nodes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use redis::aio::{PubSubSink, PubSubStream};
use redis::{RedisError, RedisResult};

use super::Redis;
use super::connection::dialer::Role;
use super::connection::node::Node;
use crate::Error;
use crate::slot::slot;

/// The means to check a subscription.
pub(crate) struct Subscriber {
    node: Arc<Node>,
    sink: PubSubSink,
}

pub(crate) async fn publish(redis: &Redis, channel: &str, message: &str) -> Result<(), Error> {
    redis.call(channel, redis::cmd("PUBLISH").arg(channel).arg(message)).await.map(drop)
}

/// The messages end when the connection does.
pub(crate) async fn subscribe(
    redis: &Redis,
    channel: &str,
) -> Result<(Subscriber, impl futures_util::Stream<Item = Vec<u8>> + use<>), Error> {
    let (topology, dialer) = (redis.discovery.confirmed().await?, &redis.discovery.dialer);
    let node = topology.primaries()[topology.owner(slot(channel))].clone();
    let client = dialer.client(&node.address, Role::Data)?;
    let subscribe = async {
        let (mut sink, stream): (_, PubSubStream) = client.get_async_pubsub().await?.split();
        sink.subscribe(channel).await.map(|()| (sink, stream))
    };
    let subscribed = in_time(&node, dialer.timeout(), subscribe).await;
    let (sink, stream) = subscribed.inspect_err(|_| redis.discovery.forget(&topology))?;
    Ok((Subscriber { node, sink }, stream.map(|message| message.get_payload_bytes().to_vec())))
}

/// Checks that the subscription answers, and that its server is still a primary.
pub(crate) async fn heartbeat(redis: &Redis, subscriber: &mut Subscriber) -> Result<(), Error> {
    let Subscriber { node, sink } = subscriber;
    in_time(node, redis.discovery.dialer.timeout(), sink.ping::<redis::Value>()).await?;
    redis.ping().await?;
    let topology = redis.discovery.current().await?;
    match topology.primaries().iter().any(|primary| primary.address == node.address) {
        true => Ok(()),
        false => Err(node.unavailable("it is no longer a primary", false)),
    }
}

/// The client library has no timeouts for subscriptions.
async fn in_time<T>(
    node: &Node,
    limit: Duration,
    call: impl Future<Output = RedisResult<T>>,
) -> Result<T, Error> {
    let timed_out = |_| RedisError::from(std::io::Error::from(std::io::ErrorKind::TimedOut));
    let reply = tokio::time::timeout(limit, call).await.map_err(timed_out).flatten();
    reply.map_err(|error| node.error(&error, false))
}
