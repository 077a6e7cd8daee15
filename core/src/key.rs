use std::borrow::Cow;

use crate::{KeyTemplate, escape_pattern};

/// The keys `{namespace}:{entity}:v{key_version}:{id}` of one entity, or with `{attribute}:` before
/// the id those of one attribute that is kept apart.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Keyspace {
    prefix: String,
    /// `{namespace}:{entity}`.
    path: String,
    version: u32,
    attribute: Option<String>,
    /// It is set if something else has chosen the keys. It never holds `{entity}`.
    template: Option<KeyTemplate>,
    bookkeeping_suffix: String,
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
    fault: Cow<'static, str>,
}

const BOOKKEEPING: &str = "ifnewer";

impl Keyspace {
    /// Checks the names, so that no keyspace's prefix can begin another's.
    pub fn new(namespace: &str, entity: &str, key_version: u32) -> Result<Self, InvalidName> {
        let invalid = |role, name: &str, fault: &'static str| InvalidName {
            role,
            name: name.to_owned(),
            fault: fault.into(),
        };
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
        let prefix = format!("{path}:v{version}:{segment}");
        Self { prefix, path, version, attribute, template: None, bookkeeping_suffix: String::new() }
    }

    /// The keys of one attribute, which has this key version until it is given its own. No id of the
    /// entity itself may begin with the attribute's name and a colon.
    ///
    /// ```
    /// let profile = ifnewer_core::Keyspace::new("user", "profile", 2)?;
    /// assert_eq!(profile.attribute("email")?.key("42"), "user:profile:v2:email:42");
    /// assert_eq!(profile.attribute("email")?.with_version(3).key("42"), "user:profile:v3:email:42");
    /// # Ok::<(), ifnewer_core::InvalidName>(())
    /// ```
    pub fn attribute(&self, name: &str) -> Result<Self, InvalidName> {
        if name.is_empty() || name.contains(':') {
            let (role, fault) = ("attribute", "is empty or holds a colon");
            return Err(InvalidName { role, name: name.to_owned(), fault: fault.into() });
        }
        let keyspace = Self::of(self.path.clone(), self.version, Some(name.to_owned()));
        Ok(keyspace.with_bookkeeping_suffix(&self.bookkeeping_suffix))
    }

    /// The same keys in another key version.
    #[must_use]
    pub fn with_version(&self, key_version: u32) -> Self {
        Self::of(self.path.clone(), key_version, self.attribute.clone())
            .with_bookkeeping_suffix(&self.bookkeeping_suffix)
    }

    /// The same keys, with `suffix` at the end of each bookkeeping key. It separates the
    /// bookkeeping of two projections that have the same namespace, entity and key version.
    #[must_use]
    pub fn with_bookkeeping_suffix(&self, suffix: &str) -> Self {
        Self { bookkeeping_suffix: suffix.to_owned(), ..self.clone() }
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
        Some(key.strip_prefix("ifnewer:version:{")?.split_once("}:")?.1)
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
        Self { prefix: prefix.to_owned(), template: Some(KeyTemplate::of_prefix(prefix)), ..self }
    }

    /// The same entity under the keys of a projection's `key` setting. The library finds that setting
    /// by itself, unless several projections have this namespace, entity and key version.
    ///
    /// ```
    /// let stock = ifnewer_core::Keyspace::new("shop", "stock", 1)?.with_template("stock/{1}/{0}")?;
    /// assert_eq!(stock.key("berlin:7"), "stock/7/berlin");
    /// # Ok::<(), ifnewer_core::InvalidName>(())
    /// ```
    pub fn with_template(self, key: &str) -> Result<Self, InvalidName> {
        let invalid = |fault: String| InvalidName {
            role: "key template",
            name: key.to_owned(),
            fault: fault.into(),
        };
        let template = KeyTemplate::new(key)
            .map_err(|problem| invalid(format!("cannot be used: {problem}")))?;
        if template.has_entity() {
            return Err(invalid("holds {entity}; write the entity's name in its place".into()));
        }
        Ok(Self { prefix: template.prefix(""), template: Some(template), ..self })
    }

    /// The key template, if the keys do not have the default form.
    pub fn template(&self) -> Option<&KeyTemplate> {
        self.template.as_ref()
    }

    /// A key of the same form as the rows' keys, to try permissions on.
    pub fn sample_key(&self) -> String {
        const ID: &str = "ifnewer-check";
        self.template.as_ref().map_or_else(|| self.key(ID), |template| template.sample(ID))
    }

    /// The ACL pattern of the rows' keys.
    pub fn key_pattern(&self) -> String {
        self.template
            .as_ref()
            .map_or_else(|| escape_pattern(&self.prefix) + "*", KeyTemplate::pattern)
    }

    /// Whether `key` is one of those that ifnewer keeps for itself.
    pub fn is_bookkeeping(key: &str) -> bool {
        key.strip_prefix(BOOKKEEPING).is_some_and(|rest| rest.starts_with(':'))
    }

    /// What every key begins with, up to and including the colon before the id.
    pub fn prefix(&self) -> &str {
        &self.prefix
    }

    /// The key of `id`. An id that does not fit the template is simply appended to the prefix.
    pub fn key(&self, id: &str) -> String {
        let filled = self.template.as_ref().and_then(|template| template.key(id).ok());
        filled.unwrap_or_else(|| [&self.prefix, id].concat())
    }

    /// The name of the attribute, if these are an attribute's keys.
    pub fn attribute_name(&self) -> Option<&str> {
        self.attribute.as_deref()
    }

    /// The text of [`Self::with_bookkeeping_suffix`], which is empty by default.
    pub fn bookkeeping_suffix(&self) -> &str {
        &self.bookkeeping_suffix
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
}
