//! Merges a partial change onto a key's value. The result is right only if every earlier record of
//! the key was applied, so most of this decides whether that is known.

use ifnewer_connectors::{Connector, Database, DecodeError, Merge, apply_merge};
use ifnewer_store::{ChangeVersion, Version};

use super::{Input, KeyState};
use crate::pipeline::decode::attribute;
use crate::pipeline::decode::chunk::Kind;
use crate::pipeline::resolve::refusal::Refusal;
use crate::view::metadata::hold::HoldReason;

impl KeyState<'_> {
    pub(super) fn merged(
        &self,
        merge: Merge,
        input: &Input<'_, '_>,
        connector: &mut dyn Connector,
    ) -> Result<Option<String>, Refusal> {
        let item = input.item;
        if self.is_cache && self.value.is_none() {
            return Err(Refusal::Baseless("it changes part of a value that is not cached".into()));
        }
        if input.former_row.is_none() {
            self.check_base(input)?;
        }
        let base = if item.needs_former_row() { input.former_row } else { self.value.as_deref() };
        if input.value == attribute::UNCHANGED {
            return Ok(base.map(String::from));
        }
        let database = Database::of(item.origin.position());
        let cause = match apply_merge(merge, database, base, &input.value, connector) {
            Ok(merged) => return Ok(merged),
            Err(DecodeError::Unavailable(what)) => return Err(Refusal::Unavailable(what)),
            Err(DecodeError::Bad(cause)) => cause,
        };
        let lacks_base = merge == Merge::Columns || base.is_none() && !connector.folds();
        // Another partition may yet bring the row.
        let may_come = base.is_none() && (self.version.is_none() || item.needs_former_row());
        if !lacks_base {
            Err(Refusal::Bad(cause))
        } else if may_come && !input.partition.is_ordered(item.origin.offset()) {
            Err(Refusal::held(item.origin, HoldReason::Waiting))
        } else {
            Err(Refusal::Baseless(cause))
        }
    }

    /// The key's value, if the key has had every record before the one of `input`.
    pub(crate) fn value_before(&self, input: &Input<'_, '_>) -> Option<String> {
        self.value.as_deref().filter(|_| self.check_base(input).is_ok()).map(String::from)
    }

    /// Fails unless the key has had every record before the one of `input`.
    fn check_base(&self, input: &Input<'_, '_>) -> Result<(), Refusal> {
        let Input { item, partition, .. } = *input;
        let sequence = match item.version {
            Version::Number(number) if item.needs_predecessor => Some(number),
            _ => None,
        };
        // Consecutive numbers prove that nothing was missed.
        if sequence.is_some_and(|number| self.version == number.predecessor().map(Version::Number))
        {
            return Ok(());
        }
        let stored = self.origin.as_ref();
        if let Some(unapplied) = self.hold.refusal(stored, &item.origin, partition.start) {
            return Err(Refusal::Held(unapplied));
        }
        let is_between = |missed: &ChangeVersion| {
            item.origin.is_newer_than(missed) && stored.is_none_or(|it| missed.is_newer_than(it))
        };
        if self.missed.iter().any(is_between) {
            return Err(Refusal::held(item.origin, HoldReason::AfterSkip));
        }
        if let Some(number) = sequence {
            let stored = match self.version {
                Some(Version::Number(stored)) => format!("{:?}", stored.parts()),
                _ => "nothing".into(),
            };
            return Err(Refusal::Baseless(format!(
                "a gap in its key's sequence: it is {:?}, and follows {stored}",
                number.parts()
            )));
        }
        if !item.needs_former_row() && self.may_have_missed_unread(input) {
            let remedy = Database::of(item.origin.position()).large_value_remedy();
            let remedy = match item.kind {
                Kind::Merge(Merge::Columns) => format!("; to avoid this, {remedy}"),
                _ => String::new(),
            };
            return Err(Refusal::Baseless(format!(
                "it changes part of a value, and its key may have missed a record that expired, \
                 was compacted away or was not read{remedy}"
            )));
        }
        // Events with version numbers may come in any order, and from any partition.
        let follows_log =
            matches!(item.version, Version::Change(_)) || item.kind == Kind::Merge(Merge::Columns);
        let has_moved = stored.is_some_and(|stored| stored.log() != item.origin.log());
        if has_moved && follows_log && !partition.is_ordered(item.origin.offset()) {
            return Err(Refusal::held(item.origin, HoldReason::Waiting));
        }
        Ok(())
    }

    /// Whether a record that was never read may lie between the stored row and the change.
    pub(super) fn may_have_missed_unread(&self, input: &Input<'_, '_>) -> bool {
        let change = &input.item.origin;
        let gap = input.partition.unread_gap();
        let gap = gap.filter(|gap| (gap.from..gap.until).contains(&change.offset()));
        let Some(stored) = &self.origin else { return gap.is_some() };
        let loss = input.floor.and_then(|floor| floor.loss.as_ref());
        gap.is_some_and(|gap| stored.log() != change.log() || stored.offset() < gap.before)
            || loss.is_some_and(|loss| loss.may_lie_between(stored, change.log()))
    }
}
