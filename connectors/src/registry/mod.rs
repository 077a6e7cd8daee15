//! Fetches schemas from a schema registry or from a folder.

mod api;
mod http;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use schemars::JsonSchema;
use serde::Deserialize;

use self::api::Api;
use self::http::Http;
use crate::schema::{Schema, SchemaId, SchemaSource};
use crate::{DecodeError, Secret, SettingError};

/// The `[registry]` table of the configuration.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RegistrySettings {
    /// The registry's base URL. One that ends in `/apis/registry/v2` or `v3` is Apicurio's own API;
    /// any other speaks Confluent's.
    pub url: Option<Secret>,
    /// A folder of schemas named by their ids, such as `7.avsc`. It is looked at first.
    pub folder: Option<PathBuf>,
    /// A credential for basic authentication.
    pub username: Option<String>,
    /// A credential for basic authentication.
    pub password: Option<Secret>,
    /// A bearer token.
    pub token: Option<Secret>,
    /// The PEM certificates to trust instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// A PEM client certificate.
    pub cert_file: Option<PathBuf>,
    /// The client certificate's PEM key.
    pub key_file: Option<PathBuf>,
    /// Which of Apicurio's ids a prefix holds. The default is `global` in 2 and `content` in 3.
    pub id: Option<IdKind>,
    /// The size of the id in a prefix, 4 or 8. The default is 8 in Apicurio 2, and otherwise 4.
    pub id_bytes: Option<usize>,
}

/// Apicurio numbers both the versions of schemas and their distinct texts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(variant_identifier, rename_all = "kebab-case")]
pub enum IdKind {
    /// A version.
    Global,
    /// A text.
    Content,
}

/// Fetches and caches schemas. Clones share the cache. The default registry has no schemas.
#[derive(Clone, Default)]
pub struct Registry(Option<Arc<Sources>>);

struct Sources {
    folder: Option<PathBuf>,
    server: Option<(Api, Http)>,
    id: IdKind,
    id_bytes: usize,
    /// The schemas that were fetched. Failures are not cached.
    found: Mutex<HashMap<SchemaId, Arc<Schema>>>,
}

impl Registry {
    /// Checks the settings and reads the certificates. It does not connect.
    pub fn new(settings: &RegistrySettings) -> Result<Self, SettingError> {
        let server = match &settings.url {
            Some(url) => Some((Api::at(url.expose()), Http::new(url.expose(), settings)?)),
            None if settings.folder.is_none() => return Ok(Self::default()),
            None => None,
        };
        if let Some(folder) = settings.folder.as_ref().filter(|folder| !folder.is_dir()) {
            return Err(SettingError::new(
                "folder",
                format_args!("{} is not a folder", folder.display()),
            ));
        }
        let (id, id_bytes) = match server {
            Some((Api::Apicurio2, _)) => (IdKind::Global, 8),
            Some((Api::Apicurio3, _)) => (IdKind::Content, 4),
            _ => (IdKind::Global, 4),
        };
        let id = settings.id.unwrap_or(id);
        let id_bytes = settings.id_bytes.unwrap_or(id_bytes);
        if !matches!(id_bytes, 4 | 8) {
            return Err(SettingError::new("id_bytes", "it must be 4 or 8"));
        }
        let folder = settings.folder.clone();
        let found = Mutex::default();
        Ok(Self(Some(Arc::new(Sources { folder, server, id, id_bytes, found }))))
    }

    /// Checks that the server, if there is one, answers as a registry and takes the credentials.
    pub fn ping(&self) -> Option<Result<(), DecodeError>> {
        let (api, http) = self.0.as_ref()?.server.as_ref()?;
        // A reply that the schema does not exist also shows that the registry works.
        Some(match api.fetch(http, SchemaId::Global(1)) {
            Err(outage @ DecodeError::Unavailable(_)) => Err(outage),
            _ => Ok(()),
        })
    }

    pub(crate) fn is_set(&self) -> bool {
        self.0.is_some()
    }

    fn sources(&self) -> Result<&Sources, DecodeError> {
        self.0.as_deref().ok_or_else(|| {
            DecodeError::bad(
                "binary data, which looks like Avro or Protobuf with a schema id; set registry.url \
                 or registry.folder",
            )
        })
    }

    /// Whether `bytes` begin with the magic byte and a possible schema id. No schema has the id 0.
    pub(crate) fn has_schema_id(&self, bytes: &[u8]) -> bool {
        match (self.0.as_deref(), bytes) {
            (Some(sources), [0, rest @ ..]) => {
                rest.get(..sources.id_bytes).is_some_and(|id| id.iter().any(|&byte| byte != 0))
            }
            _ => false,
        }
    }

    /// Splits what follows the magic byte into the id and the body.
    pub(crate) fn split_prefix<'a>(
        &self,
        bytes: &'a [u8],
    ) -> Result<(SchemaId, &'a [u8]), DecodeError> {
        let sources = self.sources()?;
        let (id, body) = (bytes.split_at_checked(sources.id_bytes))
            .ok_or_else(|| DecodeError::bad("binary data that is too short to hold a schema id"))?;
        let id = id.iter().fold(0, |id, &byte| id << 8 | u64::from(byte));
        let id = match sources.id {
            IdKind::Global => SchemaId::Global(id),
            IdKind::Content => SchemaId::Content(id),
        };
        Ok((id, body))
    }

    pub(crate) fn schema(&self, id: SchemaId) -> Result<Arc<Schema>, DecodeError> {
        let sources = self.sources()?;
        let found = || sources.found.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(schema) = found().get(&id) {
            return Ok(schema.clone());
        }
        let schema = sources.fetch(id).and_then(|source| source.compile());
        let schema = Arc::new(schema.map_err(|error| error.within(format_args!("schema {id}")))?);
        found().insert(id, schema.clone());
        Ok(schema)
    }
}

impl Sources {
    fn fetch(&self, id: SchemaId) -> Result<SchemaSource, DecodeError> {
        let file = self.folder.as_ref().map(|folder| folder.join(format!("{id}.avsc")));
        let is_in_folder = file.as_ref().is_some_and(|file| file.exists());
        match &self.server {
            Some((api, http)) if !is_in_folder => api.fetch(http, id),
            _ => SchemaSource::from_file(&file.unwrap_or_default()),
        }
    }
}
