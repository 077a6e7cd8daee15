//! Converts an event's row into the value that is stored.

pub(super) mod left_out;
mod placeholder;

use std::sync::Arc;

use self::left_out::Evidence;
use self::placeholder::Placeholder;
use super::event::Op;
use super::{DebeziumSettings, flattened, mongo};
use crate::connector::{UNAVAILABLE_AS_TEXT, doubtful};
use crate::limits::SizeLimit;
use crate::{Action, DecodeError, Merge, Type, UNAVAILABLE, Values, json};

pub(super) struct RowReader {
    settings: Arc<DebeziumSettings>,
    placeholder: Placeholder,
    text: String,
}

impl RowReader {
    pub(super) fn new(settings: Arc<DebeziumSettings>) -> Self {
        let placeholder = Placeholder::new(settings.placeholder.as_deref());
        Self { settings, placeholder, text: String::new() }
    }

    pub(super) fn read<'a>(
        &'a mut self,
        row: &'a str,
        evidence: &Evidence<'_>,
    ) -> Result<Action<'a>, DecodeError> {
        let Self { settings, placeholder, text } = self;
        let event = evidence.event;
        text.clear();
        if event.source.is_mongo() && row.starts_with('"') {
            mongo::document(row, settings.values, text)?;
            return Ok(Action::Put(text));
        }
        let is_raw = settings.values == Values::Raw;
        let mut unchanged = Vec::new();
        let mut in_doubt = Vec::new();
        if event.op != Op::Read && placeholder.may_be_in(row) {
            json::members(row, |column, value| {
                if !placeholder.is(value) {
                    return Ok(());
                }
                if evidence.is_left_out(&column, placeholder, settings)? {
                    unchanged.push(column);
                } else if let Some(old) = evidence.unproven_old_value(&column, settings)? {
                    in_doubt.push((column, old));
                }
                Ok(())
            })?;
        }
        let is_partial = !unchanged.is_empty() || !in_doubt.is_empty();
        let is_converted = !(is_raw || event.row_type.is_plain()) || !settings.types.is_empty();
        if !is_converted && !event.is_flattened && !is_partial && row.starts_with('{') {
            return Ok(Action::Put(row));
        }

        let size_limit = SizeLimit::new(row.len(), 0);
        let rewritten = json::rewrite_object(row, text, |column, value, out| {
            if event.is_flattened && flattened::is_added(column) {
                return Ok(());
            }
            json::push_name(out, column);
            if is_partial && placeholder.is(value) && unchanged.iter().any(|name| name == column) {
                out.push_str(UNAVAILABLE);
                return Ok(());
            }
            let is_kept_raw = is_raw && settings.types.get(column).is_none();
            let kind =
                if is_kept_raw { Type::plain() } else { settings.type_of(column, event.row_type) };
            let start = out.len();
            kind.convert(value, out)
                .map_err(|error| error.within(format_args!("column {column:?}")))?;
            if let Some((_, old)) = in_doubt.iter().find(|(name, _)| name == column) {
                let real = out.split_off(start);
                let mut converted_old = String::new();
                kind.convert(old, &mut converted_old)?;
                out.push_str(&doubtful(&real, &converted_old));
            } else if is_partial && out[start..] == *UNAVAILABLE {
                out.replace_range(start.., UNAVAILABLE_AS_TEXT);
            }
            size_limit.check(out.len())
        });
        rewritten.map_err(|error| error.within("the row"))?;
        Ok(if is_partial { Action::Merge(Merge::Columns, text) } else { Action::Put(text) })
    }
}
