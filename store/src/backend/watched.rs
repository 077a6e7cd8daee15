//! What a transaction reads before it writes rows without the guard.

/// The keys that a transaction depends on.
#[derive(Debug, Default)]
pub(crate) struct Watched {
    pub watermarks: Vec<Option<String>>,
    /// It changes whenever a checkpoint is taken over from the first release.
    pub era: String,
    /// A consumer of the first release, which raises no watermarks, has one of the checkpoints.
    pub has_first_release: bool,
}

/// Why the watermarks cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DirectObstacle {
    /// They are missing, or are for another partitioning or era. Only a scan makes them known.
    #[error("the stored rows have yet to be scanned")]
    Unknown,
    /// The store has no transactions.
    #[error("the store is in memory")]
    Memory,
    /// A transaction cannot span slots.
    #[error("Redis is a Cluster")]
    Cluster,
    /// The address leads to several servers.
    #[error("a second connection to Redis has reached another server")]
    OtherServer,
    /// It would leave the watermarks behind.
    #[error("a consumer of the first release has some of the partitions; upgrade it")]
    FirstRelease,
    /// Redis has refused a command of the transaction, with this reply.
    #[error("Redis has refused a transaction ({0}); allow +watch +multi +exec")]
    Refused(String),
}
