//! The table of local copies. A hit's time is mostly that of its cache misses, so an entry is small,
//! and one with an integer for its id points to nothing but its value.

use std::sync::Arc;
use std::time::Duration;

use quick_cache::Equivalent;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::Version;
use crate::client::Id;
use crate::client::local::Found;

/// An id. The text of an `i64` is always a `Number`.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Slot<Text> {
    Number(i64),
    Text(Text),
}

impl<'a> Slot<&'a str> {
    #[inline]
    fn of(id: &'a str) -> Self {
        let is_canonical =
            id == "0" || matches!(id.as_bytes(), [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
        is_canonical.then(|| id.parse().ok()).flatten().map_or(Self::Text(id), Self::Number)
    }
}

impl Equivalent<Slot<Box<str>>> for Slot<&str> {
    #[inline]
    fn equivalent(&self, kept: &Slot<Box<str>>) -> bool {
        match (self, kept) {
            (Self::Number(own), Slot::Number(kept)) => own == kept,
            (Self::Text(own), Slot::Text(kept)) => *own == &**kept,
            _ => false,
        }
    }
}

#[derive(Clone)]
enum SmallVersion {
    None,
    Number(i64),
    Other(Arc<Version>),
}

struct Kept<V> {
    value: Option<Arc<V>>,
    version: SmallVersion,
    end: Instant,
    /// From `end` to the value's expiry, or `u32::MAX` if that is of no concern.
    rest_ms: u32,
}

impl<V> Clone for Kept<V> {
    #[inline]
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), version: self.version.clone(), ..*self }
    }
}

impl<V> Kept<V> {
    #[inline(always)]
    fn if_live(self, now: Instant) -> Option<Found<V>> {
        let version = match self.version {
            SmallVersion::None => None,
            SmallVersion::Number(number) => Some(number.into()),
            SmallVersion::Other(version) => Some(*version),
        };
        let rest = (self.rest_ms < u32::MAX).then(|| Duration::from_millis(self.rest_ms.into()));
        let expiry = rest.map(|rest| self.end + rest);
        (now < self.end).then_some(Found { value: self.value, version, expiry })
    }
}

pub(crate) struct Copies<V>(Cache<Slot<Box<str>>, Kept<V>>);

impl<V> Copies<V> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self(Cache::new(capacity))
    }

    /// Inlined, so that a caller who wants only the value does not build the rest.
    #[inline(always)]
    pub(crate) fn get<Q: Id + ?Sized>(&self, id: &Q, now: Instant) -> Option<Found<V>> {
        let kept = match id.as_integer() {
            Some(number) => self.0.get(&Slot::<&str>::Number(number)),
            None => id.with_text(|id| self.0.get(&Slot::of(id))),
        };
        kept?.if_live(now)
    }

    /// Returns the copy as `get` does, but does not count that as a use.
    pub(crate) fn peek(&self, id: &str) -> Option<Found<V>> {
        self.0.peek(&Slot::of(id))?.if_live(Instant::now())
    }

    pub(crate) fn insert(&self, id: &str, found: &Found<V>, end: Instant) {
        let version = found.version.map_or(SmallVersion::None, |version| match version.number() {
            Some(number) if version == number.into() => SmallVersion::Number(number),
            _ => SmallVersion::Other(Arc::new(version)),
        });
        let rest = found.expiry.map(|expiry| expiry.saturating_duration_since(end).as_millis());
        let rest_ms = rest.and_then(|ms| ms.try_into().ok()).unwrap_or(u32::MAX);
        let slot = match Slot::of(id) {
            Slot::Number(number) => Slot::Number(number),
            Slot::Text(text) => Slot::Text(text.into()),
        };
        self.0.insert(slot, Kept { value: found.value.clone(), version, end, rest_ms });
    }

    /// The caller chooses where the value is dropped.
    pub(crate) fn remove(&self, id: &str) -> Option<Arc<V>> {
        self.0.remove(&Slot::of(id))?.1.value
    }

    pub(crate) fn clear(&self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_share_a_copy_only_if_they_have_the_same_text() {
        let (copies, now) = (Copies::new(1000), Instant::now());
        let ids = ["7", "07", "+7", "7 ", "-7", "0", "-0", "00", "", "-", "18446744073709551615"];
        for id in ids {
            let found = Found { value: Some(Arc::new(id)), version: None, expiry: None };
            copies.insert(id, &found, now + Duration::from_secs(1));
        }
        let text = |found: Option<Found<&'static str>>| *found.unwrap().value.unwrap();
        assert_eq!(ids.map(|id| text(copies.get(id, now))), ids);
        assert_eq!([7, -7, 0].map(|id: i8| text(copies.get(&id, now))), ["7", "-7", "0"]);
        assert_eq!(text(copies.get(&u64::MAX, now)), u64::MAX.to_string());
    }
}
