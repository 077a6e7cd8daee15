//! How a value and its version are laid out in Redis.
//!
//! Each layout is a module with a [`Format`] and a Lua file. To add one, write those two files, and
//! add a line to the table of [`Layout`]. A projection can then choose it by that line's name.

mod arguments;
mod entry;
mod fenced;
mod hash;
mod plain;
mod string;

use ifnewer_core::entry::is_cache_content;
use redis::Value;
use serde::Deserialize;

pub(crate) use self::arguments::GuardArguments;
pub(crate) use self::plain::PlainCommands;
use crate::protocol::script::Script;
use crate::{Conflict, Entry, Write};

/// Declares [`Layout`], its list and its formats from one table.
macro_rules! layouts {
    ($($(#[$attribute:meta])* $layout:ident: $format:expr;)*) => {
        /// How a value and its version are laid out in Redis.
        ///
        /// All but `Entry` use a sibling key under `ifnewer:`, in the same Cluster slot.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(variant_identifier, rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum Layout {
            $($(#[$attribute])* $layout,)*
        }

        impl Layout {
            pub(crate) const ALL: &[Self] = &[$(Self::$layout),*];

            pub(crate) fn format(self) -> &'static dyn Format {
                match self {
                    $(Self::$layout => &$format,)*
                }
            }
        }
    };
}

// A layout's position is part of a stored digest, so a new one goes at the end.
layouts! {
    /// The string `{"version":"…","value":…}`.
    #[default]
    Entry: entry::EntryFormat;
    /// The bare JSON value.
    String: string::StringFormat;
    /// A field for each column that is not null. Text is stored without its quotes.
    Hash: hash::HashFormat;
    /// As `Entry`, and a value that expires leaves its version behind in the sibling. A projection
    /// gets it in place of `Entry` where it needs it.
    #[serde(skip)]
    FencedEntry: fenced::FencedFormat;
}

impl Layout {
    pub(crate) fn has_sibling(self) -> bool {
        self.format().sibling() != Sibling::None
    }
}

/// Everything that the backends know about one layout.
pub(crate) trait Format: Sync {
    /// The name that is stored in the metadata. It must never change.
    fn name(&self) -> &'static str;

    fn scripts(&self) -> &'static Scripts;

    fn sibling(&self) -> Sibling;

    /// How many rows the guard writes in about a millisecond. A script blocks the server.
    fn rows_per_write(&self) -> usize;

    /// Adds the entries of `writes`, and then their options. The writes with options come last.
    fn push_rows(&self, writes: &[&Write<'_>], arguments: &mut GuardArguments);

    /// Adds the commands that leave Redis as the guard does when it takes `write`.
    fn push_plain(&self, write: &Write<'_>, commands: &mut PlainCommands);

    /// Whether the guard needs more than the entry of `write`.
    fn has_options(&self, _write: &Write<'_>) -> bool {
        true
    }

    /// The entry of a row. It must call the same content foreign that `guard.lua` does.
    fn entry(&self, stored: Stored<'_>) -> Result<Option<Entry>, Conflict>;

    /// The content that something else wrote to a key, as a value that this layout can store.
    fn foreign_value(&self, own: &Value) -> Option<String>;

    /// Whether a live row can consist of its sibling alone.
    fn has_rows_without_keys(&self) -> bool {
        false
    }

    /// The commands that only this layout runs, with sample arguments, for the check of permissions.
    fn extra_commands(&self) -> &'static [&'static str] {
        &[]
    }
}

/// What a row's sibling key holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sibling {
    /// There is no sibling.
    None,
    /// It holds a copy of the version, which outlives a value that expires.
    Fence,
    /// It holds the version, and the row's own key holds only the value.
    Version,
}

/// The scripts that write and read the rows of one layout.
pub(crate) struct Scripts {
    pub guard: Script,
    /// The guard for one row, which publishes the invalidation in the same step.
    pub announcing_guard: Script,
    pub values: Script,
    pub heads: Script,
    pub rows_without_keys: Script,
}

impl Scripts {
    /// Puts a layout's Lua before each shared script. That Lua declares four locals:
    ///
    /// - `SIBLING` is the layout's [`Sibling`] in lower case.
    /// - `VALUE_TYPE` is the Redis type of a key that holds only the value, or nil.
    /// - `write_value` is a function that writes such a key, or nil if `SET` does.
    /// - `life_without_fields` is a function that finds rows without keys, or nil if there are none.
    fn new(layout: &str) -> Self {
        let guard = [
            include_str!("../lua/raise.lua"),
            include_str!("../lua/order.lua"),
            include_str!("../lua/need.lua"),
            layout,
            include_str!("../lua/guard.lua"),
        ]
        .concat();
        let announcing = include_str!("../lua/announce.lua").replace("--[[guard]]", &guard);
        let reader =
            |source| Script::new([layout, include_str!("../lua/content.lua"), source].concat());
        Self {
            guard: Script::new(guard),
            announcing_guard: Script::new(announcing),
            values: reader(include_str!("../lua/read.lua")),
            heads: reader(include_str!("../lua/heads.lua")),
            rows_without_keys: reader(include_str!("../lua/fieldless.lua")),
        }
    }
}

/// The value in the sibling of a live row, if the layout has nothing else to record there.
const LIVE: &str = "true";

/// What Redis has sent for one row.
#[derive(Clone, Copy)]
pub(crate) struct Stored<'a> {
    own: &'a Value,
    sibling: &'a Value,
    /// It is false if Redis has sent only a placeholder for the value.
    has_value: bool,
}

impl<'a> Stored<'a> {
    /// `contents` is the content of the row's key, and then that of its sibling if it has one.
    pub(crate) fn new(contents: &'a [Value], has_value: bool) -> Self {
        Self { own: &contents[0], sibling: contents.get(1).unwrap_or(&Value::Nil), has_value }
    }

    /// The entry of a row of which only the sibling is left.
    fn version_alone(self) -> Result<Option<Entry>, Conflict> {
        Ok(parse(self.sibling)?.map(|entry| Entry { value: None, ..entry }))
    }

    /// The entry of a row with [`Sibling::Version`]. `value_of` is given the sibling's value.
    fn split_entry(
        self,
        has_own_type: bool,
        value_of: impl FnOnce(&str) -> Option<String>,
    ) -> Result<Option<Entry>, Conflict> {
        let has_live_sibling =
            || matches!(parse(self.sibling), Ok(Some(Entry { value: Some(_), .. })));
        match self.own {
            Value::Nil => self.version_alone(),
            Value::BulkString(text) if is_cache_content(text) && !has_live_sibling() => {
                self.version_alone()
            }
            _ if has_own_type => {
                let entry = parse(self.sibling)?.ok_or(Conflict::Foreign)?;
                let shape = entry.value.ok_or(Conflict::Foreign)?;
                let value = if self.has_value { value_of(&shape) } else { Some(String::new()) };
                Ok(Some(Entry { value: Some(value.ok_or(Conflict::Foreign)?), ..entry }))
            }
            _ => Err(Conflict::Foreign),
        }
    }
}

fn parse(content: &Value) -> Result<Option<Entry>, Conflict> {
    match content {
        Value::Nil => Ok(None),
        Value::BulkString(text) => Entry::parse(text),
        _ => Err(Conflict::Foreign),
    }
}

fn text(content: &Value) -> Option<String> {
    let Value::BulkString(text) = content else { return None };
    String::from_utf8(text.clone()).ok()
}
