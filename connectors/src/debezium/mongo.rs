//! Reads MongoDB's documents and ids, which Debezium sends as strings of Extended JSON.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::limits::too_deep;
use crate::types::time::{self, Unit};
use crate::{DecodeError, MAX_DEPTH, Values, json};

/// Appends the document in the JSON string `quoted` as plain JSON.
pub(super) fn document(quoted: &str, values: Values, out: &mut String) -> Result<(), DecodeError> {
    let text = json::unquoted(quoted)?;
    let repaired;
    let text = match json::checked(&text) {
        Ok(text) => text,
        Err(_) => {
            repaired = wrap_non_finite(&text);
            json::checked(&repaired)?
        }
    };
    if values == Values::Raw {
        out.push_str(text);
        return Ok(());
    }
    plain(text, 0, out)
}

/// Wraps `NaN` and `Infinity` in `$numberDouble`. Debezium's default, the legacy form of Extended
/// JSON, writes them bare, which is not valid JSON.
fn wrap_non_finite(mut rest: &str) -> String {
    let mut out = String::with_capacity(rest.len());
    let (mut in_string, mut is_escaped) = (false, false);
    while let Some(next) = rest.chars().next() {
        let mut words = ["NaN", "Infinity", "-Infinity"].into_iter();
        if !in_string && let Some(word) = words.find(|word| rest.starts_with(word)) {
            out.extend([r#"{"$numberDouble": ""#, word, r#""}"#]);
            rest = &rest[word.len()..];
        } else {
            in_string ^= next == '"' && !is_escaped;
            is_escaped = next == '\\' && !is_escaped;
            out.push(next);
            rest = &rest[next.len_utf8()..];
        }
    }
    out
}

/// Returns the JSON of the `_id` in the JSON string `quoted`. If the source is not known to be
/// MongoDB, text that does not parse is treated as an ordinary id.
pub(super) fn id(quoted: &str, is_mongo: Option<bool>) -> Result<Option<String>, DecodeError> {
    if !quoted.starts_with("\"{") && !quoted.starts_with("\"\\\"") {
        return Ok(None);
    }
    let mut id = String::new();
    match document(quoted, Values::Readable, &mut id) {
        Ok(()) => Ok(Some(id)),
        Err(error) if is_mongo.is_some() => Err(error),
        Err(_) => Ok(None),
    }
}

fn plain(value: &str, depth: usize, out: &mut String) -> Result<(), DecodeError> {
    if !value.starts_with(['{', '[']) {
        out.push_str(value);
        Ok(())
    } else if depth > MAX_DEPTH {
        Err(too_deep("the document"))
    } else if value.starts_with('[') {
        json::rewrite_array(value, out, |item, out| plain(item, depth + 1, out))
    } else if value[1..].trim_ascii_start().starts_with("\"$") && push_wrapped(value, out).is_some()
    {
        Ok(())
    } else {
        json::rewrite_object(value, out, |name, member, out| {
            json::push_name(out, name);
            plain(member, depth + 1, out)
        })
    }
}

/// Unwraps `{"$oid": …}` and its like, in the legacy, relaxed and canonical forms. Types that have
/// no plain form, such as regular expressions, keep their wrappers.
fn push_wrapped(wrapper: &str, out: &mut String) -> Option<()> {
    let wrapper: Map<String, Value> = serde_json::from_str(wrapper).ok()?;
    let mut members = wrapper.iter().filter(|(name, _)| *name != "$type");
    let (Some((name, value)), None) = (members.next(), members.next()) else { return None };
    match (name.as_str(), value) {
        ("$oid" | "$numberDecimal" | "$symbol" | "$uuid", Value::String(text)) => {
            json::push_string(out, text)
        }
        ("$numberLong" | "$numberInt" | "$numberDouble", Value::String(text)) => {
            match text.as_str() {
                "NaN" => json::push_string(out, text),
                "Infinity" | "-Infinity" => json::push_string(out, &text.to_lowercase()),
                number => out.push_str(number.parse::<serde_json::Number>().ok().map(|_| number)?),
            }
        }
        ("$date", Value::String(text)) => time::tidy(text, out),
        ("$date", _) => {
            let millis = value.as_i64().or_else(|| value["$numberLong"].as_str()?.parse().ok())?;
            time::timestamp(millis, Unit::Milli, "Z", out);
        }
        ("$binary", _) => {
            let base64 = value.as_str().or(value["base64"].as_str())?;
            let is_uuid = wrapper.get("$type").unwrap_or(&value["subType"]) == "04";
            let bytes = is_uuid.then(|| BASE64_STANDARD.decode(base64).ok()).flatten();
            let uuid = bytes.and_then(|bytes| uuid::Uuid::from_slice(&bytes).ok());
            json::push_string(out, uuid.map(|uuid| uuid.to_string()).as_deref().unwrap_or(base64));
        }
        _ => return None,
    }
    Some(())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Update<'a> {
    removed_fields: Option<Vec<String>>,
    #[serde(borrow)]
    updated_fields: Option<&'a serde_json::value::RawValue>,
    truncated_arrays: Option<Vec<Truncated>>,
}

#[derive(Deserialize)]
struct Truncated {
    field: String,
    size: usize,
}

/// Applies an `updateDescription` to the stored document.
pub(super) fn apply_update(
    stored: Option<&str>,
    update: &str,
    values: Values,
) -> Result<String, DecodeError> {
    let unfit = || {
        DecodeError::bad(
            "a MongoDB update without its document does not fit what is stored; use \
             capture.mode=change_streams_update_full, and then set full_documents = true",
        )
    };
    let mut root: Value = serde_json::from_str(stored.ok_or_else(unfit)?)?;
    let update: Update<'_> = serde_json::from_str(update)?;
    for Truncated { field, size } in update.truncated_arrays.unwrap_or_default() {
        slot(&mut root, &field).and_then(Value::as_array_mut).ok_or_else(unfit)?.truncate(size);
    }
    for path in update.removed_fields.unwrap_or_default() {
        let (parent, name) = match path.rsplit_once('.') {
            Some((parent, name)) => (slot(&mut root, parent), name),
            None => (Some(&mut root), path.as_str()),
        };
        parent.and_then(Value::as_object_mut).ok_or_else(unfit)?.remove(name);
    }
    if let Some(quoted) = update.updated_fields {
        let mut fields = String::new();
        document(quoted.get(), values, &mut fields)?;
        json::members(&fields, |path, value| {
            if path.split('.').nth(MAX_DEPTH).is_some() {
                return Err(too_deep("the document"));
            }
            *slot(&mut root, &path).ok_or_else(unfit)? = serde_json::from_str(value)?;
            Ok(())
        })?;
    }
    Ok(root.to_string())
}

/// Returns the value at a dotted path. A missing member, or the next element of an array, is
/// created.
fn slot<'a>(root: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(root, |parent, step| match parent {
        Value::Object(members) => Some(members.entry(step).or_insert(Value::Null)),
        Value::Array(items) => {
            let index: usize = step.parse().ok()?;
            if index == items.len() {
                items.push(Value::Null);
            }
            items.get_mut(index)
        }
        _ => None,
    })
}
