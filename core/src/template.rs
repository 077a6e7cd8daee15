//! `key = "…"`: keys of a form that something else has chosen.

use std::fmt;

use regex_lite::Regex;

use crate::IdBuilder;

/// A projection's `key` setting. It is made of the id alone, because a delete may carry nothing else.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct KeyTemplate {
    /// The texts between which the entity stands, before the first part of the id.
    prefix: Vec<String>,
    /// Each part's number, and the text after it. `None` is the whole id.
    parts: Vec<(Option<usize>, String)>,
}

impl KeyTemplate {
    /// Refuses a template under which two ids could share a key.
    pub fn new(text: &str) -> Result<Self, String> {
        let mut template = Self { prefix: vec![String::new()], parts: Vec::new() };
        let tokens =
            Regex::new(r"\{\{|\}\}|\{[^{}]*\}|[^{}]+|.").map_err(|error| error.to_string())?;
        for token in tokens.find_iter(text).map(|token| token.as_str()) {
            let number =
                token.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')?.parse().ok());
            let literal = match token {
                "{{" | "}}" => &token[1..],
                "{entity}" if template.parts.is_empty() => {
                    template.prefix.push(String::new());
                    continue;
                }
                _ if token == "{id}" || number.is_some() => {
                    template.parts.push((number, String::new()));
                    continue;
                }
                _ if token.contains(['{', '}']) => {
                    return Err(format!(
                        "{token} is not a part of the id; write {{id}}, or {{0}}, {{1}} and so on for a \
                         composite one, {{entity}} before those, and {{{{ or }}}} for a brace"
                    ));
                }
                _ => token,
            };
            let last =
                template.parts.last_mut().map(|(_, after)| after).or(template.prefix.last_mut());
            last.into_iter().for_each(|last| last.push_str(literal));
        }
        let mut numbers: Vec<_> = template.parts.iter().map(|(number, _)| *number).collect();
        numbers.sort_unstable();
        match numbers[..] {
            [None | Some(0)] => template.parts[0].0 = None,
            [_, _, ..] if numbers.iter().copied().eq((0..numbers.len()).map(Some)) => {}
            _ => {
                return Err("it must hold {id}, or each of {0}, {1} and so on, exactly once".into());
            }
        }
        if template.parts.iter().rev().skip(1).any(|(_, after)| after.is_empty()) {
            return Err(
                "the parts need some text between them, or two ids could share a key".into()
            );
        }
        Ok(template)
    }

    /// The template whose keys are `prefix` and the id.
    pub(crate) fn of_prefix(prefix: &str) -> Self {
        Self { prefix: vec![prefix.to_owned()], parts: vec![(None, String::new())] }
    }

    /// What every key of `entity` begins with.
    pub fn prefix(&self, entity: &str) -> String {
        self.prefix.join(entity)
    }

    /// The template in its one usual spelling, with `entity` in the place of `{entity}`.
    pub fn text(&self, entity: &str) -> String {
        let escape = |text: &str| text.replace('{', "{{").replace('}', "}}");
        let mut text = escape(&self.prefix(entity));
        for (number, after) in &self.parts {
            let name = number.map_or("id".to_owned(), |number| number.to_string());
            text.extend(["{", &name, "}", &escape(after)]);
        }
        text
    }

    pub(crate) fn has_entity(&self) -> bool {
        self.prefix.len() > 1
    }

    /// The key of `id`, for a template without `{entity}`.
    pub fn key(&self, id: &str) -> Result<String, String> {
        let mut key = self.prefix("");
        self.push(id, &mut key).map(|()| key)
    }

    /// The id that has `key`, for a template without `{entity}`.
    pub fn id_of(&self, key: &str) -> Option<String> {
        let mut rest = key.strip_prefix(&self.prefix[0])?.strip_suffix(self.suffix())?;
        let mut values = vec![""; self.parts.len()];
        for (at, (number, after)) in self.parts.iter().enumerate() {
            let is_last = at + 1 == self.parts.len();
            (values[number.unwrap_or(0)], rest) =
                if is_last { (rest, "") } else { rest.split_once(after)? };
        }
        let mut id = IdBuilder::default();
        for value in values {
            id.push(value);
        }
        Some(id.as_str().to_owned())
    }

    /// A key with `part` for each part of the id, for a template without `{entity}`.
    pub(crate) fn sample(&self, part: &str) -> String {
        self.filled(part, str::to_owned)
    }

    /// The ACL pattern of its keys, for a template without `{entity}`.
    pub(crate) fn pattern(&self) -> String {
        self.filled("*", escape_pattern)
    }

    fn filled(&self, part: &str, literal: impl Fn(&str) -> String) -> String {
        let mut text = literal(&self.prefix[0]);
        for (_, after) in &self.parts {
            text.extend([part, &literal(after)]);
        }
        text
    }

    /// What every key ends with.
    pub fn suffix(&self) -> &str {
        self.parts.last().map_or("", |(_, after)| after)
    }

    /// Whether `key` begins and ends as its keys do.
    pub fn fits(&self, key: &str) -> bool {
        key.starts_with(&self.prefix[0]) && key.ends_with(self.suffix())
    }

    /// Appends what follows the prefix.
    pub fn push(&self, id: &str, out: &mut String) -> Result<(), String> {
        if let [(None, after)] = &self.parts[..] {
            out.extend([id, after]);
            return Ok(());
        }
        let values: Vec<_> = IdBuilder::split(id).collect();
        if values.len() != self.parts.len() {
            return Err(format!(
                "key: it has {} parts, and the id has {}",
                self.parts.len(),
                values.len()
            ));
        }
        for (at, (number, after)) in self.parts.iter().enumerate() {
            let (start, value) = (out.len(), &values[number.unwrap_or(0)]);
            out.extend([value.as_str(), after]);
            if at + 1 < values.len() && out[start..].find(after) != Some(value.len()) {
                return Err(format!(
                    "key: a part of the id holds the separator {after:?}, so another id could have the same key"
                ));
            }
        }
        Ok(())
    }
}

/// What follows the prefix, with `*` for each part.
impl fmt::Display for KeyTemplate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|(_, after)| write!(formatter, "*{after}"))
    }
}

/// Escapes `text` so that a Redis glob pattern matches it literally.
pub fn escape_pattern(text: &str) -> String {
    let mut pattern = String::new();
    for character in text.chars() {
        if matches!(character, '*' | '?' | '[' | ']' | '\\') {
            pattern.push('\\');
        }
        pattern.push(character);
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(template: &str, id: &str) -> Result<String, String> {
        let template = KeyTemplate::new(&KeyTemplate::new(template)?.text("user"))?;
        let key = template.key(id)?;
        assert_eq!(template.id_of(&key).as_deref(), Some(id));
        Ok(key)
    }

    #[test]
    fn parts_are_filled_in_as_they_are() {
        assert_eq!(key("{entity}:{{{id}}}:profile", "a:b").unwrap(), "user:{a:b}:profile");
        assert_eq!(key("{1}/{0}", "a%3Ab:7").unwrap(), "7/a:b");
    }

    #[test]
    fn what_could_make_two_ids_share_a_key_is_refused() {
        for (template, id) in [
            ("user", "1"),
            ("{name}", "1"),
            ("{1}", "a:b"),
            ("{0}{1}", "a:b"),
            ("{0}-{1}", "a:b:c"),
            ("{0}-{1}", "a-b:c"),
            ("{id", "1"),
        ] {
            assert!(key(template, id).is_err(), "{template} {id}");
        }
    }
}
