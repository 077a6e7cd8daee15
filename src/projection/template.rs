//! `key = "…"`: keys of a form that something else has chosen.

use std::fmt;

use ifnewer_connectors::DecodeError;
use ifnewer_store::IdBuilder;
use regex_lite::Regex;

/// It is made of the id alone, because a delete may carry nothing else.
#[derive(Debug, Clone)]
pub(crate) struct KeyTemplate {
    /// The texts between which the entity stands, before the first part of the id.
    prefix: Vec<String>,
    /// Each part's number, and the text after it. `None` is the whole id.
    parts: Vec<(Option<usize>, String)>,
}

impl KeyTemplate {
    pub(crate) fn new(text: &str) -> Result<Self, String> {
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

    pub(crate) fn prefix(&self, entity: &str) -> String {
        self.prefix.join(entity)
    }

    /// What every key ends with.
    pub(crate) fn suffix(&self) -> &str {
        self.parts.last().map_or("", |(_, after)| after)
    }

    /// Whether `key` begins and ends as its keys do.
    pub(crate) fn fits(&self, key: &str) -> bool {
        key.starts_with(&self.prefix[0]) && key.ends_with(self.suffix())
    }

    /// Appends what follows the prefix.
    pub(crate) fn push(&self, id: &str, out: &mut String) -> Result<(), DecodeError> {
        if let [(None, after)] = &self.parts[..] {
            out.extend([id, after]);
            return Ok(());
        }
        let values: Vec<_> = IdBuilder::split(id).collect();
        if values.len() != self.parts.len() {
            return Err(DecodeError::bad(format_args!(
                "key: it has {} parts, and the id has {}",
                self.parts.len(),
                values.len()
            )));
        }
        for (at, (number, after)) in self.parts.iter().enumerate() {
            let (start, value) = (out.len(), &values[number.unwrap_or(0)]);
            out.extend([value.as_str(), after]);
            if at + 1 < values.len() && out[start..].find(after) != Some(value.len()) {
                return Err(DecodeError::bad(format_args!(
                    "key: a part of the id holds the separator {after:?}, so another id could have the same key"
                )));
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

#[cfg(test)]
mod tests {
    use super::*;

    fn key(template: &str, id: &str) -> Result<String, String> {
        let template = KeyTemplate::new(template)?;
        let mut key = template.prefix("user");
        template.push(id, &mut key).map_err(|error| error.to_string())?;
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
