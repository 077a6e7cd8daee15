use crate::redis::sibling_of;

/// The keys `{namespace}:{entity}:v{key_version}:{id}` of one entity, or with `{attribute}:` before
/// the id those of one attribute that is kept apart.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Keyspace {
    prefix: String,
    /// `{namespace}:{entity}`.
    path: String,
    version: u32,
    attribute: Option<String>,
}

/// The parts of a key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ParsedKey<'a> {
    /// `{namespace}:{entity}`. The key does not show where one ends.
    pub path: &'a str,
    /// The key version.
    pub version: u32,
    /// The id, after the attribute if there is one.
    pub id: &'a str,
}

/// A namespace or entity that would make keys ambiguous.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the {role} {name:?} {fault}")]
pub struct InvalidName {
    role: &'static str,
    name: String,
    fault: &'static str,
}

const BOOKKEEPING: &str = "ifnewer";

impl Keyspace {
    /// Checks the names, so that no keyspace's prefix can begin another's.
    pub fn new(namespace: &str, entity: &str, key_version: u32) -> Result<Self, InvalidName> {
        let invalid = |role, name: &str, fault| InvalidName { role, name: name.to_owned(), fault };
        if namespace.split(':').next() == Some(BOOKKEEPING) {
            return Err(invalid("namespace", namespace, "is kept for ifnewer's bookkeeping"));
        }
        for (role, name) in [("namespace", namespace), ("entity", entity)] {
            if name.split(':').any(str::is_empty) {
                return Err(invalid(role, name, "is empty or has an empty segment"));
            }
        }
        let path = format!("{namespace}:{entity}");
        // The first version marker ends a prefix, and two segments always come before it.
        if path.split(':').skip(2).any(|segment| version_of(segment).is_some()) {
            return Err(invalid("name", &path, "has a segment that reads as a key version"));
        }
        Ok(Self::of(path, key_version, None))
    }

    fn of(path: String, version: u32, attribute: Option<String>) -> Self {
        let segment =
            attribute.as_ref().map(|attribute| format!("{attribute}:")).unwrap_or_default();
        Self { prefix: format!("{path}:v{version}:{segment}"), path, version, attribute }
    }

    /// The keys of one attribute, which has this key version until it is given its own. No id of the
    /// entity itself may begin with the attribute's name and a colon.
    ///
    /// ```
    /// let profile = ifnewer_store::Keyspace::new("user", "profile", 2)?;
    /// assert_eq!(profile.attribute("email")?.key("42"), "user:profile:v2:email:42");
    /// assert_eq!(profile.attribute("email")?.with_version(3).key("42"), "user:profile:v3:email:42");
    /// # Ok::<(), ifnewer_store::InvalidName>(())
    /// ```
    pub fn attribute(&self, name: &str) -> Result<Self, InvalidName> {
        if name.is_empty() || name.contains(':') {
            let (role, fault) = ("attribute", "is empty or holds a colon");
            return Err(InvalidName { role, name: name.to_owned(), fault });
        }
        Ok(Self::of(self.path.clone(), self.version, Some(name.to_owned())))
    }

    /// The same keys in another key version.
    #[must_use]
    pub fn with_version(&self, key_version: u32) -> Self {
        Self::of(self.path.clone(), key_version, self.attribute.clone())
    }

    /// The parts of `key`, if it has the form of one and is not ifnewer's own.
    pub fn parse(key: &str) -> Option<ParsedKey<'_>> {
        let mut colons = key.match_indices(':').map(|(at, _)| at).skip(1);
        let mut start = colons.next().filter(|_| !Self::is_bookkeeping(key))?;
        colons.find_map(|end| {
            let before = std::mem::replace(&mut start, end);
            let version = version_of(&key[before + 1..end])?;
            Some(ParsedKey { path: &key[..before], version, id: &key[end + 1..] })
        })
    }

    /// The key whose version `key` holds, if it is the sibling of one.
    pub fn sibling_of(key: &str) -> Option<&str> {
        sibling_of(key)
    }

    /// `{namespace}:{entity}`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The key version.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The path, and the attribute if there is one. It is the same in every key version.
    pub fn name(&self) -> String {
        self.qualified(&self.path)
    }

    fn qualified(&self, name: &str) -> String {
        self.attribute
            .as_ref()
            .map_or_else(|| name.into(), |attribute| format!("{name}.{attribute}"))
    }

    /// The same entity under keys that something else has chosen, and that others may share.
    pub fn with_prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// Whether `key` is one of those that ifnewer keeps for itself.
    pub fn is_bookkeeping(key: &str) -> bool {
        key.strip_prefix(BOOKKEEPING).is_some_and(|rest| rest.starts_with(':'))
    }

    /// What every key begins with, up to and including the colon before the id.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The key of `id`.
    pub fn key(&self, id: &str) -> String {
        [&self.prefix, id].concat()
    }

    /// The key under which ifnewer keeps the fact `what` about this keyspace.
    pub fn bookkeeping_key(&self, what: &str) -> String {
        self.qualified(&format!("{BOOKKEEPING}:{what}:{}:v{}", self.path, self.version))
    }

    /// Whether `key` is a [`Self::bookkeeping_key`], or one with more after a colon.
    pub fn has_bookkeeping_key(&self, key: &str) -> bool {
        let what = key.split(':').nth(1).filter(|_| Self::is_bookkeeping(key));
        let rest = what.and_then(|what| key.strip_prefix(&self.bookkeeping_key(what)));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
    }

    /// The key under which ifnewer keeps the fact `what` about all key versions. No key version's
    /// own key begins like it.
    fn shared_key(&self, what: &str) -> String {
        self.qualified(&format!("{BOOKKEEPING}:{what}:{}:v*", self.path))
    }

    pub(crate) fn roster_key(&self) -> String {
        self.shared_key("versions")
    }

    pub(crate) fn usage_key(&self) -> String {
        self.shared_key("usage")
    }
}

/// Only the one spelling that [`Keyspace`] gives.
fn version_of(segment: &str) -> Option<u32> {
    let digits = segment.strip_prefix('v')?;
    digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with(['0', '+']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_overlap_are_refused() {
        assert_eq!(Keyspace::new("shop", "order", 1).unwrap().key("42"), "shop:order:v1:42");
        assert_eq!(Keyspace::new("a", "b:c", 2).unwrap().prefix(), "a:b:c:v2:");
        for (namespace, entity) in [("ifnewer", "x"), ("", "x"), ("a", "b:"), ("a", "b:v1")] {
            assert!(Keyspace::new(namespace, entity, 1).is_err(), "{namespace} {entity}");
        }
    }

    #[test]
    fn a_key_is_parsed_into_what_built_it() {
        for (namespace, entity, version, id) in
            [("order", "order:detail", 2, "12345"), ("v1", "v2", 10, "v3:x"), ("a", "b:v01", 0, "")]
        {
            let keyspace = Keyspace::new(namespace, entity, version).unwrap();
            let expected = ParsedKey { path: keyspace.path(), version, id };
            assert_eq!(Keyspace::parse(&keyspace.key(id)), Some(expected));
        }
        for key in ["a:v1:2", "a:b:v1", "a:b:v01:2", "ifnewer:log:a:b:v1:2"] {
            assert_eq!(Keyspace::parse(key), None, "{key}");
        }
    }

    #[test]
    fn bookkeeping_belongs_to_one_keyspace() {
        let own = Keyspace::new("a", "b", 1).unwrap();
        assert!(own.has_bookkeeping_key(&(own.bookkeeping_key("log") + ":7")));
        let longer = Keyspace::new("a", "b:c", 1).unwrap();
        for other in [own.with_version(10), own.attribute("c").unwrap(), longer] {
            assert!(!own.has_bookkeeping_key(&other.bookkeeping_key("log")), "{other:?}");
        }
        assert!(!own.has_bookkeeping_key(&own.roster_key()));
    }
}
