//! Reads and writes JSON as text, so that numbers stay exact and nothing is copied twice.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error as _, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer as _};
use serde_json::value::RawValue;

use crate::DecodeError;

/// A JSON string, borrowed unless it has escapes.
#[derive(Deserialize)]
pub(crate) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The name and the JSON text of each member of an object.
pub(crate) type Members<'a> = [(Cow<'a, str>, &'a str)];

/// The JSON text of the last of `members` that is called `name`.
pub(crate) fn find<'a>(members: &Members<'a>, name: &str) -> Option<&'a str> {
    members.iter().rfind(|(own, _)| own == name).map(|&(_, value)| value)
}

/// Calls `each` with the name and the JSON text of every member of `object`.
pub fn members<'a>(
    object: &'a str,
    each: impl FnMut(Cow<'a, str>, &'a str) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    walk(object, true, each)
}

/// The name and the JSON text of every member of `object`.
pub fn all_members(object: &str) -> Result<Vec<(Cow<'_, str>, &str)>, DecodeError> {
    let mut all = Vec::with_capacity(16);
    members(object, |name, value| {
        all.push((name, value));
        Ok(())
    })?;
    Ok(all)
}

/// Calls `each` with the JSON text of every element of `array`.
pub fn elements<'a>(
    array: &'a str,
    mut each: impl FnMut(&'a str) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    walk(array, false, |_, element| each(element))
}

/// The JSON text of the member `name` of `object`.
pub fn member<'a>(object: &'a str, name: &str) -> Result<Option<&'a str>, DecodeError> {
    let mut found = None;
    members(object, |own, value| {
        if own == name {
            found = Some(value);
        }
        Ok(())
    })?;
    Ok(found)
}

/// Returns the content of a JSON string. Any other JSON is returned unchanged.
pub fn unquoted(json: &str) -> Result<Cow<'_, str>, DecodeError> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(text) if memchr::memchr2(b'\\', b'"', text.as_bytes()).is_none() => Ok(text.into()),
        Some(_) => Ok(serde_json::from_str::<String>(json)?.into()),
        None => Ok(json.into()),
    }
}

/// Checks that `text` is valid JSON, and returns it without the space around it.
pub fn checked(text: &str) -> Result<&str, DecodeError> {
    Ok(serde_json::from_str::<&RawValue>(text)?.get())
}

/// Appends `text` as a JSON string.
pub fn push_string(out: &mut String, text: &str) {
    // This uses `fold` instead of `any`, because a loop without an early exit is vectorised.
    if text
        .bytes()
        .fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'))
    {
        out.push_str(&serde_json::Value::from(text).to_string());
    } else {
        out.push('"');
        out.push_str(text);
        out.push('"');
    }
}

/// Appends a comma, unless the array or object at the end of `out` is still empty.
pub fn push_separator(out: &mut String) {
    if !out.ends_with(['{', '[']) {
        out.push(',');
    }
}

/// Begins a member of the open object at the end of `out`.
pub fn push_name(out: &mut String, name: &str) {
    push_separator(out);
    push_string(out, name);
    out.push(':');
}

/// Appends an object that `each` writes, given every member of `object` in turn.
pub fn rewrite_object<'a>(
    object: &'a str,
    out: &mut String,
    mut each: impl FnMut(&str, &'a str, &mut String) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    out.push('{');
    members(object, |name, value| each(&name, value, out))?;
    out.push('}');
    Ok(())
}

/// Appends an array whose elements `each` writes, given those of `array` in turn.
pub fn rewrite_array<'a>(
    array: &'a str,
    out: &mut String,
    mut each: impl FnMut(&'a str, &mut String) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    out.push('[');
    elements(array, |element| {
        push_separator(out);
        each(element, out)
    })?;
    out.push(']');
    Ok(())
}

fn walk<'a>(
    json: &'a str,
    is_object: bool,
    each: impl FnMut(Cow<'a, str>, &'a str) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    let mut walk = Walk { each, is_object, failure: None };
    let mut input = serde_json::Deserializer::from_str(json);
    let read =
        if is_object { input.deserialize_map(&mut walk) } else { input.deserialize_seq(&mut walk) };
    read.and_then(|()| input.end()).map_err(|error| walk.failure.unwrap_or_else(|| error.into()))
}

struct Walk<F> {
    each: F,
    is_object: bool,
    failure: Option<DecodeError>,
}

impl<'a, F: FnMut(Cow<'a, str>, &'a str) -> Result<(), DecodeError>> Visitor<'a> for &mut Walk<F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.is_object { "an object" } else { "an array" })
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some((Text(name), value)) = map.next_entry::<_, &RawValue>()? {
            if let Err(failure) = (self.each)(name, value.get()) {
                self.failure = Some(failure);
                return Err(A::Error::custom(""));
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut sequence: A) -> Result<(), A::Error> {
        while let Some(value) = sequence.next_element::<&RawValue>()? {
            if let Err(failure) = (self.each)("".into(), value.get()) {
                self.failure = Some(failure);
                return Err(A::Error::custom(""));
            }
        }
        Ok(())
    }
}
