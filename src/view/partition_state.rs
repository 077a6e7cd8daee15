//! The states of one reading of a partition.

/// ```text
/// Opening ──────────────────────────────────────────────────▶ Revoked
/// Reading ── Stop ──▶ Stopped ── AllowResume ──▶ Resumable ──▶ Revoked
/// ```
///
/// `Revoke` ends every state. A reading never goes back to an earlier state. To go on after
/// `Opening` or `Resumable`, or after Redis has lost writes, the consumer replaces it by a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartitionState {
    /// It is assigned, and Redis has not yet said where its reading begins. Nothing is fetched.
    Opening,
    /// Its records are fetched and written.
    Reading,
    /// It waits for an operator, before a bad record or a gap. The other partitions go on.
    Stopped,
    /// `ifnewer skip` has named the record at which it stopped, or that record is no longer bad.
    Resumable,
    /// Another reading has replaced this one, here or in another consumer. Its queued work is
    /// dropped.
    Revoked,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PartitionEvent {
    Stop,
    AllowResume,
    Revoke,
}

impl PartitionState {
    /// An event that does not apply to the state leaves it as it is.
    pub(crate) fn after(self, event: PartitionEvent) -> Self {
        match (self, event) {
            (_, PartitionEvent::Revoke) => Self::Revoked,
            (Self::Reading, PartitionEvent::Stop) => Self::Stopped,
            (Self::Stopped, PartitionEvent::AllowResume) => Self::Resumable,
            (state, _) => state,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::PartitionEvent::{AllowResume, Revoke, Stop};
    use super::PartitionState::{Opening, Reading, Resumable, Revoked, Stopped};

    #[test]
    fn no_event_makes_a_partition_read_again() {
        for (state, expected) in [
            (Opening, [Opening, Opening, Revoked]),
            (Reading, [Stopped, Reading, Revoked]),
            (Stopped, [Stopped, Resumable, Revoked]),
            (Resumable, [Resumable, Resumable, Revoked]),
            (Revoked, [Revoked, Revoked, Revoked]),
        ] {
            assert_eq!([Stop, AllowResume, Revoke].map(|event| state.after(event)), expected);
        }
    }
}
