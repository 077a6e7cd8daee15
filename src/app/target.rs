//! Finds the projection and the entity that a command names.

use anyhow::{Context, Result, anyhow, bail};
use ifnewer_store::Keyspace;

use super::App;
use crate::config::section::advice;
use crate::pipeline::Pipeline;
use crate::pipeline::write::bad_records::OnBad;
use crate::projection::Projection;
use crate::runtime::retry::{PATIENCE, retry_while_unavailable};
use crate::view::View;

/// A projection as a command names it, and one of its entities if it has only one or names one.
pub(crate) struct Target {
    /// The projection's pipeline. It only reports bad records, and leaves them to the consumers.
    pub pipeline: Pipeline,
    pub entity: Option<String>,
}

impl Target {
    pub(crate) fn view(&self) -> &View {
        self.pipeline.view()
    }

    /// Returns the entity, for a command that needs exactly one.
    pub(crate) fn entity(&self) -> Result<&str> {
        let name = &self.view().projection.name;
        let entity = self.entity.as_deref();
        entity.with_context(|| format!("{name} covers many tables; name one, as in {name}.orders"))
    }

    pub(crate) fn newest_keyspace(&self) -> Result<Keyspace> {
        self.view().newest_keyspace(self.entity()?)
    }
}

impl App {
    /// Finds `NAME` or `NAME.ENTITY`.
    pub(crate) fn target(&self, name: &str) -> Result<Target> {
        let found = self.projections.iter().filter_map(|configured| {
            let projection = &configured.view.projection;
            match name.strip_prefix(&projection.name)? {
                "" => Some((configured, projection.identity.only_entity())),
                rest => Some((configured, Some(rest.strip_prefix('.')?))),
            }
        });
        let (configured, entity) =
            found.max_by_key(|(it, _)| it.view.projection.name.len()).ok_or_else(|| {
                anyhow!(
                    "there is no projection {name:?}; {}",
                    advice(name, self.views().map(|view| &*view.projection.name))
                )
            })?;
        let projection = &configured.view.projection;
        if let Some(only) = projection.identity.only_entity().filter(|only| entity != Some(only)) {
            bail!("{0} has only the entity {only}; name it as {0}", projection.name);
        }
        Ok(Target {
            pipeline: Pipeline { on_bad: OnBad::Report, ..self.pipeline(configured) },
            entity: entity.map(String::from),
        })
    }

    /// Returns the name of the writer of a projection's keys: its consumer group, or else its own
    /// name.
    pub(crate) fn writer_of(&self, projection: &Projection) -> String {
        let name = &projection.name;
        self.kafka.as_ref().map_or_else(|| name.clone(), |kafka| kafka.cluster_for(name).group)
    }

    /// The other projection of this configuration that writes `keyspace`, if one does.
    ///
    /// The entities of a pattern are known only from its topics, so Redis is asked who wrote the
    /// keys.
    pub(crate) fn other_writer(&self, view: &View, keyspace: &Keyspace) -> Result<Option<String>> {
        if let Some(other) = view.other_claimant(keyspace) {
            return Ok(Some(other));
        }
        if view.projection.identity.only_entity().is_some()
            || view.projection.identity.template.is_some()
        {
            return Ok(None);
        }
        let stored_versions =
            self.runtime.block_on(retry_while_unavailable(Some(PATIENCE), || {
                view.store.key_versions(keyspace)
            }))?;
        let writer =
            stored_versions.get(&keyspace.version()).and_then(|version| version.writer.as_ref());
        let other = self.views().find(|other| {
            other.projection.name != view.projection.name
                && other.projection.topics.has_patterns()
                && other.key_versions.written().contains(&keyspace.version())
                && writer == Some(&self.writer_of(&other.projection))
        });
        Ok(other.map(|other| other.projection.name.clone()))
    }

    /// Refuses a command that names an entity whose keys another projection writes.
    pub(crate) fn check_owner(&self, target: &Target) -> Result<()> {
        let Some(entity) = &target.entity else { return Ok(()) };
        let keyspace = target.view().newest_keyspace(entity)?;
        match self.other_writer(target.view(), &keyspace)? {
            Some(other) => {
                bail!("the keys {}* belong to the projection {other}", keyspace.prefix())
            }
            None => Ok(()),
        }
    }
}
