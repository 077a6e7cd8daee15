//! The inline schemas of Kafka Connect's JsonConverter.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{Kind, Type};

#[derive(Deserialize)]
pub(crate) struct ConnectSchema {
    #[serde(rename = "type")]
    base: String,
    name: Option<String>,
    #[serde(default)]
    field: String,
    #[serde(default)]
    parameters: BTreeMap<String, String>,
    #[serde(default)]
    fields: Vec<ConnectSchema>,
    #[serde(alias = "values")]
    items: Option<Box<ConnectSchema>>,
    keys: Option<Box<ConnectSchema>>,
}

impl ConnectSchema {
    pub(crate) fn to_type(&self) -> Type {
        let parameter = |name: &str| self.parameters.get(name).map(String::as_str);
        let items = || self.items.as_ref().map(|items| items.to_type()).unwrap_or_default();
        Type::logical(self.name.as_deref(), parameter).unwrap_or_else(|| {
            match (self.base.as_str(), &self.keys) {
                ("float" | "double", _) => Type(Kind::Float),
                ("string", _) => Type(Kind::Text),
                ("array", _) => Type::array(items()),
                ("map", Some(keys)) if keys.base != "string" => {
                    Type::array(Type(Kind::Tuple(vec![keys.to_type(), items()])))
                }
                ("map", _) => Type::map(items()),
                _ => Type::record(
                    self.fields.iter().map(|field| (field.field.clone(), field.to_type())),
                ),
            }
        })
    }
}
