//! Shapes a connector's values before they are stored.

mod expiry;
#[cfg(feature = "cel")]
mod filter;
mod hidden;
#[cfg(feature = "cel")]
mod nulls;
mod spelling;

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

#[cfg(feature = "cel")]
use self::filter::Filter;
use self::hidden::HiddenColumns;
pub use self::hidden::{KnownColumns, NewColumns};
use self::spelling::SpellingCheck;
use crate::{
    Action, Database, DecodeError, List, Merge, SettingError, UNAVAILABLE, json,
    needs_stored_column,
};

const MASK: &str = r#""***""#;

/// Every name is that of a column as the connector gives it, before any rename.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MappingSettings {
    /// Store only these columns.
    pub keep: Option<List<String>>,
    /// Never store these columns.
    pub drop: List<String>,
    /// New names, by old name.
    pub rename: BTreeMap<String, String>,
    /// Store `"***"` for these columns, unless they are null.
    pub mask: List<String>,
    /// A CEL expression over the columns. A row for which it is false is deleted.
    pub filter: Option<String>,
    /// The column that says when the row expires, as an ISO 8601 time or a time since the epoch.
    pub expires_at: Option<String>,
    /// Columns that some rows do not have. A row that lacks any other column of `mask` or `drop` is bad.
    pub optional_columns: List<String>,
}

/// A change's action after the mapping.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mapped<'a> {
    /// What to do.
    pub action: Action<'a>,
    /// When the value expires, in milliseconds since the epoch, if its row says.
    pub expires_at_ms: Option<i64>,
    /// The row's columns that were not known. They must pass [`KnownColumns::check`] before the
    /// value is stored.
    pub new_columns: Option<Box<NewColumns>>,
}

impl<'a> From<Action<'a>> for Mapped<'a> {
    fn from(action: Action<'a>) -> Self {
        Self { action, expires_at_ms: None, new_columns: None }
    }
}

/// Applies [`MappingSettings`] to one change after another.
pub struct Mapping {
    rules: HashMap<String, Rule>,
    keeps_others: bool,
    reads_columns: bool,
    #[cfg(feature = "cel")]
    filter: Option<Filter>,
    expires_at: Option<String>,
    optional: List<String>,
    spelling: SpellingCheck,
    hidden: HiddenColumns,
    text: String,
}

#[derive(Clone, Default)]
struct Rule {
    is_dropped: bool,
    is_masked: bool,
    name: Option<String>,
}

type Row<'a> = [(Cow<'a, str>, &'a str)];

impl Mapping {
    /// Checks the settings. Returns `None` if they change nothing.
    pub fn new(settings: &MappingSettings) -> Result<Option<Self>, SettingError> {
        let rules = rules(settings)?;
        let reads_columns = settings.filter.is_some() || settings.expires_at.is_some();
        if rules.is_empty() && settings.keep.is_none() && !reads_columns {
            return Ok(None);
        }
        #[cfg(feature = "cel")]
        let filter = settings.filter.as_deref().map(Filter::new).transpose()?;
        #[cfg(not(feature = "cel"))]
        if settings.filter.is_some() {
            return Err(SettingError::new("filter", "this build lacks the cel feature"));
        }
        let optional = settings.optional_columns.clone();
        Ok(Some(Self {
            spelling: SpellingCheck::new(rules.keys().cloned().collect(), &optional),
            hidden: HiddenColumns::new(settings),
            rules,
            reads_columns,
            keeps_others: settings.keep.is_none(),
            #[cfg(feature = "cel")]
            filter,
            expires_at: settings.expires_at.clone(),
            optional,
            text: String::new(),
        }))
    }

    /// Maps one action. `known` holds the columns that earlier rows had, and `database` selects the
    /// remedy in an error. No error quotes a value.
    pub fn apply<'a>(
        &'a mut self,
        action: Action<'a>,
        known: Option<&KnownColumns>,
        database: Database,
    ) -> Result<Mapped<'a>, DecodeError> {
        let (merge, value) = match action {
            Action::Put(value) => (None, value),
            Action::Merge(Merge::Fold, _) => {
                return Err(DecodeError::bad(
                    "a change that must be folded into the stored value cannot be mapped; for \
                     MongoDB updates with their documents, set full_documents = true",
                ));
            }
            Action::Merge(Merge::Patch, _) if self.reads_columns => {
                return Err(DecodeError::bad("filter and expires_at need whole rows, not patches"));
            }
            Action::Merge(merge, value) => (Some(merge), value),
            _ => return Ok(action.into()),
        };
        let row =
            json::all_members(value).map_err(|error| error.within("the value to be mapped"))?;
        self.spelling.check(&row)?;

        let placeholders_of = (merge == Some(Merge::Columns)).then_some(database);
        let column = |setting: &str, name: &str| self.column(&row, placeholders_of, setting, name);
        #[cfg(feature = "cel")]
        if let Some(filter) = &self.filter
            && !filter.matches(&row, |name| column("filter", name))?
        {
            let new_columns =
                known.and_then(|known| self.hidden.new_columns_of_rejected(&row, known));
            return Ok(Mapped { new_columns, ..Action::Delete.into() });
        }
        let expires_at_ms = match &self.expires_at {
            Some(name) => expiry::read(name, column("expires_at", name)?)?,
            None => None,
        };
        if self.rules.is_empty() && self.keeps_others {
            return Ok(Mapped { action, expires_at_ms, new_columns: None });
        }

        let is_patch = merge == Some(Merge::Patch);
        self.hidden.check(&row, is_patch)?;
        let new_columns = known.and_then(|known| self.hidden.new_columns(&row, is_patch, known));
        let lacks_a_column = self.write(&row)?;
        let action = match merge {
            Some(merge) if merge != Merge::Columns || lacks_a_column => {
                Action::Merge(merge, &self.text)
            }
            _ => Action::Put(&self.text),
        };
        Ok(Mapped { action, expires_at_ms, new_columns })
    }

    /// Returns the JSON of a column that `setting` requires. If the row can hold placeholders,
    /// `placeholders_of` is the database that sent it.
    fn column<'a>(
        &self,
        row: &Row<'a>,
        placeholders_of: Option<Database>,
        setting: &str,
        name: &str,
    ) -> Result<&'a str, DecodeError> {
        match row.iter().find(|(own, _)| own == name) {
            Some((_, UNAVAILABLE)) if let Some(database) = placeholders_of => {
                Err(DecodeError::bad(format_args!(
                    "{setting} reads the large column {name:?}, which this update does not carry; {}",
                    database.large_value_remedy()
                )))
            }
            Some(&(_, value)) => Ok(value),
            None if self.optional.iter().any(|optional| optional == name) => Ok("null"),
            None => Err(spelling::missing(setting, name, row)),
        }
    }

    /// Writes the mapped row to `self.text`. Returns whether a column that is kept holds the
    /// placeholder.
    fn write(&mut self, row: &Row<'_>) -> Result<bool, DecodeError> {
        let mut lacks_a_column = false;
        let out = &mut self.text;
        out.clear();
        out.push('{');
        for &(ref name, value) in row {
            let (new_name, value) = match self.rules.get(&**name) {
                None if self.keeps_others => (None, value),
                Some(rule) if !rule.is_dropped => (
                    rule.name.as_deref(),
                    if rule.is_masked && value != "null" { MASK } else { value },
                ),
                _ => continue,
            };
            let keeps_its_name = |name: &str| {
                self.rules
                    .get(name)
                    .map_or(self.keeps_others, |rule| !rule.is_dropped && rule.name.is_none())
            };
            if let Some(taken) = new_name
                && row.iter().any(|(other, _)| other == taken)
                && keeps_its_name(taken)
            {
                return Err(DecodeError::bad(format_args!(
                    "rename: the row has a column {taken:?} already"
                )));
            }
            lacks_a_column |= needs_stored_column(value);
            json::push_name(out, new_name.unwrap_or(name));
            out.push_str(value);
        }
        out.push('}');
        Ok(lacks_a_column)
    }
}

fn rules(settings: &MappingSettings) -> Result<HashMap<String, Rule>, SettingError> {
    let kept = settings.keep.as_deref();
    let mut rules: HashMap<_, _> =
        kept.unwrap_or_default().iter().map(|name| (name.clone(), Rule::default())).collect();
    if kept.is_some() && !settings.drop.is_empty() {
        return Err(SettingError::new("drop", "set either it or keep"));
    }
    let mut targets: Vec<_> = settings.rename.values().collect();
    targets.sort_unstable();
    if let Some(twice) = targets.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(SettingError::new(
            "rename",
            format_args!("two columns would be called {:?}", twice[0]),
        ));
    }
    let masked = settings.mask.iter().map(|name| ("mask", name));
    let renamed = settings.rename.keys().map(|name| ("rename", name));
    for (setting, name) in masked.chain(renamed) {
        if kept.is_some_and(|kept| !kept.contains(name)) || settings.drop.contains(name) {
            return Err(SettingError::new(
                setting,
                format_args!("the column {name:?} is not kept"),
            ));
        }
        let rule = rules.entry(name.clone()).or_default();
        rule.is_masked = settings.mask.contains(name);
        rule.name = settings.rename.get(name).cloned();
    }
    for name in settings.drop.iter() {
        rules.insert(name.clone(), Rule { is_dropped: true, ..Rule::default() });
    }
    Ok(rules)
}
