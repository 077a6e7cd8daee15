//! Reads rows back from Redis: a partition's progress, and the whole final state.

use anyhow::{Context, Result, bail};
use ifnewer_store::{ChangeVersion, Log, Version};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    generator::{Columns, Row, is_text, marker_ids, redis_key},
    servers::redis::Redis,
    workload::Shape,
};

/// The row in a stored string, which is ifnewer's entry or else the bare row.
fn row(stored: Option<&str>) -> Option<&str> {
    #[derive(Deserialize)]
    struct Entry<'a> {
        #[serde(rename = "version")]
        _version: serde::de::IgnoredAny,
        #[serde(borrow)]
        value: Option<&'a RawValue>,
    }
    let stored = stored?;
    match serde_json::from_str::<Entry>(stored) {
        Ok(entry) => entry.value.map(RawValue::get),
        Err(_) => Some(stored),
    }
}

/// What each key holds, with a hash of the untyped table turned back into its row.
fn get(redis: &mut Redis, keys: &[String]) -> Result<Vec<Option<String>>> {
    if !redis.has_hashes {
        return redis.get(keys);
    }
    let member = |(name, field): &(String, String)| {
        let quote = if is_text(name) { "\"" } else { "" };
        format!("\"{name}\":{quote}{field}{quote}")
    };
    let row = |fields: Vec<_>| {
        (!fields.is_empty())
            .then(|| format!("{{{}}}", fields.iter().map(member).collect::<Vec<_>>().join(",")))
    };
    Ok(redis.get_hashes(keys)?.into_iter().map(row).collect())
}

pub fn marker_keys(shape: &Shape) -> Vec<String> {
    marker_ids(shape).into_iter().map(|id| redis_key(shape, id)).collect()
}

/// Gives each row that is no marker an older entry, as if an earlier topic had filled Redis.
pub fn fill_with_older_rows(redis: &mut Redis, shape: &Shape, rows: &[Option<Row>]) -> Result<()> {
    let (columns, markers) = (Columns::new(shape), marker_ids(shape));
    let version = Version::from(ChangeVersion::new(Log::new(b"earlier", 0), 0, 1));
    let rows: Vec<_> = rows.iter().flatten().filter(|row| !markers.contains(&row.id)).collect();
    for page in rows.chunks(1000) {
        let mut command = redis::cmd("MSET");
        for row in page {
            let value = columns.stored(&Row::new(row.id, 0));
            command
                .arg(redis_key(shape, row.id))
                .arg(format!(r#"{{"version":"{version}","value":{value}}}"#));
        }
        redis.each::<()>(&command)?;
    }
    Ok(())
}

/// How many records of each partition are written, as far as its marker shows.
pub fn progress(redis: &mut Redis, markers: &[String]) -> Result<Vec<u32>> {
    #[derive(Deserialize)]
    struct Marker {
        qty: u32,
    }
    let read = |stored: &Option<String>| {
        let Some(row) = row(stored.as_deref()) else { return Ok(0) };
        let marker: Marker =
            serde_json::from_str(row).with_context(|| format!("stored {row:.200}"))?;
        Ok(marker.qty)
    };
    get(redis, markers)?.iter().map(read).collect()
}

/// Fails unless the key of every id holds the expected row, or none where none is expected.
pub fn check(redis: &mut Redis, shape: &Shape, expected: &[Option<Row>]) -> Result<()> {
    let columns = Columns::new(shape);
    let (mut wrong, mut example) = (0, None);
    let at_once = ((32 << 20) / shape.row_bytes).clamp(1, 1000);
    for (first_id, rows) in (0..).step_by(at_once).zip(expected.chunks(at_once)) {
        let keys: Vec<_> = (first_id..).take(rows.len()).map(|id| redis_key(shape, id)).collect();
        for ((key, stored), expected) in keys.iter().zip(get(redis, &keys)?).zip(rows) {
            let expected = expected.map(|row| columns.stored(&row));
            let (found, expected) = (row(stored.as_deref()), expected.as_deref());
            if !same_json(found, expected) {
                wrong += 1;
                let [found, expected] = [found, expected].map(|row| row.unwrap_or("no row"));
                example.get_or_insert_with(|| {
                    format!("{key} holds {found:.400}\nand not {expected:.400}")
                });
            }
        }
    }
    match example {
        Some(example) => bail!("WRONG STATE in {wrong} of {} keys\n{example}", expected.len()),
        None => Ok(()),
    }
}

fn same_json(a: Option<&str>, b: Option<&str>) -> bool {
    let parse = |json: Option<&str>| json.map(|json| serde_json::from_str::<Value>(json).ok());
    a == b || parse(a) == parse(b)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_and_bare_rows_are_read_alike() {
        assert_eq!(row(Some(r#"{"version":"1","value":{"id":1}}"#)), Some(r#"{"id":1}"#));
        assert_eq!(row(Some(r#"{"id":1}"#)), Some(r#"{"id":1}"#));
        assert_eq!(row(Some(r#"{"version":"1"}"#)), None);
    }

    #[test]
    fn only_spelling_may_differ() {
        let expected = Some(r#"{"a":1,"b":2}"#);
        assert!(same_json(Some(r#"{"b": 2, "a": 1}"#), expected));
        assert!(!same_json(Some(r#"{"a":1,"b":3}"#), expected));
        assert!(!same_json(None, expected));
        assert!(!same_json(Some("not JSON"), None));
    }
}
