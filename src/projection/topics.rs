//! Which topics a projection reads, and the entity that each one feeds.

use anyhow::Result;
use regex_lite::Regex;

use crate::config::dead_letter_topics::DeadLetterTopics;

#[derive(Debug, Clone, Default)]
pub(crate) struct Selector {
    names: Vec<String>,
    patterns: Vec<Regex>,
    dead_letter_topics: DeadLetterTopics,
    /// The topics that no pattern matches.
    left_out: Vec<String>,
}

impl Selector {
    /// Parses the entries of `topics`. No topic's name can hold `^` or `*`, so those mark a
    /// pattern.
    pub(crate) fn new(entries: &[String]) -> Result<Self, String> {
        let mut selector = Self::default();
        for entry in entries {
            let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-*".contains(&byte);
            let pattern = if entry.starts_with('^') {
                format!("^(?:{entry})$")
            } else if entry.is_empty() || !entry.bytes().all(is_legal) {
                return Err(format!(
                    "{entry:?} is no topic name; begin a regular expression with ^"
                ));
            } else if entry.contains('*') {
                format!("^{}$", regex_lite::escape(entry).replace(r"\*", ".*"))
            } else {
                selector.names.push(entry.clone());
                continue;
            };
            selector
                .patterns
                .push(Regex::new(&pattern).map_err(|error| format!("{entry:?}: {error}"))?);
        }
        if entries.is_empty() { Err("name at least one topic".into()) } else { Ok(selector) }
    }

    /// The selector for the `topics` of `projection`.
    pub(crate) fn of_projection(
        projection: &str,
        entries: &[String],
        dead_letter_topics: &DeadLetterTopics,
    ) -> Result<Self, String> {
        if let Some(own) = dead_letter_topics.of(projection)
            && entries.contains(&own)
        {
            return Err(format!(
                "{own} is this projection's dead-letter topic, so it would read its own dead \
                 letters; remove it from topics, or set dead_letter_topic to another topic"
            ));
        }
        Ok(Self { dead_letter_topics: dead_letter_topics.clone(), ..Self::new(entries)? })
    }

    /// Keeps the patterns from matching `topic`, which carries no rows.
    pub(crate) fn leave_out(&mut self, topic: &str) -> Result<(), String> {
        if Self::new(&[topic.to_owned()])?.has_patterns() {
            return Err("name one topic, without a pattern".into());
        }
        if self.is_named(topic) || self.left_out.iter().any(|other| other == topic) {
            return Err(format!("this projection already uses {topic} for something else"));
        }
        self.left_out.push(topic.to_owned());
        Ok(())
    }

    /// Returns the dead-letter topics of the whole configuration.
    pub(crate) fn dead_letter_topics(&self) -> &DeadLetterTopics {
        &self.dead_letter_topics
    }

    /// The topics that are named in full.
    pub(crate) fn names(&self) -> &[String] {
        &self.names
    }

    pub(crate) fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub(crate) fn is_named(&self, topic: &str) -> bool {
        self.names.iter().any(|name| name == topic)
    }

    /// Whether `topic` is selected. A pattern never matches Kafka's own topics, Debezium's
    /// heartbeats, a dead-letter topic, or a topic that is left out.
    pub(crate) fn matches(&self, topic: &str) -> bool {
        if self.is_named(topic) {
            return true;
        }
        !topic.starts_with("__")
            && self.patterns.iter().any(|pattern| pattern.is_match(topic))
            && !self.dead_letter_topics.contains(topic)
            && !self.left_out.iter().any(|other| other == topic)
    }
}

/// The schema and the table of `prefix.schema.table`.
pub(crate) fn table(topic: &str) -> (&str, &str) {
    let mut segments = topic.rsplit('.');
    let table = segments.next().unwrap_or_default();
    (segments.next().unwrap_or("default"), table)
}

/// Fills `{schema}` and `{table}` in.
pub(crate) fn entity(template: &str, topic: &str) -> String {
    let (schema, table) = table(topic);
    template.replace("{schema}", schema).replace("{table}", table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_names_and_dots_are_text() {
        let selector =
            Selector::new(&["shop.public.*".into(), r"^crm\.(a|b)".into(), "*beat*".into()])
                .unwrap();
        for topic in ["shop.public.orders", "crm.a"] {
            assert!(selector.matches(topic), "{topic}");
        }
        for topic in
            ["shopXpublic.orders", "x.shop.public.orders", "crm.ab", "__debezium-heartbeat.shop"]
        {
            assert!(!selector.matches(topic), "{topic}");
        }
    }
}
