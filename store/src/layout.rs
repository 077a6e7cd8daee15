//! How a value and its version are laid out in Redis.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// How a value and its version are laid out in Redis.
///
/// All but `Entry` use a sibling key under `ifnewer:`, in the same Cluster slot.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Layout {
    /// The string `{"version":"…","value":…}`.
    #[default]
    Entry,
    /// The same, and a value that expires leaves its version behind in the sibling.
    FencedEntry,
    /// The bare JSON value.
    String,
    /// A field for each column that is not null. Text is stored without its quotes.
    Hash,
}

/// What a sibling holds as its value when there is nothing more to say than that the key is live.
pub(crate) const LIVE: &str = "true";

/// The field that holds a value which is not an object.
const ONLY_FIELD: &str = "value";

/// A value as the fields of a hash.
pub(crate) struct Fields<'a> {
    pub fields: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// What the fields do not say: `null` for each null column, and `1` for each that is not text.
    pub shape: String,
}

impl<'a> Fields<'a> {
    pub(crate) fn of(value: &'a str) -> Self {
        let Ok(columns) = serde_json::from_str::<BTreeMap<String, &RawValue>>(value) else {
            return Self { fields: vec![(ONLY_FIELD.into(), value.into())], shape: LIVE.into() };
        };
        let text = |json: &'a str| {
            let plain =
                json.strip_prefix('"')?.strip_suffix('"').filter(|text| !text.contains('\\'));
            plain.map(Cow::Borrowed).or_else(|| serde_json::from_str(json).ok().map(Cow::Owned))
        };
        let (mut fields, mut shape) = (Vec::with_capacity(columns.len()), BTreeMap::new());
        for (name, json) in &columns {
            let field = text(json.get()).or_else(|| {
                let field = Some(json.get()).filter(|json| *json != "null");
                shape.insert(name, field.map(|_| 1));
                field.map(Cow::Borrowed)
            });
            fields.extend(field.map(|field| (Cow::Owned(name.clone()), field)));
        }
        Self { fields, shape: serde_json::to_string(&shape).unwrap_or_default() }
    }

    /// The value again, with its columns in the order of their names.
    pub(crate) fn join(mut fields: BTreeMap<String, String>, shape: &str) -> Option<String> {
        let Ok(shape) = serde_json::from_str::<BTreeMap<String, Option<u8>>>(shape) else {
            return fields.remove(ONLY_FIELD);
        };
        let mut columns = BTreeMap::new();
        for (name, field) in &fields {
            let json = shape.get(name).and_then(|_| RawValue::from_string(field.clone()).ok());
            columns.insert(name, json.or_else(|| serde_json::value::to_raw_value(field).ok()));
        }
        for (name, _) in shape.iter().filter(|(_, kind)| kind.is_none()) {
            columns.entry(name).or_insert(None);
        }
        serde_json::to_string(&columns).ok()
    }
}
