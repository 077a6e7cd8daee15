//! What the test binaries share.
#![allow(dead_code, unused_imports, reason = "each binary uses a part")]

mod process;
mod proxy;
mod sentinels;
mod server;
mod shards;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

pub use process::Process;
pub use proxy::Proxy;
pub use sentinels::Sentinels;
pub use server::{Flavour, Redis, free_port};
pub use shards::Shards;

/// How long any wait may last. `TEST_PATIENCE` gives more seconds to a busy machine.
pub fn patience() -> Duration {
    Duration::from_secs(
        std::env::var("TEST_PATIENCE").map_or(90, |seconds| seconds.parse().unwrap()),
    )
}

/// Set by a test binary that starts servers of its own, in place of those in the environment.
pub static OWN_SERVICES: OnceLock<BTreeMap<String, String>> = OnceLock::new();

/// A variable that `scripts/services up` prints.
pub fn service(name: &str) -> String {
    let own = OWN_SERVICES.get().and_then(|own| own.get(name).cloned());
    own.or(std::env::var(name).ok()).unwrap_or_else(|| {
        panic!("{name} is not set: run scripts/test, or eval \"$(scripts/services up)\" first")
    })
}

/// A name that no other test uses, valid for a database, a slot and a topic.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{:08x}", rand::random::<u32>())
}

/// Retries until `attempt` succeeds, and panics with its last error if it never does.
pub fn eventually<T>(mut attempt: impl FnMut() -> Result<T, String>) -> T {
    let deadline = Instant::now() + patience();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(why) => assert!(Instant::now() < deadline, "after {:?}: {why}", patience()),
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Waits until `condition` holds.
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(|| condition().then_some(()).ok_or(format!("still waiting for {what}")));
}
