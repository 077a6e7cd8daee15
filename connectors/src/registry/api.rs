//! The REST APIs of Confluent's and Apicurio's registries.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::http::Http;
use crate::DecodeError;
use crate::schema::{SchemaId, SchemaSource};

const MAX_REFERENCES: usize = 1000;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

#[derive(Clone, Copy)]
pub(super) enum Api {
    Confluent,
    Apicurio2,
    Apicurio3,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchemaResponse {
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

    pub(super) fn fetch(self, http: &Http, id: SchemaId) -> Result<SchemaSource, DecodeError> {
        let path = match (self, id) {
            (_, SchemaId::Guid(_)) => format!("/schemas/guids/{id}"),
            (Self::Confluent, _) => format!("/schemas/ids/{id}"),
            (_, SchemaId::Global(_)) => format!("/ids/globalIds/{id}"),
            (_, SchemaId::Content(_)) => format!("/ids/contentIds/{id}"),
        };
        let response = self.get_schema(http, &path, "")?;
        let language = response.schema_type.clone().unwrap_or_else(|| "AVRO".into());
        let mut source = SchemaSource { language, files: Vec::new() };
        self.add_with_references(http, String::new(), response, &mut Vec::new(), &mut source)?;
        Ok(source)
    }

    fn add_with_references(
        self,
        http: &Http,
        name: String,
        response: SchemaResponse,
        seen: &mut Vec<String>,
        source: &mut SchemaSource,
    ) -> Result<(), DecodeError> {
        for reference in response.references.unwrap_or_default() {
            if seen.contains(&reference.name) {
                continue;
            }
            if seen.len() == MAX_REFERENCES {
                return Err(DecodeError::bad(format_args!(
                    "it has over {MAX_REFERENCES} references"
                )));
            }
            seen.push(reference.name.clone());
            let response = self.referenced(http, &reference)?;
            self.add_with_references(http, reference.name, response, seen, source)?;
        }
        source.files.push((name, response.schema));
        Ok(())
    }

    fn referenced(self, http: &Http, reference: &Reference) -> Result<SchemaResponse, DecodeError> {
        let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
        let (subject, version) = (encode(&reference.subject), &reference.version);
        let version = version.as_str().map_or_else(|| version.to_string(), encode);
        let group = encode(reference.group_id.as_deref().unwrap_or("default"));
        let artifact = format!("/groups/{group}/artifacts/{subject}/versions/{version}");
        match self {
            // A version that was soft-deleted still serves the schemas that refer to it.
            Self::Confluent => self.get_schema(
                http,
                &format!("/subjects/{subject}/versions/{version}"),
                "?deleted=true",
            ),
            Self::Apicurio2 => self.get_schema(http, &artifact, ""),
            Self::Apicurio3 => self.get_schema(http, &artifact, "/content"),
        }
    }

    fn get_schema(
        self,
        http: &Http,
        path: &str,
        suffix: &str,
    ) -> Result<SchemaResponse, DecodeError> {
        let body = http.get(&format!("{path}{suffix}"))?;
        if let Self::Confluent = self {
            return parse(&body, http);
        }
        let references = parse(&http.get(&format!("{path}/references"))?, http)?;
        let is_json = body.trim_start().starts_with(['{', '[', '"']);
        Ok(SchemaResponse {
            schema: body,
            schema_type: (!is_json).then(|| "PROTOBUF in Apicurio's framing".into()),
            references,
        })
    }
}

/// Parses a reply. One that does not parse counts as an outage, because a proxy's error page can
/// have status 200.
fn parse<T: DeserializeOwned>(body: &str, http: &Http) -> Result<T, DecodeError> {
    serde_json::from_str(body)
        .map_err(|_| http.unavailable("its reply is not what a registry sends"))
}
