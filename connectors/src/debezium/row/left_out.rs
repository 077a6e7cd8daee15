//! Decides whether a column that equals the placeholder was left out of a change, or really holds
//! that text. In case of doubt it counts as left out, so the text never replaces a large value.

use super::placeholder::Placeholder;
use crate::debezium::DebeziumSettings;
use crate::debezium::event::{Event, Op, is_zero};
use crate::debezium::recognition::is_same;
use crate::decoding::key::{each_key_field, is_struct};
use crate::{Database, DecodeError, Document, Record, json};

/// An event, with everything around it that shows whether its row is whole.
pub(in crate::debezium) struct Evidence<'a> {
    pub record: &'a Record<'a>,
    pub key: Option<Document<'a>>,
    pub event: &'a Event<'a>,
    /// No delete can be directly before the event.
    pub follows_no_delete: bool,
}

impl<'a> Evidence<'a> {
    /// Whether the database may have left out `column`, whose value equals the placeholder.
    pub(super) fn is_left_out(
        &self,
        column: &str,
        placeholder: &Placeholder,
        settings: &DebeziumSettings,
    ) -> Result<bool, DecodeError> {
        let Self { record, event, .. } = *self;
        // Debezium fills an unchanged value in from the old row, if PostgreSQL logged all of that.
        let is_filled_in = event.database == Database::Postgres && settings.full_old_rows;
        // Debezium sends an update of the key as a delete and a create, and marks them with headers.
        // Headers can be removed on the way, so a create without any may still be such an update.
        if event.op == Op::Create && !event.follows_key_change(record) {
            let has_headers = record.headers().any(|(name, _)| name.starts_with(b"__debezium."));
            if has_headers || self.follows_no_delete || is_filled_in {
                return Ok(false);
            }
        }
        let old = event.before.map(|before| json::member(before, column)).transpose()?.flatten();
        Ok(match (event.database, old) {
            (Database::MongoDb, _) => false,
            // With binlog_row_image=NOBLOB, which Debezium reads from 3.7, the old row lacks it too.
            (Database::MySql, _) => {
                let release = event.source.release();
                match old {
                    Some(old) => placeholder.is(old) && release.is_none_or(|it| it >= (3, 7)),
                    None => release.is_some_and(|it| it >= (3, 7)),
                }
            }
            (_, None) => true,
            (_, Some(old)) if placeholder.is(old) => true,
            (_, Some(_)) if is_filled_in => false,
            // A partial old row has NULL, a zero or the column's default for what was not logged.
            (_, Some(old)) => is_zero(old) || old == r#""[]""# || self.old_row_lacks_key()?,
        })
    }

    /// The old value of a column that was not left out by the look of it, if that look can deceive.
    /// With `REPLICA IDENTITY USING INDEX`, the old row has the key, and defaults in most columns.
    pub(super) fn unproven_old_value(
        &self,
        column: &str,
        settings: &DebeziumSettings,
    ) -> Result<Option<&'a str>, DecodeError> {
        let may_be_filled = self.event.database == Database::Postgres && !settings.full_old_rows;
        let before = self.event.before.filter(|_| may_be_filled);
        Ok(before.map(|before| json::member(before, column)).transpose()?.flatten())
    }

    /// Whether the old row has other values in the key's columns than the new one. An update never
    /// changes the key, so the database did not log those columns.
    fn old_row_lacks_key(&self) -> Result<bool, DecodeError> {
        let (Some(key), Some(before), Some(after)) =
            (self.key, self.event.before, self.event.after)
        else {
            return Ok(false);
        };
        let (before, after) = (json::all_members(before)?, json::all_members(after)?);
        let differs = |name: &str| json::find(&before, name) != json::find(&after, name);
        if !is_struct(key) {
            return Ok(after.iter().any(|(name, value)| is_same(value, key.text) && differs(name)));
        }
        let mut lacks_key = false;
        let read = each_key_field(key, |name, _| {
            lacks_key |= differs(name);
            Ok(())
        });
        Ok(lacks_key || read.is_err())
    }
}
