//! From an event's row to the value that is stored.

use std::sync::Arc;

use super::event::{Event, Op};
use super::placeholder::Placeholder;
use super::{DebeziumSettings, flattened, mongo};
use crate::format::Ceiling;
use crate::{Action, DecodeError, Merge, Type, UNAVAILABLE, Values, json};

pub(super) struct Rows {
    settings: Arc<DebeziumSettings>,
    placeholder: Placeholder,
    text: String,
}

impl Rows {
    pub(super) fn new(settings: Arc<DebeziumSettings>) -> Self {
        let placeholder = Placeholder::new(settings.placeholder.as_deref());
        Self { settings, placeholder, text: String::new() }
    }

    pub(super) fn read<'a>(
        &'a mut self,
        row: &'a str,
        event: &Event<'_>,
    ) -> Result<Action<'a>, DecodeError> {
        let Self { settings, placeholder, text } = self;
        text.clear();
        if event.source.is_mongo() && row.starts_with('"') {
            mongo::document(row, settings.values, text)?;
            return Ok(Action::Put(text));
        }
        let kind = if settings.values == Values::Raw { Type::plain() } else { event.row_type };
        let may_be_partial = event.op != Op::Read && placeholder.may_be_in(row);
        let is_as_stored = kind.is_plain() && settings.types.is_empty() && !event.is_flattened;
        if is_as_stored && !may_be_partial && row.starts_with('{') {
            return Ok(Action::Put(row));
        }

        let (mut is_partial, ceiling) = (false, Ceiling::new(row.len(), 0));
        let rewritten = json::rewrite_object(row, text, |column, value, out| {
            if event.is_flattened && flattened::is_added(column) {
                return Ok(());
            }
            json::push_name(out, column);
            if may_be_partial && placeholder.is(value) {
                is_partial = true;
                out.push_str(UNAVAILABLE);
                return Ok(());
            }
            let converted = settings.type_of(column, kind).convert(value, out);
            converted.map_err(|error| error.within(format_args!("column {column:?}")))?;
            ceiling.check(out.len())
        });
        rewritten.map_err(|error| error.within("the row"))?;
        Ok(if is_partial { Action::Merge(Merge::Columns, text) } else { Action::Put(text) })
    }
}
