//! Why an entity is incomplete: rows may be wrong or missing, and reading the topic cannot mend them.
//!
//! A loss ends when every row has been sent again, and a cut has removed the rows that were not.

use std::fmt;

use ifnewer_store::{ChangeVersion, Entry, Log};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::cut::Cut;
use crate::view::remedy::Remedy;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LossCause {
    #[default]
    Forgotten,
    ExpiredBeginning,
    ExpiredUnread,
    CompactedDeletes,
    MovedKeys,
    ReturnedKeys,
    OffsetsMoved,
    UnknownGroup,
    NewTopic,
    NotCopied,
    SkippedTruncate,
    SkippedKeyChange,
}

impl LossCause {
    /// Whether a stored row from before the lost records may lack a change.
    fn outdates_rows(self) -> bool {
        use LossCause::{ExpiredUnread, Forgotten, NewTopic, OffsetsMoved, UnknownGroup};
        matches!(self, Forgotten | ExpiredUnread | OffsetsMoved | UnknownGroup | NewTopic)
    }
}

impl fmt::Display for LossCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Forgotten => "Redis has lost rows that the topic no longer holds",
            Self::ExpiredBeginning => "the topic's beginning had expired before the first start",
            Self::ExpiredUnread => "records expired before they were read",
            Self::CompactedDeletes => {
                "records were compacted away while the consumer was behind for longer than the \
                 topic's delete.retention.ms, so deletes may have been missed"
            }
            Self::MovedKeys => {
                "Redis has lost rows, and the compacted topic has gained partitions, so a deleted \
                 row can have come back from its former partition"
            }
            Self::ReturnedKeys => {
                "keys have left their partition and come back, and the topic no longer has the \
                 records with which to check their rows"
            }
            Self::OffsetsMoved => {
                "the group's offsets were moved past records that it had not read"
            }
            Self::UnknownGroup => {
                "another group has written the rows, and the topic no longer has all the records \
                 that it may have missed"
            }
            Self::NewTopic => {
                "the topic is a mirror or was created again, so it may lack records of the earlier \
                 one"
            }
            Self::NotCopied => "a new key version lacks rows that the topic no longer holds",
            Self::SkippedTruncate => "a TRUNCATE could not be applied, so its rows are still there",
            Self::SkippedKeyChange => {
                "a change of a deferrable key was passed over, so a row may be missing"
            }
        })
    }
}

/// What one partition has lost. Its commits keep this, so that it outlives a flush.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LostRecords {
    /// The records from this offset on are complete.
    pub before: u64,
    pub cause: LossCause,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Loss {
    pub cause: LossCause,
    /// When `noted` was noted. It names the loss in the command that ends it.
    pub since_ms: i64,
    /// For each log that has lost something, the offset from which it is complete.
    pub lost: Cut,
    /// The part of `lost` before which a stored row may lack a change.
    unread: Cut,
    /// The partitions' ends when the loss was noticed. A later snapshot lies after them.
    pub noted: Cut,
}

impl Loss {
    pub(super) fn from_entry(entry: &Entry) -> Option<Self> {
        // The first release stored only the time, as the entry's version.
        let first_release = Self { since_ms: entry.version.number()?, ..Self::default() };
        Some(serde_json::from_str(entry.value.as_ref()?).unwrap_or(first_release))
    }

    /// Returns `known` with `lost` added. `ends` are recent ends of the topic's partitions.
    ///
    /// The noted offsets move only if they must, because a snapshot may be under way already.
    pub(super) fn extended(
        known: Option<&Self>,
        lost: &Cut,
        cause: LossCause,
        ends: &Cut,
        now_ms: i64,
    ) -> Self {
        let known = known.cloned().unwrap_or_default();
        let all_lost = known.lost.joined(lost);
        let unread =
            if cause.outdates_rows() { known.unread.joined(lost) } else { known.unread.clone() };
        if known.noted.reaches(lost) {
            return Self { lost: all_lost, unread, ..known };
        }
        let noted = known.noted.joined(ends).joined(lost);
        Self { cause, since_ms: now_ms.max(known.since_ms + 1), lost: all_lost, unread, noted }
    }

    /// Whether a record of the key may be missing between its `stored` row and a change in `log`.
    pub(crate) fn may_lie_between(&self, stored: &ChangeVersion, log: Log) -> bool {
        self.unread.covers(stored) || stored.log() != log && self.unread.offset(log).is_some()
    }

    /// Returns the cause, and the steps that make the entity complete again.
    pub(crate) fn explain(&self, Remedy { target, resend_rows }: &Remedy) -> String {
        match resend_rows {
            Some(resend_rows) => {
                format!(
                    "{}. To mend it, {}",
                    self.cause,
                    remedy(resend_rows, target, self.since_ms)
                )
            }
            None => format!("{}; {}", self.cause, Remedy::AUTOMATIC),
        }
    }
}

/// Returns the steps that make `target` complete again.
pub(crate) fn remedy(resend_rows: &str, target: &str, since_ms: i64) -> String {
    let since = Timestamp::from_millisecond(since_ms).unwrap_or_default();
    format!(
        "{resend_rows}, and when that has ended run: ifnewer prune {target} --before {since:.3}"
    )
}
