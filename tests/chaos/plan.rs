//! What a run does, from the variables that `scripts/chaos` sets. Without them it is the short form.

use std::path::PathBuf;
use std::str::FromStr;

use rand::SeedableRng;
use rand::rngs::StdRng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::support::Flavour;

/// A rebuild reads the whole topic, so a long run starts again after this many faults in a lane.
const FAULTS_IN_A_ROUND: usize = 34;
const FAULTS_FOR_EACH_OF_THE_SOURCE: usize = 50;

/// What a lane tests.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Standalone,
    Sentinel,
    Cluster,
    /// The benchmark's plain consumer, on standalone.
    Unguarded,
    /// The same under a few faults, expected to fail.
    Control,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Sentinel => "sentinel",
            Self::Cluster => "cluster",
            Self::Unguarded => "unguarded",
            Self::Control => "control",
        }
    }

    pub fn is_guarded(self) -> bool {
        !matches!(self, Self::Unguarded | Self::Control)
    }
}

pub struct Plan {
    pub seed: u64,
    pub roles: Vec<Role>,
    pub binary: PathBuf,
    pub rounds: usize,
    /// In each lane and round. `None` is each kind once.
    pub faults: Option<usize>,
    /// In each round.
    pub source_faults: usize,
    /// In each lane and round, at least.
    pub changes: usize,
}

pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(format!("CHAOS_{name}")).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("CHAOS_{name} cannot be {text:?}")))
}

impl Plan {
    pub fn from_environment() -> Self {
        let mut roles = vec![Role::Standalone, Role::Sentinel, Role::Cluster];
        if setting("UNGUARDED") == Some(true) {
            roles = vec![Role::Unguarded];
        } else if let Some(name) = setting::<String>("TOPOLOGY") {
            roles.retain(|role| role.name() == name);
            assert!(!roles.is_empty(), "there is no topology {name:?}");
        }
        let (faults, lanes) = (setting::<usize>("FAULTS"), roles.len());
        let rounds = faults.map_or(1, |faults| faults.div_ceil(lanes * FAULTS_IN_A_ROUND).max(1));
        let faults = faults.map(|faults| faults.div_ceil(lanes * rounds).max(1));
        if faults.is_none() && lanes > 1 {
            roles.push(Role::Control);
        }
        Self {
            seed: setting("SEED").unwrap_or(1),
            roles,
            binary: setting("BINARY").unwrap_or(env!("CARGO_BIN_EXE_ifnewer").into()),
            rounds,
            faults,
            source_faults: faults
                .map_or(3, |each| (each * lanes / FAULTS_FOR_EACH_OF_THE_SOURCE).max(1)),
            changes: setting::<usize>("CHANGES").unwrap_or(0).div_ceil(lanes * rounds),
        }
    }

    /// Separate streams keep the timing of one thread from changing the choices of another.
    pub fn random(&self, round: usize, lane: &str, purpose: &str) -> StdRng {
        let stream = format!("{round} {lane} {purpose}");
        StdRng::seed_from_u64(xxh3_64_with_seed(stream.as_bytes(), self.seed))
    }

    /// Every topology meets every flavour within three rounds.
    pub fn flavour(&self, round: usize, role: Role) -> Flavour {
        Flavour::ALL[(self.seed as usize % 3 + round + role as usize) % 3]
    }
}
