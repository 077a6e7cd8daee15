/// Builds an id from the parts of a key, reusing its memory from one id to the next.
///
/// A single part is the id, verbatim. Several are joined with `:`, each with `%` and `:`
/// percent-encoded.
///
/// ```
/// let mut id = ifnewer_core::IdBuilder::default();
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
}
