//! The model of the checkpoint protocol on a single primary. It notices a loss exactly where the
//! real protocol does, so that the simulation is no safer than Redis.

use rand::Rng as _;

use super::Connection;
use super::server::Server;
use crate::{Checkpoint, Error, Log};

/// One reader's ownership of some checkpoints.
pub(crate) struct SimulatedLease {
    group: String,
    token: u64,
    /// How often the connection had broken when the checkpoints were read. A failover breaks it too.
    breaks: u64,
    /// The checkpoints that were read, until they are first written with `token`.
    found: Option<Vec<(Log, Option<Checkpoint>)>>,
    pub evicted: u64,
}

impl SimulatedLease {
    pub(crate) async fn read(
        connection: &Connection,
        group: &str,
        logs: &[Log],
    ) -> Result<(Self, Vec<Option<Checkpoint>>), Error> {
        let breaks = connection.breaks();
        let read = |server: &Server| {
            let found = logs.iter().map(|&log| Some(server.checkpoint(group, log)?.1));
            (found.collect::<Vec<_>>(), server.evicted)
        };
        let (checkpoints, evicted) = connection.read(read).await?;
        let token = connection.network.run(|state| state.random.random());
        let found = Some(logs.iter().copied().zip(checkpoints.clone()).collect());
        Ok((Self { group: group.to_owned(), token, breaks, found, evicted }, checkpoints))
    }

    pub(crate) async fn advance(
        &mut self,
        connection: &Connection,
        moves: &[(Log, Option<Checkpoint>)],
    ) -> Result<bool, Error> {
        let evicted = connection.read(|server| server.evicted).await?;
        if connection.breaks() != self.breaks {
            return Ok(false);
        }
        self.evicted = evicted;

        let is_check = moves.iter().all(|(_, to)| to.is_none());
        let (group, token) = (self.group.clone(), self.token);
        let (found, moves) = (self.found.clone(), moves.to_vec());
        let advance = move |server: &mut Server| {
            let passes = |&(log, to): &(Log, Option<Checkpoint>)| {
                let stored = server.checkpoint(&group, log);
                if stored.is_some_and(|(owner, _)| owner == token) {
                    return true;
                }
                let Some(found) = &found else { return false };
                let found = found.iter().find(|(own, _)| *own == log).and_then(|(_, it)| *it);
                let (Some(to), Some(found)) = (to, found) else { return true };
                stored.is_some_and(|(_, stored)| stored.offset >= to.offset.min(found.offset))
            };
            if !moves.iter().all(passes) {
                return false;
            }
            for (log, to) in moves {
                if let Some(to) = to {
                    server.set_checkpoint(&group, log, (token, to));
                }
            }
            true
        };
        let has_passed = connection.change(advance).await?;
        if has_passed && !is_check {
            self.found = None;
        }
        Ok(has_passed)
    }
}
