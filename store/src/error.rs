use ifnewer_core::Conflict;

/// A call that failed as a whole.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Redis cannot serve the call now. Sending the same versioned writes again is safe.
    #[error("Redis at {address} is unavailable: {cause}")]
    Unavailable {
        /// The node that failed.
        address: String,
        /// What went wrong.
        cause: String,
        /// Whether some of the call's writes may have been applied.
        may_have_landed: bool,
    },
    /// Redis refused the credentials or the command. Someone has to change a setting.
    #[error("Redis at {address} refused the request: {cause}")]
    Refused {
        /// The node that refused.
        address: String,
        /// Its reply.
        cause: String,
        /// The kind of refusal.
        reason: RefusalReason,
    },
    /// The URL cannot be used. The message never repeats it, as it may hold a password.
    #[error(
        "not a Redis URL ({0}); write redis://[[user]:password@]host[:port][/db], or \
         rediss:// for TLS, with any / ? # @ % in the password percent-encoded"
    )]
    Url(String),
    /// One of the [`RedisOptions`](crate::RedisOptions) cannot be used.
    #[error("{option}: {problem}")]
    InvalidOption {
        /// Its name, such as `sentinel.nodes`.
        option: String,
        /// What is wrong, and how to correct it.
        problem: String,
    },
    /// The call does not suit how the keys are declared or written. The message says what to change.
    #[error("{0}")]
    Setting(String),
    /// Redis may drop any key to make room, and a store has no other copy of its rows.
    #[error("Redis at {address} {}", eviction_advice(policy.as_deref()))]
    Evicts {
        /// The primary.
        address: String,
        /// Its `maxmemory-policy`, if that is known.
        policy: Option<String>,
    },
}

/// Why Redis has refused a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalReason {
    /// The user's ACL does not cover one of the keys.
    KeyPermission,
    /// A key holds another type than the command works on.
    WrongType,
    /// Any other reason, such as a wrong password.
    Other,
}

/// One answer for each key of a batch.
pub(crate) type Each<T> = Result<Vec<Result<T, Conflict>>, Error>;

impl Error {
    /// The same failure, of a call whose earlier step may have written something.
    pub(crate) fn after_a_write(mut self) -> Self {
        if let Self::Unavailable { may_have_landed, .. } = &mut self {
            *may_have_landed = true;
        }
        self
    }

    /// Whether a call that ended like this may have changed a key.
    pub fn may_have_landed(&self) -> bool {
        // A refusal can come from one node of several, or for the message after the write.
        matches!(self, Self::Unavailable { may_have_landed: true, .. } | Self::Refused { .. })
    }
}

fn eviction_advice(policy: Option<&str>) -> String {
    match policy {
        Some(policy) => format!(
            "has maxmemory-policy {policy}, and so may evict a store's rows; set it to noeviction \
             or to a volatile one"
        ),
        None => "does not show its maxmemory-policy; if you know that it is noeviction or a \
                 volatile one, set assume_maxmemory_policy to it"
            .into(),
    }
}
