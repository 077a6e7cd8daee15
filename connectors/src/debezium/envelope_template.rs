//! Reads an envelope quickly, by comparing it with a template made from an earlier one.
//!
//! Most of a small record is the text after its rows: two dozen names that never change, each
//! followed by a scalar. Comparing those names is much cheaper than parsing them. The JSON library
//! still parses the rows, and every record that does not fit the template.

use serde_json::value::RawValue;

use super::event::Envelope;
use super::source::{Field, FieldAccessor, Source};
use crate::{DecodeError, json};

const BEFORE: &str = "{\"before\":";
const AFTER: &str = ",\"after\":";

/// The template is rebuilt only after this many records have not fitted it. Otherwise a topic whose
/// shapes alternate would rebuild it for every record.
const MISSES_BETWEEN_REBUILDS: u8 = 32;

#[derive(Default)]
pub(super) struct EnvelopeTemplate {
    /// The fixed text before each scalar, and the field that receives the scalar.
    scalars: Vec<(Box<str>, Destination)>,
    /// The fixed text after the last scalar.
    end: Box<str>,
    misses_until_rebuild: u8,
}

#[derive(Clone, Copy)]
enum Destination {
    Op,
    SentMs,
    SentUs,
    Source(FieldAccessor),
    Unused,
}

impl EnvelopeTemplate {
    pub(super) fn read<'a>(&mut self, text: &'a str) -> Option<Envelope<'a>> {
        if let Some(envelope) = self.fit(text) {
            return Some(envelope);
        }
        let envelope = serde_json::from_str(text).ok()?;
        if self.misses_until_rebuild > 0 {
            self.misses_until_rebuild -= 1;
        } else {
            *self = Self::from_envelope(text).unwrap_or_default();
            self.misses_until_rebuild = MISSES_BETWEEN_REBUILDS;
        }
        Some(envelope)
    }

    fn fit<'a>(&self, text: &'a str) -> Option<Envelope<'a>> {
        self.scalars.first()?;
        let (before, after, mut rest) = rows(text)?;
        let mut envelope = Envelope { before, after, ..Envelope::default() };
        for (names, destination) in &self.scalars {
            let value;
            (value, rest) = scalar(rest.strip_prefix(&**names)?)?;
            match destination {
                Destination::Op => envelope.op = value.strip_prefix('"')?.strip_suffix('"')?,
                Destination::SentMs => envelope.ts_ms = Field::new(value),
                Destination::SentUs => envelope.ts_us = Field::new(value),
                Destination::Source(accessor) => {
                    *accessor(&mut envelope.source) = Field::new(value)
                }
                Destination::Unused => {}
            }
        }
        (rest == &*self.end).then_some(envelope)
    }

    fn from_envelope(text: &str) -> Option<Self> {
        let mut scalars = Vec::new();
        let (_, _, mut rest) = rows(text)?;
        let mut add = |value: &str, destination| {
            // `value` is a slice of `text`, so its address tells where in `rest` it begins.
            let start = value.as_ptr().addr().checked_sub(rest.as_ptr().addr());
            let (names, from_value) = match start {
                Some(start) if !value.starts_with(['{', '[']) => rest.split_at(start),
                _ => return Err(DecodeError::bad("the member is not a scalar")),
            };
            scalars.push((names.into(), destination));
            rest = &from_value[value.len()..];
            Ok(())
        };
        let read = json::members(text, |name, value| match &*name {
            "before" | "after" => Ok(()),
            "op" => add(value, Destination::Op),
            "ts_ms" => add(value, Destination::SentMs),
            "ts_us" => add(value, Destination::SentUs),
            "source" => json::members(value, |name, value| {
                add(value, Source::accessor(&name).map_or(Destination::Unused, Destination::Source))
            }),
            "transaction" if value != "null" => {
                json::members(value, |_, value| add(value, Destination::Unused))
            }
            // These MongoDB fields must be null, so they become part of the fixed text.
            "updateDescription" | "patch" if value == "null" => Ok(()),
            "updateDescription" | "patch" => Err(DecodeError::bad("the member is not null")),
            _ => add(value, Destination::Unused),
        });
        read.ok().map(|()| Self { scalars, end: rest.into(), misses_until_rebuild: 0 })
    }
}

type Row<'a> = Option<&'a RawValue>;

/// Returns the old row, the new row, and the text that follows them.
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

    const ENVELOPE: &str = r#"{"before":null,"after":{"a":1},"source":{"connector":"x","db":"d","lsn":1,"pos":null},"transaction":null,"op":"c","ts_ms":5}"#;

    #[test]
    fn it_reads_what_the_library_reads_or_nothing() {
        let template = EnvelopeTemplate::from_envelope(ENVELOPE).unwrap();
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
            let text = ENVELOPE.replacen(from, to, 1);
            let parsed = serde_json::from_str::<Envelope<'_>>(&text).ok().filter(|_| fits);
            assert_eq!(format!("{:?}", template.fit(&text)), format!("{parsed:?}"), "{text}");
        }
    }
}
