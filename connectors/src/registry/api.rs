//! The REST APIs of Confluent's and Apicurio's registries.

use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::SchemaId;
use super::http::Http;
use crate::DecodeError;

const MAX_REFERENCES: usize = 1000;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Copy)]
pub(super) enum Api {
    Confluent,
    Apicurio2,
    Apicurio3,
}

/// A schema's text and those that it refers to.
pub(super) struct Source {
    /// As Confluent names it.
    pub language: String,
    /// Names and texts, each after those that it refers to. The schema itself is last.
    pub files: Vec<(String, String)>,
}

impl Source {
    pub(super) fn from_file(path: &Path) -> Result<Self, DecodeError> {
        let text = std::fs::read_to_string(path);
        let text =
            text.map_err(|error| DecodeError::bad(format_args!("{}: {error}", path.display())))?;
        let text = text.trim_start_matches('\u{feff}').to_owned();
        Ok(Self { language: "AVRO".into(), files: vec![(String::new(), text)] })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    name: String,
    #[serde(alias = "artifactId")]
    subject: String,
    group_id: Option<String>,
    version: Value,
}

impl Api {
    pub(super) fn at(url: &str) -> Self {
        match url.trim_end_matches('/').rsplit_once("/apis/registry/") {
            Some((_, "v2")) => Self::Apicurio2,
            Some((_, "v3")) => Self::Apicurio3,
            _ => Self::Confluent,
        }
    }

    pub(super) fn fetch(self, http: &Http, id: SchemaId) -> Result<Source, DecodeError> {
        let path = match (self, id) {
            (_, SchemaId::Guid(_)) => format!("/schemas/guids/{id}"),
            (Self::Confluent, _) => format!("/schemas/ids/{id}"),
            (_, SchemaId::Global(_)) => format!("/ids/globalIds/{id}"),
            (_, SchemaId::Content(_)) => format!("/ids/contentIds/{id}"),
        };
        let page = self.page(http, &path, "")?;
        let language = page.schema_type.clone().unwrap_or_else(|| "AVRO".into());
        let mut source = Source { language, files: Vec::new() };
        self.gather(http, String::new(), page, &mut Vec::new(), &mut source)?;
        Ok(source)
    }

    fn gather(
        self,
        http: &Http,
        name: String,
        page: Page,
        seen: &mut Vec<String>,
        source: &mut Source,
    ) -> Result<(), DecodeError> {
        for reference in page.references.unwrap_or_default() {
            if seen.contains(&reference.name) {
                continue;
            }
            if seen.len() == MAX_REFERENCES {
                return Err(DecodeError::bad(format_args!(
                    "it has over {MAX_REFERENCES} references"
                )));
            }
            seen.push(reference.name.clone());
            let page = self.referenced(http, &reference)?;
            self.gather(http, reference.name, page, seen, source)?;
        }
        source.files.push((name, page.schema));
        Ok(())
    }

    fn referenced(self, http: &Http, reference: &Reference) -> Result<Page, DecodeError> {
        let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let (subject, version) = (encode(&reference.subject), &reference.version);
        let version = version.as_str().map_or_else(|| version.to_string(), encode);
        let group = encode(reference.group_id.as_deref().unwrap_or("default"));
        let artifact = format!("/groups/{group}/artifacts/{subject}/versions/{version}");
        match self {
            // A version that was soft-deleted still serves the schemas that refer to it.
            Self::Confluent => {
                self.page(http, &format!("/subjects/{subject}/versions/{version}"), "?deleted=true")
            }
            Self::Apicurio2 => self.page(http, &artifact, ""),
            Self::Apicurio3 => self.page(http, &artifact, "/content"),
        }
    }

    fn page(self, http: &Http, path: &str, suffix: &str) -> Result<Page, DecodeError> {
        let body = http.get(&format!("{path}{suffix}"))?;
        if let Self::Confluent = self {
            return parse(&body, http);
        }
        let references = parse(&http.get(&format!("{path}/references"))?, http)?;
        let is_json = body.trim_start().starts_with(['{', '[', '"']);
        Ok(Page {
            schema: body,
            schema_type: (!is_json).then(|| "PROTOBUF in Apicurio's framing".into()),
            references,
        })
    }
}

/// A proxy's error page can come with status 200, so a reply that makes no sense is an outage.
fn parse<T: DeserializeOwned>(body: &str, http: &Http) -> Result<T, DecodeError> {
    serde_json::from_str(body)
        .map_err(|_| http.unavailable("its reply is not what a registry sends"))
}
