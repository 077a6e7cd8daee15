//! The faults of one lane. One that needs a write to do harm waits for it. None waits for recovery.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::thread::sleep;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::fleet::Fleet;
use crate::log::Log;
use crate::plan::Role;
use crate::support::{Redis, Shards, wait_for};
use crate::tap;
use crate::target::{Target, Topology};
use Fault::*;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    KillConsumer,
    PauseConsumer,
    ScaleOut,
    ScaleIn,
    Cut,
    LoseReply,
    LoseReplySilently,
    Fill,
    Flush,
    FlushIdle,
    FlushUnattended,
    RestartEmpty,
    RestartOld,
    Failover,
    LossyFailover,
    KillSentinel,
    Reshard,
    ReshardAndLose,
    Grow,
    Shrink,
    AddPartition,
    Compact,
    ExpireOffsets,
    DeleteKeys,
}

/// Each kind's name and weight.
const KINDS: [(Fault, &str, usize); 24] = [
    (KillConsumer, "consumer killed", 6),
    (PauseConsumer, "consumer paused past its group timeout", 4),
    (ScaleOut, "scaled out", 3),
    (ScaleIn, "scaled in", 3),
    (Cut, "connections cut", 6),
    (LoseReply, "reply to a write lost, then a cut", 6),
    (LoseReplySilently, "reply to a write lost, then silence", 1),
    (Fill, "Redis full", 3),
    (Flush, "flush while busy", 1),
    (FlushIdle, "flush while idle", 1),
    (FlushUnattended, "flush while no consumer runs", 1),
    (RestartEmpty, "Redis killed, back empty", 1),
    (RestartOld, "Redis killed, back from an old RDB", 4),
    (Failover, "primary killed, replica promoted", 2),
    (LossyFailover, "primary killed, lagging replica promoted", 4),
    (KillSentinel, "sentinel killed", 2),
    (Reshard, "slots moved", 5),
    (ReshardAndLose, "slots moved, then lost in a failover", 2),
    (Grow, "primary added", 2),
    (Shrink, "primary removed", 2),
    (AddPartition, "partition added", 2),
    (Compact, "compaction turned on", 1),
    (ExpireOffsets, "offsets expired", 2),
    (DeleteKeys, "keys deleted by hand", 2),
];

impl Fault {
    pub fn name(self) -> &'static str {
        KINDS.iter().find(|kind| kind.0 == self).unwrap().1
    }

    fn suits(self, role: Role) -> bool {
        match self {
            Failover | LossyFailover => matches!(role, Role::Sentinel | Role::Cluster),
            KillSentinel => role == Role::Sentinel,
            Reshard | ReshardAndLose | Grow | Shrink => role == Role::Cluster,
            AddPartition | Compact | ExpireOffsets | DeleteKeys => role.is_guarded(),
            // It would wait for ever.
            LoseReplySilently => role.is_guarded(),
            _ => true,
        }
    }

    /// The short form has no time for every fault in every lane. The topology makes no difference
    /// to these.
    fn is_left_to_standalone(self) -> bool {
        matches!(self, ScaleOut | ScaleIn | AddPartition | Compact | ExpireOffsets | DeleteKeys)
    }

    /// Whether Redis keeps all its keys, each on its server.
    pub fn leaves_keys_alone(self) -> bool {
        matches!(
            self,
            KillConsumer
                | PauseConsumer
                | ScaleOut
                | ScaleIn
                | Cut
                | LoseReply
                | LoseReplySilently
                | Fill
                | KillSentinel
                | AddPartition
                | Compact
                | ExpireOffsets
        )
    }

    /// `count` faults by weight, or else each kind once.
    pub fn schedule(role: Role, count: Option<usize>, random: &mut StdRng) -> Vec<Self> {
        let mut kinds: Vec<_> = KINDS.iter().filter(|kind| kind.0.suits(role)).collect();
        match count {
            _ if role == Role::Control => vec![KillConsumer, PauseConsumer, KillConsumer, Flush],
            Some(count) => (0..count)
                .map(|_| kinds.choose_weighted(random, |kind| kind.2).unwrap().0)
                .collect(),
            None => {
                kinds.shuffle(random);
                let has_all = !matches!(role, Role::Sentinel | Role::Cluster);
                let faults = kinds.iter().map(|kind| kind.0);
                faults.filter(|fault| has_all || !fault.is_left_to_standalone()).collect()
            }
        }
    }

    /// `busy_keys` are those that are being written. Returns the fault that it has injected, which
    /// is another one if this one cannot happen now.
    pub fn inject(
        self,
        target: &mut Target,
        fleet: &Mutex<Fleet>,
        log: &Log,
        busy_keys: &[String],
        random: &mut StdRng,
    ) -> Self {
        let fleet = || fleet.lock().unwrap();
        // An added primary has no replica, and may have no keys that are being written.
        let primaries = match self {
            Cut | Flush | FlushIdle | FlushUnattended | RestartEmpty | Reshard => &target.primaries,
            _ => target.first_primaries(),
        };
        let (choice, primary) = (random.random_range(0..60), *primaries.choose(random).unwrap());
        let a_while = Duration::from_millis(random.random_range(0..1200));
        let (node, proxy) = (&target.nodes()[primary], target.proxy(primary));
        match self {
            KillConsumer => fleet().kill_and_replace(choice),
            PauseConsumer => fleet().pause(choice, Duration::from_secs(1) + a_while * 2),
            ScaleOut => fleet().add(),
            ScaleIn => fleet().retire(choice),
            Cut => {
                proxy.cut();
                sleep(a_while / 2);
                proxy.mend();
            }
            LoseReply | LoseReplySilently => {
                let swallowed = proxy.swallowed();
                proxy.drop_replies_after("\"stamp\":");
                wait_for("a write's reply", || proxy.swallowed() > swallowed);
                if self == LoseReply {
                    proxy.cut();
                }
                proxy.mend();
            }
            Fill => {
                let refusals = node.info("errorstat_OOM");
                node.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
                wait_for("a refused write", || node.info("errorstat_OOM") != refusals);
                sleep(a_while / 2);
                node.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            Flush | FlushIdle => node.run(&["FLUSHALL"]),
            FlushUnattended => {
                fleet().kill_all();
                node.run::<()>(&["FLUSHALL"]);
                fleet().fill();
            }
            RestartEmpty => {
                target.delete_snapshot(primary);
                target.restart(primary);
            }
            RestartOld => {
                // Refused while a replica is getting its copy.
                wait_for("a snapshot", || node.try_run::<()>(&["SAVE"]).is_ok());
                await_rows_written(node, a_while);
                target.restart(primary);
            }
            Failover | LossyFailover | ReshardAndLose => {
                let heir = target.choose_heir(primary);
                if self != Failover {
                    target.nodes()[heir].stop_replicating();
                }
                match (self, &target.topology) {
                    (ReshardAndLose, Topology::Cluster(rig)) => {
                        reshard(rig, primary, busy_keys, random)
                    }
                    (LossyFailover, _) => await_rows_written(&target.nodes()[primary], a_while),
                    _ => {}
                }
                target.fail_over(primary, heir);
            }
            KillSentinel | Reshard => match &mut target.topology {
                Topology::Sentinel(rig) => rig.restart_sentinel(choice % 3),
                Topology::Cluster(rig) => reshard(rig, primary, busy_keys, random),
                Topology::Standalone(_) => unreachable!("neither suits it"),
            },
            Grow | Shrink => {
                // A third of the resizings happen while no consumer runs.
                if choice % 3 == 0 {
                    fleet().retire_all();
                }
                let has_grown = target.has_grown();
                if has_grown {
                    target.remove_added_primary(primary);
                } else {
                    let added = target.add_primary();
                    reshard(target.cluster(), added, busy_keys, random);
                }
                fleet().fill();
                return if has_grown { Shrink } else { Grow };
            }
            AddPartition => {
                if !log.add_partition() {
                    fleet().kill_and_replace(choice);
                    return KillConsumer;
                }
            }
            Compact if log.is_compacted() => {
                fleet().kill_and_replace(choice);
                return KillConsumer;
            }
            Compact => log.compact(),
            ExpireOffsets => {
                let mut fleet = fleet();
                fleet.retire_all();
                log.expire_offsets(&fleet.group);
                fleet.fill();
            }
            DeleteKeys => {
                for &primary in &target.primaries {
                    tap::delete_by_hand(&target.nodes()[primary]);
                }
            }
        }
        self
    }
}

/// Waits for a write of rows, and then `longer`, in which the consumers may commit it.
fn await_rows_written(node: &Redis, longer: Duration) {
    let calls = || {
        let statistics: redis::InfoDict = node.run(&["INFO", "commandstats"]);
        ["cmdstat_mset", "cmdstat_set"].map(|command| statistics.get::<String>(command))
    };
    let before = calls();
    wait_for("a write", || calls() != before);
    sleep(longer);
}

/// Moves the slots of some busy keys, and at times of checkpoints, leaving them half moved for a while.
fn reshard(rig: &Shards, to: usize, busy_keys: &[String], random: &mut StdRng) {
    rig.await_agreement();
    let mut keys = busy_keys.to_vec();
    if random.random_bool(0.5) {
        for primary in rig.primaries() {
            let checkpoints: Vec<String> =
                rig.nodes[primary].run(&["KEYS", "ifnewer:checkpoint:*"]);
            keys.extend(checkpoints.into_iter().min());
        }
    }
    let mut slots: BTreeSet<_> = keys.iter().map(|key| rig.slot_of(key)).collect();
    slots.retain(|&slot| rig.owner(slot) != to);
    let moves: Vec<_> = slots.iter().map(|&slot| (slot, rig.begin_move(slot, to))).collect();
    for &(slot, from) in &moves {
        rig.move_keys(slot, from, to, 1);
    }
    sleep(Duration::from_millis(random.random_range(200..800)));
    for (slot, from) in moves {
        while rig.move_keys(slot, from, to, 100) > 0 {}
        rig.finish_move(slot, to);
    }
    rig.await_agreement();
}
