//! Shapes a connector's values before they are stored.

mod expiry;
#[cfg(feature = "cel")]
mod filter;
mod spelling;

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

#[cfg(feature = "cel")]
use self::filter::Filter;
use self::spelling::Spelling;
use crate::{Action, DecodeError, List, Merge, UNAVAILABLE, json};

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
    /// Columns that these settings name and that some rows do not have.
    pub optional_columns: List<String>,
}

/// What is left of a change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mapped<'a> {
    /// What to do.
    pub action: Action<'a>,
    /// When the value expires, in milliseconds since the epoch, if its row says.
    pub expires_at_ms: Option<i64>,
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
    spelling: Spelling,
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
    /// `None` if the settings change nothing. An error begins with the setting that it is about.
    pub fn new(settings: &MappingSettings) -> Result<Option<Self>, String> {
        let rules = rules(settings)?;
        let reads_columns = settings.filter.is_some() || settings.expires_at.is_some();
        if rules.is_empty() && settings.keep.is_none() && !reads_columns {
            return Ok(None);
        }
        #[cfg(feature = "cel")]
        let filter = settings.filter.as_deref().map(Filter::new).transpose()?;
        #[cfg(not(feature = "cel"))]
        if settings.filter.is_some() {
            return Err("filter: this build lacks the cel feature".into());
        }
        let optional = settings.optional_columns.clone();
        Ok(Some(Self {
            spelling: Spelling::new(rules.keys().cloned().collect(), &optional),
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

    /// No error quotes a value.
    pub fn apply<'a>(&'a mut self, action: Action<'a>) -> Result<Mapped<'a>, DecodeError> {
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
            _ => return Ok(Mapped { action, expires_at_ms: None }),
        };
        let row =
            json::all_members(value).map_err(|error| error.within("the value to be mapped"))?;
        self.spelling.check(&row)?;

        let column = |setting: &str, name: &str| self.column(&row, setting, name);
        #[cfg(feature = "cel")]
        if let Some(filter) = &self.filter
            && !filter.matches(&row, |name| column("filter", name))?
        {
            return Ok(Mapped { action: Action::Delete, expires_at_ms: None });
        }
        let expiry =
            self.expires_at.as_deref().map(|name| expiry::read(name, column("expires_at", name)?));
        let expires_at_ms = expiry.transpose()?.flatten();
        if self.rules.is_empty() && self.keeps_others {
            return Ok(Mapped { action, expires_at_ms });
        }

        let lacks_a_column = self.write(&row)?;
        let action = match merge {
            Some(merge) if merge != Merge::Columns || lacks_a_column => {
                Action::Merge(merge, &self.text)
            }
            _ => Action::Put(&self.text),
        };
        Ok(Mapped { action, expires_at_ms })
    }

    /// The JSON of a column that `setting` cannot do without.
    fn column<'a>(&self, row: &Row<'a>, setting: &str, name: &str) -> Result<&'a str, DecodeError> {
        match row.iter().find(|(own, _)| own == name) {
            Some((_, UNAVAILABLE)) => Err(DecodeError::bad(format_args!(
                "{setting} reads the large column {name:?}, which this update does not carry; run \
                 ALTER TABLE … REPLICA IDENTITY FULL"
            ))),
            Some(&(_, value)) => Ok(value),
            None if self.optional.iter().any(|optional| optional == name) => Ok("null"),
            None => Err(spelling::missing(setting, name, row)),
        }
    }

    /// Says whether a column that is kept is unavailable.
    fn write(&mut self, row: &Row<'_>) -> Result<bool, DecodeError> {
        let (out, mut lacks_a_column) = (&mut self.text, false);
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
                .filter(|new| row.iter().any(|(other, _)| other == new) && keeps_its_name(new))
            {
                return Err(DecodeError::bad(format_args!(
                    "rename: the row has a column {taken:?} already"
                )));
            }
            lacks_a_column |= value == UNAVAILABLE;
            json::push_name(out, new_name.unwrap_or(name));
            out.push_str(value);
        }
        out.push('}');
        Ok(lacks_a_column)
    }
}

fn rules(settings: &MappingSettings) -> Result<HashMap<String, Rule>, String> {
    let kept = settings.keep.as_deref();
    let mut rules: HashMap<_, _> =
        kept.unwrap_or_default().iter().map(|name| (name.clone(), Rule::default())).collect();
    if kept.is_some() && !settings.drop.is_empty() {
        return Err("drop: set either it or keep".into());
    }
    let mut targets: Vec<_> = settings.rename.values().collect();
    targets.sort_unstable();
    if let Some(twice) = targets.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(format!("rename: two columns would be called {:?}", twice[0]));
    }
    let named = settings
        .mask
        .iter()
        .map(|name| ("mask", name))
        .chain(settings.rename.keys().map(|name| ("rename", name)));
    for (setting, name) in named {
        if kept.is_some_and(|kept| !kept.contains(name)) || settings.drop.contains(name) {
            return Err(format!("{setting}: the column {name:?} is not kept"));
        }
        let rule = rules.entry(name.clone()).or_default();
        (rule.is_masked, rule.name) =
            (settings.mask.contains(name), settings.rename.get(name).cloned());
    }
    rules.extend(
        settings
            .drop
            .iter()
            .map(|name| (name.clone(), Rule { is_dropped: true, ..Rule::default() })),
    );
    Ok(rules)
}
