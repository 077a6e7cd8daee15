//! Checkpoints in Redis.
//!
//! Each primary has a hash with a field for each log. Replication and snapshots keep a server's
//! writes in order, so whatever state still has a checkpoint has the writes before it, provided that
//! the same server took both. A survey of the servers before every move makes sure of that.

mod identity;
mod primaries;

use std::sync::LazyLock;

use foldhash::HashMap;
use futures_util::future::join_all;
use redis::Value;

use self::primaries::survey_primaries;
use self::primaries::{Primaries, Shard};
use super::Redis;
use crate::metadata::{anchors_key, checkpoint_key};
use crate::protocol::script::Script;
use crate::{Checkpoint, Error, Log};

static ADVANCE: LazyLock<Script> =
    LazyLock::new(|| Script::new(include_str!("../../../protocol/lua/advance.lua").into()));

/// Begins the token of every reader that raises watermarks.
pub(super) const TOKEN_MARK: char = '0';
/// The field, beside the checkpoints, that changes when one is taken over from the first release.
pub(super) const ERA_FIELD: &str = "era";

/// The text is `token offset time servers layout`, and the last is `-` while a slot moves.
fn parse(text: &str) -> Option<(Checkpoint, u64, Option<u64>)> {
    let [_, offset, time, servers, layout] = text.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let checkpoint = Checkpoint { offset: offset.parse().ok()?, time_ms: time.parse().ok()? };
    Some((checkpoint, servers.parse().ok()?, layout.parse().ok()))
}

/// One reader's ownership of some checkpoints.
pub(crate) struct CheckpointLease {
    group: String,
    token: String,
    /// The servers as they were last seen.
    seen: Primaries,
    /// The servers on which the checkpoints were last written. None until they are first.
    placed: Option<Primaries>,
    /// What each log's checkpoint is known to be.
    known: HashMap<Log, Checkpoint>,
}

pub(crate) async fn read_checkpoints(
    redis: &Redis,
    group: &str,
    logs: &[Log],
) -> Result<(CheckpointLease, Vec<Option<Checkpoint>>), Error> {
    let seen = survey_primaries(redis).await?;
    let anchors: Vec<Vec<u16>> = if seen.is_cluster {
        let lists = fields(redis, &anchors_key(group), logs).await?;
        let list = |text: String| text.split(' ').flat_map(str::parse).collect();
        lists.into_iter().map(|text| text.map(list).unwrap_or_default()).collect()
    } else {
        vec![vec![0]; logs.len()]
    };
    let mut texts = HashMap::default();
    for &anchor in anchors.iter().flatten() {
        if let std::collections::hash_map::Entry::Vacant(place) = texts.entry(anchor) {
            place.insert(fields(redis, &checkpoint_key(group, anchor), logs).await?);
        }
    }
    let (servers, layout) = (seen.servers(), seen.layout());
    let mut earlier_servers: Vec<_> =
        texts.values().flatten().flatten().filter_map(|text| Some(parse(text)?.1)).collect();
    earlier_servers.sort_unstable();
    earlier_servers.dedup();
    earlier_servers.retain(|earlier| seen.is_cluster && *earlier != servers);
    let rosters: Vec<_> = earlier_servers.iter().map(|earlier| roster_field(*earlier)).collect();
    let rosters = fields(redis, &anchors_key(group), &rosters).await?;
    let mut intact_servers = vec![servers];
    for (earlier, roster) in earlier_servers.into_iter().zip(rosters) {
        if let Some(roster) = roster
            && seen.is_resized_from(&roster).await?
        {
            intact_servers.push(earlier);
        }
    }
    let lowest = |(at, anchors): (usize, &Vec<u16>)| {
        let each = anchors.iter().map(|anchor| {
            let (checkpoint, its_servers, its_layout) = parse(texts[anchor][at].as_ref()?)?;
            // A key that moved between shards can be lost in a failover, however old it is.
            let is_sound =
                intact_servers.contains(&its_servers) || layout.is_some() && its_layout == layout;
            is_sound.then_some(checkpoint)
        });
        each.min().flatten()
    };
    let found: Vec<_> = anchors.iter().enumerate().map(lowest).collect();
    let known = logs.iter().zip(&found).filter_map(|(log, found)| Some((*log, (*found)?)));
    let token = format!("{TOKEN_MARK}{}", rand::random::<u64>());
    let (group, known) = (group.to_owned(), known.collect());
    Ok((CheckpointLease { group, token, seen, placed: None, known }, found))
}

/// The field, beside the logs' lists of anchors, that says which primaries have this digest.
fn roster_field(servers: u64) -> String {
    format!("primaries {servers}")
}

async fn fields(
    redis: &Redis,
    key: &str,
    names: &[impl ToString],
) -> Result<Vec<Option<String>>, Error> {
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let mut command = redis::cmd("HMGET");
    command.arg(key).arg(names.iter().map(ToString::to_string).collect::<Vec<_>>());
    let texts = redis::from_redis_value(redis.call(key, &command).await?);
    Ok(texts.unwrap_or_else(|_| vec![None; names.len()]))
}

impl CheckpointLease {
    /// Writes the checkpoints that are given, and checks those that are not. False if Redis may
    /// have lost a write since they were read, or another reader has taken them.
    pub(crate) async fn advance(
        &mut self,
        redis: &Redis,
        moves: &[(Log, Option<Checkpoint>)],
    ) -> Result<bool, Error> {
        let now = survey_primaries(redis).await?;
        if !now.continues(&self.seen) {
            return Ok(false);
        }
        self.seen = now;
        let is_placed = self.placed.as_ref().is_some_and(|placed| {
            (placed.servers(), placed.layout(), anchors(placed))
                == (self.seen.servers(), self.seen.layout(), anchors(&self.seen))
        });
        let is_check = moves.iter().all(|(_, to)| to.is_none());
        let due = |(log, to): &(Log, Option<Checkpoint>)| {
            (*log, to.filter(|to| !is_placed || self.known.get(log) != Some(to)))
        };
        let moves: Vec<_> = moves.iter().map(due).collect();
        if self.seen.is_cluster && !is_placed && !is_check {
            let key = anchors_key(&self.group);
            let mut command = redis::cmd("HSET");
            command.arg(&key).arg(roster_field(self.seen.servers())).arg(self.seen.roster());
            redis.call(&key, &command).await?;
        }
        let replies = join_all(self.seen.shards.iter().map(|shard| self.tell(shard, &moves))).await;
        if replies.contains(&Ok(false)) {
            return Ok(false);
        }
        replies.into_iter().try_for_each(|reply| reply.map(drop))?;
        if is_check {
            return Ok(true);
        }
        if self.seen.is_cluster && !is_placed {
            let (key, list) = (anchors_key(&self.group), anchors(&self.seen).join(" "));
            let mut command = redis::cmd("HSET");
            command.arg(&key);
            moves.iter().for_each(|(log, _)| _ = command.arg(log.to_string()).arg(&list));
            redis.call(&key, &command).await?;
        }
        self.known.extend(moves.iter().filter_map(|(log, to)| Some((*log, (*to)?))));
        self.placed = Some(self.seen.clone());
        Ok(true)
    }

    /// Moves one primary's checkpoints, on the same connection that answered the survey.
    async fn tell(
        &self,
        shard: &Shard,
        moves: &[(Log, Option<Checkpoint>)],
    ) -> Result<bool, Error> {
        let has_checkpoints = self.placed.as_ref().map(|placed| {
            placed.past_of(shard).is_some_and(|before| before.anchor == shard.anchor)
        });
        let layout = self.seen.layout().map_or_else(|| "-".into(), |layout| layout.to_string());
        let mut command = redis::cmd("EVALSHA");
        command
            .arg(&ADVANCE.sha)
            .arg(1)
            .arg(checkpoint_key(&self.group, shard.anchor))
            .arg(&self.token);
        for (log, to) in moves {
            let condition = match (has_checkpoints, to, self.known.get(log)) {
                (Some(true), ..) => "own".into(),
                // Only here can a flush since the reading have escaped the survey.
                (None, Some(to), Some(found)) if !self.seen.is_cluster => {
                    to.offset.min(found.offset).to_string()
                }
                _ => String::new(),
            };
            let text = to.map(|Checkpoint { offset, time_ms }| {
                format!("{} {offset} {time_ms} {} {layout}", self.token, self.seen.servers())
            });
            command.arg(log.to_string()).arg(condition).arg(text.unwrap_or_default());
        }
        let has_passed = shard.node.invoke(&ADVANCE, &command).await? == Value::Int(1);
        if has_passed && moves.iter().any(|(_, to)| to.is_some()) {
            shard.node.await_replicas().await?;
        }
        Ok(has_passed)
    }

    pub(crate) fn evictions(&self) -> Result<u64, Error> {
        self.seen.shards.iter().map(|shard| shard.evicted.clone()).sum()
    }
}

fn anchors(survey: &Primaries) -> Vec<String> {
    let mut anchors: Vec<_> = survey.shards.iter().map(|shard| shard.anchor.to_string()).collect();
    anchors.sort_unstable();
    anchors
}
