//! Recognises the placeholder that Debezium sends for a large column which an update did not
//! change. The placeholder's form depends on the column's type.

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use md5::{Digest, Md5};
use memchr::memmem::Finder;
use serde_json::{Value, json};

use crate::UNAVAILABLE;

pub(super) struct Placeholder {
    forms: Vec<Value>,
    /// The greatest length that a form can have, allowing for spaces in its JSON.
    max_len: usize,
    /// Every form's text contains one of these.
    traces: Vec<Finder<'static>>,
}

impl Placeholder {
    /// `setting` has Debezium's syntax: either text, or `hex:` followed by bytes.
    pub(super) fn new(setting: Option<&str>) -> Self {
        let setting = setting.unwrap_or(UNAVAILABLE.trim_matches('"'));
        let decoded = setting.strip_prefix("hex:").and_then(|digits| hex::decode(digits).ok());
        let bytes = decoded.unwrap_or_else(|| setting.into());
        let text = String::from_utf8_lossy(&bytes).into_owned();
        let uuid =
            uuid::Builder::from_md5_bytes(Md5::digest(&bytes).into()).into_uuid().to_string();
        let mut texts = vec![
            text.clone(),
            BASE64_STANDARD.encode(&bytes),
            BASE64_URL_SAFE.encode(&bytes),
            hex::encode(&bytes),
        ];
        texts.dedup();

        let numbers = json!(bytes.iter().map(|byte| byte.cast_signed()).collect::<Vec<_>>());
        let map = json!({ &text: text });
        let mut forms = vec![json!([uuid]), json!(map.to_string()), map, numbers.clone()];
        forms.extend(texts.iter().flat_map(|text| [json!(text), json!([text])]));

        let listed = numbers.to_string().replace(['[', ']'], "");
        let quoted = texts.iter().map(|text| json!(text).to_string().trim_matches('"').to_owned());
        let traces = quoted.chain([uuid, listed.replace(',', ", "), listed]);
        let traces = traces.map(|trace| Finder::new(&trace).into_owned()).collect();
        Self { forms, max_len: 64 + 8 * bytes.len(), traces }
    }

    pub(super) fn may_be_in(&self, json: &str) -> bool {
        self.traces.iter().any(|trace| trace.find(json.as_bytes()).is_some())
    }

    pub(super) fn is(&self, column: &str) -> bool {
        column.len() <= self.max_len
            && self.may_be_in(column)
            && serde_json::from_str(column).is_ok_and(|value| self.forms.contains(&value))
    }
}
