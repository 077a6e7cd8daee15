/// The keys `{namespace}:{entity}:v{key_version}:{id}` of one entity.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Keyspace {
    prefix: String,
    /// `{namespace}:{entity}:v{key_version}`.
    name: String,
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
        if path.split(':').skip(2).any(is_version_marker) {
            return Err(invalid("name", &path, "has a segment that reads as a key version"));
        }
        Ok(Self {
            prefix: format!("{path}:v{key_version}:"),
            name: format!("{path}:v{key_version}"),
        })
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
        format!("{BOOKKEEPING}:{what}:{}", self.name)
    }
}

fn is_version_marker(segment: &str) -> bool {
    segment.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Builds an id from the parts of a key, reusing its memory from one id to the next.
///
/// A single part is the id, verbatim. Several are joined with `:`, each with `%` and `:`
/// percent-encoded.
///
/// ```
/// let mut id = ifnewer_store::IdBuilder::default();
/// assert_eq!(id.push("a:b").as_str(), "a:b");
/// assert_eq!(id.push("7").as_str(), "a%3Ab:7");
/// ```
#[derive(Debug, Default, Clone)]
pub struct IdBuilder {
    text: String,
    parts: usize,
}

impl IdBuilder {
    /// Starts a new id.
    pub fn clear(&mut self) -> &mut Self {
        self.text.clear();
        self.parts = 0;
        self
    }

    /// Adds a part.
    pub fn push(&mut self, part: &str) -> &mut Self {
        if self.parts == 0 {
            self.text.push_str(part);
        } else {
            self.separate();
            self.push_encoded(part);
        }
        self.parts += 1;
        self
    }

    /// Adds a NULL part, as `%00`, which no text encodes to.
    pub fn push_null(&mut self) -> &mut Self {
        if self.parts > 0 {
            self.separate();
        }
        self.text.push_str("%00");
        // Counted twice, so that a first part is not encoded again when a second one comes.
        self.parts += 2;
        self
    }

    /// The id so far.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The parts of a composite id.
    pub fn split(id: &str) -> impl Iterator<Item = String> {
        id.split(':').map(|part| part.replace("%3A", ":").replace("%25", "%"))
    }

    fn separate(&mut self) {
        if self.parts == 1 && self.text.contains(['%', ':']) {
            let first = std::mem::take(&mut self.text);
            self.push_encoded(&first);
        }
        self.text.push(':');
    }

    fn push_encoded(&mut self, part: &str) {
        for character in part.chars() {
            match character {
                '%' => self.text.push_str("%25"),
                ':' => self.text.push_str("%3A"),
                other => self.text.push(other),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn composite_ids_never_collide() {
        let parts = [Some(""), Some(":"), Some("%3A"), Some("%00"), Some("a:b"), Some("a"), None];
        let mut seen = std::collections::HashSet::new();
        for first in parts {
            for second in parts {
                let mut id = IdBuilder::default();
                for part in [first, second] {
                    match part {
                        Some(text) => id.push(text),
                        None => id.push_null(),
                    };
                }
                assert!(seen.insert(id.text), "{first:?} {second:?}");
            }
        }
    }

    #[test]
    fn names_that_would_overlap_are_refused() {
        assert_eq!(Keyspace::new("shop", "order", 1).unwrap().key("42"), "shop:order:v1:42");
        assert_eq!(Keyspace::new("a", "b:c", 2).unwrap().prefix(), "a:b:c:v2:");
        for (namespace, entity) in [("ifnewer", "x"), ("", "x"), ("a", "b:"), ("a", "b:v1")] {
            assert!(Keyspace::new(namespace, entity, 1).is_err(), "{namespace} {entity}");
        }
    }
}
