//! Reads as many entries as fit in a number of bytes.
//!
//! The keys of a Cluster are read by many calls at once, and no call knows what the others send. So
//! each row gets a share of the bytes, and Redis sends only the size of a row that is larger. A
//! second round then fetches those large rows that still fit.

use redis::Value;

use super::Redis;
use super::read::{Read, entry_of};
use crate::backend::redis::read::read_each;
use crate::error::Each;
use crate::{Conflict, Entry, Error, Layout};

/// The sizes of this many rows tell how many to ask for next, so that Redis does not measure
/// thousands of large rows of which only a few fit.
const FIRST_ROWS: usize = 64;

/// About what an answer costs besides its text.
const ROW_OVERHEAD: usize = 32;

/// It is above the size of any value, and Lua's numbers hold it exactly.
const MAX_LIMIT: usize = 1 << 30;

/// What Redis has said about one row.
struct Row {
    bytes: usize,
    /// It is `None` if the row was larger than its limit.
    entry: Option<Result<Option<Entry>, Conflict>>,
}

impl Row {
    fn of(layout: Layout, contents: &[Value]) -> Self {
        let is_withheld = contents.iter().any(|content| matches!(content, Value::Int(1..)));
        let bytes = ROW_OVERHEAD + contents.iter().map(size).sum::<usize>();
        Self { bytes, entry: (!is_withheld).then(|| entry_of(layout, contents)) }
    }
}

fn size(content: &Value) -> usize {
    match content {
        Value::BulkString(text) => text.len(),
        Value::Array(fields) => fields.iter().map(size).sum(),
        Value::Int(bytes) => usize::try_from(*bytes).unwrap_or(0),
        _ => 0,
    }
}

pub(crate) async fn read_within(
    redis: &Redis,
    layout: Layout,
    keys: &[&str],
    max_bytes: usize,
) -> Each<Option<Entry>> {
    let (mut entries, mut held) = (Vec::new(), 0);
    let mut count = FIRST_ROWS;
    while entries.len() < keys.len() {
        let rest = &keys[entries.len()..];
        let window = &rest[..count.min(rest.len())];
        let rows = read_window(redis, layout, window, max_bytes - held, entries.is_empty()).await?;
        let is_cut = rows.len() < window.len();
        held += rows.iter().map(|row| row.bytes).sum::<usize>();
        entries.extend(rows.into_iter().filter_map(|row| row.entry));
        if is_cut || held >= max_bytes {
            break;
        }
        count = (max_bytes - held) / (held / entries.len()) + 1;
        if count < FIRST_ROWS && entries.len() > FIRST_ROWS {
            // So little room is left that another round trip is not worth it.
            break;
        }
    }
    Ok(entries)
}

/// The first rows of `keys` that fit in `room`, each with its entry.
async fn read_window(
    redis: &Redis,
    layout: Layout,
    keys: &[&str],
    room: usize,
    needs_first: bool,
) -> Result<Vec<Row>, Error> {
    // With twice its share, a row that is somewhat larger than the others needs no second round.
    let mut limits = vec![Some(2 * (room / keys.len()).min(MAX_LIMIT)); keys.len()];
    if needs_first {
        limits[0] = None;
    }
    let mut rows = read_rows(redis, layout, keys, &limits).await?;

    let mut bytes = 0;
    let fitting = rows.iter().take_while(|row| {
        bytes += row.bytes;
        bytes <= room
    });
    rows.truncate(fitting.count().max(needs_first.into()));

    let large: Vec<_> = (0..rows.len()).filter(|&at| rows[at].entry.is_none()).collect();
    let large_keys: Vec<_> = large.iter().map(|&at| keys[at]).collect();
    let limits: Vec<_> = large.iter().map(|&at| Some(rows[at].bytes)).collect();
    for (at, row) in large.into_iter().zip(read_rows(redis, layout, &large_keys, &limits).await?) {
        rows[at] = row;
    }
    // A row that has grown between the two rounds is left for the next call.
    rows.truncate(rows.iter().take_while(|row| row.entry.is_some()).count());
    Ok(rows)
}

async fn read_rows(
    redis: &Redis,
    layout: Layout,
    keys: &[&str],
    limits: &[Option<usize>],
) -> Result<Vec<Row>, Error> {
    let read = Read::Values { layout, limits };
    read_each(redis, read, keys, |contents| Row::of(layout, contents)).await
}
