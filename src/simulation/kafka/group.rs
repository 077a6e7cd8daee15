//! The coordinator of one consumer group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::SliceRandom as _;
use tokio::time::Instant;

use crate::kafka::api::CommittedOffset;

pub(in crate::simulation) const SESSION_TIMEOUT: Duration = Duration::from_secs(6);

pub(super) type MemberId = u32;
pub(super) type ClientId = u32;

struct Member {
    client: ClientId,
    /// What it was given, and has not given back.
    owned: BTreeSet<i32>,
    /// What the last rebalance has decided for it.
    target: BTreeSet<i32>,
    /// The last rebalance in which it was given its partitions.
    generation: Option<u32>,
}

/// What a member must do next.
pub(super) enum Order {
    Assign(BTreeSet<i32>),
    Revoke(BTreeSet<i32>),
}

#[derive(Default)]
pub(super) struct Group {
    pub offsets: BTreeMap<i32, CommittedOffset>,
    /// The clients that send no heartbeats, and since when.
    pub silent: BTreeMap<ClientId, Instant>,
    /// Each rebalance takes all partitions away, and not only those that move.
    pub is_eager: bool,
    pub needs_rebalance: bool,
    members: BTreeMap<MemberId, Member>,
    last_member: MemberId,
    generation: u32,
}

impl Group {
    pub(super) fn join(&mut self, client: ClientId) -> MemberId {
        self.last_member += 1;
        let (owned, target) = Default::default();
        self.members.insert(self.last_member, Member { client, owned, target, generation: None });
        self.needs_rebalance = true;
        self.last_member
    }

    pub(super) fn leave(&mut self, member: MemberId) {
        self.needs_rebalance |= self.members.remove(&member).is_some();
    }

    pub(super) fn has(&self, member: MemberId) -> bool {
        self.members.contains_key(&member)
    }

    pub(super) fn size(&self) -> usize {
        self.members.len()
    }

    pub(super) fn assigned(&self) -> BTreeSet<i32> {
        self.members.values().flat_map(|member| member.owned.iter().copied()).collect()
    }

    /// Drops the members whose session has timed out, and shares the partitions anew if that is due.
    pub(super) fn coordinate(&mut self, partitions: usize, random: &mut StdRng) {
        let size = self.members.len();
        self.members.retain(|_, member| {
            self.silent.get(&member.client).is_none_or(|since| since.elapsed() < SESSION_TIMEOUT)
        });
        if !std::mem::take(&mut self.needs_rebalance) && self.members.len() == size {
            return;
        }
        self.generation += 1;
        let mut members: Vec<_> = self.members.values_mut().collect();
        members.shuffle(random);
        let size = members.len();
        for (index, member) in members.into_iter().enumerate() {
            member.target = (0..partitions as i32).skip(index).step_by(size).collect();
        }
    }

    /// A partition is assigned only after its last owner has given it back or was dropped.
    pub(super) fn next_order(&mut self, member: MemberId) -> Option<Order> {
        let taken = self.assigned();
        let member = self.members.get_mut(&member)?;
        if member.generation == Some(self.generation) {
            return None;
        }
        let surplus =
            if self.is_eager { member.owned.clone() } else { &member.owned - &member.target };
        if !surplus.is_empty() {
            return Some(Order::Revoke(surplus));
        }
        let lacking = &member.target - &member.owned;
        if !lacking.is_disjoint(&taken) {
            return None;
        }
        member.owned.extend(&lacking);
        member.generation = Some(self.generation);
        Some(Order::Assign(lacking))
    }

    pub(super) fn give_back(&mut self, member: MemberId, partition: i32) {
        if let Some(member) = self.members.get_mut(&member) {
            member.owned.remove(&partition);
        }
    }
}
