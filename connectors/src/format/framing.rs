//! Finds the schema id of a binary key or value.

use super::Side;
use crate::schema::SchemaId;
use crate::{DecodeError, Record, Registry};

#[derive(Default)]
pub(super) struct Framing {
    /// The last prefix and its schema id. If a record begins with it, the headers need no parsing.
    last: Option<(Box<[u8]>, SchemaId)>,
}

impl Framing {
    /// Returns the schema id and the body after it, or `None` if `bytes` is text.
    pub(super) fn split<'a>(
        &mut self,
        record: &Record<'_>,
        side: Side,
        bytes: &'a [u8],
        registry: &Registry,
    ) -> Result<Option<(SchemaId, &'a [u8])>, DecodeError> {
        if let Some((prefix, id)) = &self.last
            && let Some(body) = bytes.strip_prefix(&**prefix)
        {
            return Ok(Some((*id, body)));
        }
        let found = split(record, side, bytes, registry)?;
        self.last = match found {
            Some((id, body)) if body.len() < bytes.len() => {
                let prefix = &bytes[..bytes.len() - body.len()];
                Some((prefix.into(), id))
            }
            _ => None,
        };
        Ok(found)
    }
}

fn split<'a>(
    record: &Record<'_>,
    side: Side,
    bytes: &'a [u8],
    registry: &Registry,
) -> Result<Option<(SchemaId, &'a [u8])>, DecodeError> {
    // A body without a prefix can begin with any byte, so the headers are checked first. Parsing
    // them takes time. Without a registry they only improve an error, so they are skipped for JSON.
    if (registry.is_set() || !bytes.starts_with(b"{"))
        && let Some(id) = in_headers(record, side)?
    {
        return Ok(Some((id, bytes)));
    }
    match bytes {
        [0, rest @ ..] => registry.split_prefix(rest).map(Some),
        [3, 0 | 5, ..] => Err(DecodeError::bad("AWS Glue framing is not supported")),
        [0xC3, 1, ..] => Err(DecodeError::bad("Avro's single-object encoding is not supported")),
        [b'O', b'b', b'j', 1, ..] => {
            Err(DecodeError::bad("Avro container files are not supported"))
        }
        _ => Ok(None),
    }
}

pub(super) fn in_headers(record: &Record<'_>, side: Side) -> Result<Option<SchemaId>, DecodeError> {
    let (confluent, apicurio): (&[u8], &[u8]) = match side {
        Side::Key => (b"__key_schema_id", b"apicurio.key."),
        Side::Value => (b"__value_schema_id", b"apicurio.value."),
    };
    let mut found = None;
    for (name, value) in record.headers() {
        let value = value.unwrap_or_default();
        let id = match (name.strip_prefix(apicurio), value) {
            (Some(b"globalId"), _) => {
                value.try_into().map(|id| SchemaId::Global(u64::from_be_bytes(id)))
            }
            (Some(b"contentId"), _) => {
                value.try_into().map(|id| SchemaId::Content(u64::from_be_bytes(id)))
            }
            (Some(b"encoding"), b"JSON") => {
                return Err(DecodeError::bad("Apicurio's JSON encoding of Avro is not supported"));
            }
            _ if name != confluent => continue,
            (_, [0, id @ ..]) => {
                id.try_into().map(|id| SchemaId::Global(u32::from_be_bytes(id).into()))
            }
            _ => value.strip_prefix(&[1]).unwrap_or_default().try_into().map(SchemaId::Guid),
        };
        found = Some(id.map_err(|_| {
            DecodeError::bad(format_args!("the header {} holds no schema id", name.escape_ascii()))
        })?);
    }
    Ok(found)
}
