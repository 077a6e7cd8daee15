//! Reads an envelope by the shape of the last one.
//!
//! Most of a small record is what follows its rows: two dozen names that never change, with a
//! scalar after each. Comparing those names costs a fraction of parsing them. The rows, which are
//! stored, still go through the JSON library, and so does any record that does not fit.

use serde_json::value::RawValue;

use super::event::Envelope;
use super::source::{Field, Slot, Source};
use crate::{DecodeError, json};

const BEFORE: &str = "{\"before\":";
const AFTER: &str = ",\"after\":";

/// A topic whose shapes alternate is not learnt anew for every record.
const MISSES_BETWEEN_LESSONS: u8 = 32;

#[derive(Default)]
pub(super) struct Stencil {
    /// The text before each scalar, and where that goes.
    holes: Vec<(Box<str>, Hole)>,
    /// The text after the last.
    end: Box<str>,
    misses_until_lesson: u8,
}

#[derive(Clone, Copy)]
enum Hole {
    Op,
    SentMs,
    SentUs,
    Source(Slot),
    Unused,
}

impl Stencil {
    pub(super) fn read<'a>(&mut self, text: &'a str) -> Option<Envelope<'a>> {
        self.fit(text).or_else(|| {
            let envelope = serde_json::from_str(text).ok()?;
            match self.misses_until_lesson.checked_sub(1) {
                Some(left) => self.misses_until_lesson = left,
                None => {
                    *self = Self {
                        misses_until_lesson: MISSES_BETWEEN_LESSONS,
                        ..Self::learn(text).unwrap_or_default()
                    }
                }
            }
            Some(envelope)
        })
    }

    fn fit<'a>(&self, text: &'a str) -> Option<Envelope<'a>> {
        self.holes.first()?;
        let (before, after, mut rest) = rows(text)?;
        let mut envelope = Envelope { before, after, ..Envelope::default() };
        for (names, hole) in &self.holes {
            let value;
            (value, rest) = scalar(rest.strip_prefix(&**names)?)?;
            match hole {
                Hole::Op => envelope.op = value.strip_prefix('"')?.strip_suffix('"')?,
                Hole::SentMs => envelope.ts_ms = Field::new(value),
                Hole::SentUs => envelope.ts_us = Field::new(value),
                Hole::Source(slot) => *slot(&mut envelope.source) = Field::new(value),
                Hole::Unused => {}
            }
        }
        (rest == &*self.end).then_some(envelope)
    }

    fn learn(text: &str) -> Option<Self> {
        let (mut holes, mut rest) = (Vec::new(), rows(text)?.2);
        let mut add = |value: &str, hole| {
            let at = value
                .as_ptr()
                .addr()
                .checked_sub(rest.as_ptr().addr())
                .filter(|_| !value.starts_with(['{', '[']));
            let (names, from_value) =
                rest.split_at(at.ok_or_else(|| DecodeError::bad("not a scalar"))?);
            holes.push((names.into(), hole));
            rest = &from_value[value.len()..];
            Ok(())
        };
        let learnt = json::members(text, |name, value| match &*name {
            "before" | "after" => Ok(()),
            "op" => add(value, Hole::Op),
            "ts_ms" => add(value, Hole::SentMs),
            "ts_us" => add(value, Hole::SentUs),
            "source" => json::members(value, |name, value| {
                add(value, Source::slot(&name).map_or(Hole::Unused, Hole::Source))
            }),
            "transaction" if value != "null" => {
                json::members(value, |_, value| add(value, Hole::Unused))
            }
            // MongoDB's must stay null, so they become part of the text between.
            "updateDescription" | "patch" if value == "null" => Ok(()),
            "updateDescription" | "patch" => Err(DecodeError::bad("not null")),
            _ => add(value, Hole::Unused),
        });
        learnt.ok().map(|()| Self { holes, end: rest.into(), misses_until_lesson: 0 })
    }
}

type Row<'a> = Option<&'a RawValue>;

/// The two rows, and what follows them.
fn rows(text: &str) -> Option<(Row<'_>, Row<'_>, &str)> {
    let (before, rest) = row(text.strip_prefix(BEFORE)?)?;
    let (after, rest) = row(rest.strip_prefix(AFTER)?)?;
    Some((before, after, rest))
}

fn row(text: &str) -> Option<(Row<'_>, &str)> {
    if let Some(rest) = text.strip_prefix("null") {
        return Some((None, rest));
    }
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    Some((values.next()?.ok()?, &text[values.byte_offset()..]))
}

/// Splits `text` after the string, number, boolean or null that it begins with.
fn scalar(text: &str) -> Option<(&str, &str)> {
    let bytes = text.as_bytes();
    let mut at = 1;
    match bytes.first()? {
        b'"' => loop {
            match bytes.get(at)? {
                b'"' => return text.split_at_checked(at + 1),
                b'\\' => at += 2,
                _ => at += 1,
            }
        },
        b'0'..=b'9' | b'-' => {
            text.split_at_checked(1 + bytes[1..].iter().position(|byte| !byte.is_ascii_digit())?)
        }
        _ => ["null", "true", "false"]
            .iter()
            .find(|word| text.starts_with(**word))
            .map(|word| text.split_at(word.len())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LESSON: &str = r#"{"before":null,"after":{"a":1},"source":{"connector":"x","db":"d","lsn":1,"pos":null},"transaction":null,"op":"c","ts_ms":5}"#;

    #[test]
    fn it_reads_what_the_library_reads_or_nothing() {
        let stencil = Stencil::learn(LESSON).unwrap();
        for (from, to, fits) in [
            ("", "", true),
            (r#""before":null"#, r#""before":{"b":"},\"after\":"}"#, true),
            (r#""d""#, r#""é\\\",\"lsn\":7\\""#, true),
            (r#""pos":null"#, r#""pos":-12"#, true),
            (r#""lsn":1"#, r#""lsn":1.5"#, false),
            (r#""db":"d","lsn":1"#, r#""lsn":1,"db":"d""#, false),
            (r#""transaction":null"#, r#""transaction":{"id":1}"#, false),
            (r#"{"a":1}"#, r#"{"a":}"#, false),
            ("5}", "5}x", false),
        ] {
            let text = LESSON.replacen(from, to, 1);
            let parsed = serde_json::from_str::<Envelope<'_>>(&text).ok().filter(|_| fits);
            assert_eq!(format!("{:?}", stencil.fit(&text)), format!("{parsed:?}"), "{text}");
        }
    }
}
