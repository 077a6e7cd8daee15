//! Why one key is held, and which of its records it lacks. This module does no I/O.
//!
//! A held key keeps its last correct state. Partial changes are not merged onto it, and a newer
//! whole row or delete releases it.

use ifnewer_store::{ChangeVersion, Version};
use serde::Serialize;

/// If several apply to a key, the one that is declared last is reported.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HoldReason {
    /// Another partition may still have an earlier record of the key. The consumer tries again when
    /// that has been read.
    Waiting,
    /// A bad record of the key was passed over.
    Skipped,
    /// A partial change has followed such a record.
    AfterSkip,
    /// A change from another partition could not be ordered against the stored one.
    Tied,
    /// A partial change needs a value that is not stored, or may be outdated.
    MissingBase,
    /// A resync has sent the row again, but no record of it could be written.
    NotRestated,
    /// The key holds another program's data.
    Foreign,
}

impl HoldReason {
    pub(crate) const ALL: [Self; 7] = [
        Self::Waiting,
        Self::Skipped,
        Self::AfterSkip,
        Self::Tied,
        Self::MissingBase,
        Self::NotRestated,
        Self::Foreign,
    ];

    /// Its stored letter, its label, and what it says about some keys.
    const fn names(self) -> (char, &'static str, &'static str) {
        match self {
            Self::Waiting => ('w', "waiting", "waiting for another partition"),
            Self::Skipped => ('s', "skipped", "with a bad record that was passed over"),
            Self::AfterSkip => ('a', "after_skip", "with a partial change after a bad record"),
            Self::Tied => ('t', "tied", "with two changes that cannot be ordered"),
            Self::MissingBase => ('m', "missing_base", "with a partial change of a missing value"),
            Self::NotRestated => ('n', "not_restated", "whose snapshot row was not written"),
            Self::Foreign => ('f', "foreign", "with data that ifnewer did not write"),
        }
    }

    pub(super) fn letter(self) -> char {
        self.names().0
    }

    /// Whether the key needs its whole row again, and that will release it.
    pub(crate) fn is_mendable(self) -> bool {
        !matches!(self, Self::Waiting | Self::Foreign)
    }

    pub(crate) fn label(self) -> &'static str {
        self.names().1
    }

    pub(crate) fn description(self) -> &'static str {
        self.names().2
    }
}

/// The records of one log that a key lacks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Lack {
    pub reason: HoldReason,
    pub first: ChangeVersion,
    /// The last of them that had a cause of its own. Later ones only followed it.
    last_cause: ChangeVersion,
    pub last: ChangeVersion,
}

/// A record that was not applied to its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Unapplied {
    pub place: ChangeVersion,
    pub reason: HoldReason,
    pub role: UnappliedRole,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UnappliedRole {
    /// The key lacks nothing that this record needs from its own log.
    First,
    /// It has a cause of its own, and earlier records may be missing too.
    Cause,
    /// It only follows a record that the key lacks.
    Follower,
}

/// It is empty for a key that is not held.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Hold(Vec<Lack>);

/// Whether a key whose last record is `stored` has had `place`, or something that replaces it.
pub(crate) fn has_reached(stored: &ChangeVersion, place: &ChangeVersion) -> bool {
    let is_same = stored.log() == place.log() && stored.offset() == place.offset();
    is_same || stored.is_newer_than(place)
}

fn later(a: ChangeVersion, b: ChangeVersion) -> ChangeVersion {
    if b.offset() > a.offset() { b } else { a }
}

impl Lack {
    /// Whether it keeps `change` from being merged onto the row of `stored`. The reading that
    /// delivers the change began at the offset `read_from`.
    fn blocks(
        &self,
        stored: Option<&ChangeVersion>,
        change: &ChangeVersion,
        read_from: u64,
    ) -> bool {
        let has = |place| stored.is_some_and(|stored| has_reached(stored, place));
        if has(&self.last) {
            return false;
        }
        if self.first.log() != change.log() {
            return change.is_newer_than(&self.first);
        }
        // A second reading of all these records applies them in order, once their causes are gone.
        let is_read_again =
            read_from <= self.first.offset() && change.offset() <= self.last.offset();
        change.offset() > self.first.offset() && !(is_read_again && has(&self.last_cause))
    }
}

impl Hold {
    pub(crate) fn lacks(&self) -> &[Lack] {
        &self.0
    }

    /// It is `None` for a key that is not held.
    pub(crate) fn reason(&self) -> Option<HoldReason> {
        self.0.iter().map(|lack| lack.reason).max()
    }

    pub(crate) fn add(&mut self, Unapplied { place, reason, role }: Unapplied) {
        let Some(lack) = self.0.iter_mut().find(|lack| lack.first.log() == place.log()) else {
            return self.0.push(Lack { reason, first: place, last_cause: place, last: place });
        };
        let is_only_cause =
            role == UnappliedRole::First && lack.last_cause.offset() <= place.offset();
        lack.reason = if is_only_cause { reason } else { lack.reason.max(reason) };
        if role == UnappliedRole::First || place.offset() < lack.first.offset() {
            lack.first = place;
        }
        if role != UnappliedRole::Follower {
            lack.last_cause = later(lack.last_cause, place);
        }
        lack.last = later(lack.last, place);
    }

    /// Says why `change` must not be merged onto the row of `stored`, if the hold forbids that.
    pub(crate) fn refusal(
        &self,
        stored: Option<&ChangeVersion>,
        change: &ChangeVersion,
        read_from: u64,
    ) -> Option<Unapplied> {
        let blocking = self.0.iter().filter(|lack| lack.blocks(stored, change, read_from));
        let is_own = |lack: &Lack| lack.first.log() == change.log();
        let lack = blocking.max_by_key(|lack| (is_own(lack), lack.reason))?;
        let reason = match lack.reason {
            HoldReason::Skipped => HoldReason::AfterSkip,
            HoldReason::Foreign if !is_own(lack) => HoldReason::Waiting,
            reason => reason,
        };
        let role = if is_own(lack) { UnappliedRole::Follower } else { UnappliedRole::First };
        Some(Unapplied { place: *change, reason, role })
    }

    /// Forgets the records that a key no longer lacks once it has had `applied`.
    pub(crate) fn release_through(&mut self, applied: &ChangeVersion) {
        self.release_if(|lack| has_reached(applied, &lack.last));
    }

    pub(crate) fn release_if(&mut self, is_over: impl Fn(&Lack) -> bool) {
        self.0.retain(|lack| !is_over(lack));
    }

    /// Gives the reason `to` to each lack that has the reason `from`, and that `is_chosen`.
    pub(crate) fn change_reason(
        &mut self,
        from: HoldReason,
        to: HoldReason,
        is_chosen: impl Fn(&Lack) -> bool,
    ) {
        for lack in self.0.iter_mut().filter(|lack| lack.reason == from && is_chosen(lack)) {
            lack.reason = to;
        }
    }

    /// The text is the letter of the key's reason. For each lack follow a space, its own letter, and
    /// its three records with commas between. A record that equals the one before it is left empty.
    pub(super) fn encode(&self) -> Option<String> {
        let mut text = self.reason()?.letter().to_string();
        for lack in &self.0 {
            text.extend([' ', lack.reason.letter()]);
            let mut previous = None;
            for place in [lack.first, lack.last_cause, lack.last] {
                text.push(',');
                if previous.replace(place) != Some(place) {
                    text += &Version::Change(place).to_string();
                }
            }
        }
        Some(text)
    }

    pub(super) fn parse(text: &str) -> Self {
        let lack = |text: &str| {
            let [letter, first, last_cause, last] = text.split(',').collect::<Vec<_>>()[..] else {
                return None;
            };
            let place = |text| match Version::parse(text)? {
                Version::Change(place) => Some(place),
                Version::Number(_) => None,
            };
            let reason = HoldReason::ALL.into_iter().find(|it| letter.starts_with(it.letter()))?;
            let first = place(first)?;
            let last_cause = place(last_cause).unwrap_or(first);
            Some(Lack { reason, first, last_cause, last: place(last).unwrap_or(last_cause) })
        };
        Self(text.split(' ').filter_map(lack).collect())
    }
}

#[cfg(test)]
mod tests {
    use ifnewer_store::Log;

    use super::HoldReason::{AfterSkip, Skipped, Waiting};
    use super::UnappliedRole::{Cause, First, Follower};
    use super::*;

    /// Its offset is also its time.
    fn record(partition: u32, offset: u64) -> ChangeVersion {
        ChangeVersion::new(Log::new(b"t", partition), offset, offset.cast_signed())
    }

    #[test]
    fn only_a_reading_that_brings_every_lacking_record_may_merge_again() {
        let mut hold = Hold::default();
        hold.add(Unapplied { place: record(0, 10), reason: Skipped, role: Cause });
        hold.add(Unapplied { place: record(0, 13), reason: AfterSkip, role: Follower });
        assert_eq!(Hold::parse(&hold.encode().unwrap()), hold);
        for (stored, change, read_from, is_refused, what) in [
            (5, 9, 0, false, "a change from before the bad record"),
            (5, 10, 0, false, "the bad record, mended"),
            (5, 11, 0, true, "a change after the bad record"),
            (10, 11, 0, false, "the same once the bad record was applied"),
            (10, 12, 12, true, "a reading that begins among the lacking records"),
            (10, 14, 0, true, "a new change while older ones are lacking"),
            (13, 14, 14, false, "a new change after all were applied"),
        ] {
            let refusal = hold.refusal(Some(&record(0, stored)), &record(0, change), read_from);
            assert_eq!(refusal.is_some(), is_refused, "{what}");
        }
        hold.release_through(&record(0, 12));
        assert_eq!(hold.reason(), Some(AfterSkip));
        hold.release_through(&record(1, 14));
        assert_eq!(hold.encode(), None);
    }

    #[test]
    fn a_change_waits_for_an_earlier_one_that_waits_in_another_partition() {
        let mut hold = Hold::default();
        hold.add(Unapplied { place: record(1, 20), reason: Waiting, role: First });
        let refusal = |offset| hold.refusal(Some(&record(0, 5)), &record(2, offset), 0);
        assert_eq!(refusal(15), None);
        assert_eq!(
            refusal(25),
            Some(Unapplied { place: record(2, 25), reason: Waiting, role: First })
        );
    }
}
