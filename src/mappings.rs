//! The mapping of each entity of a projection.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use ifnewer_connectors::{List, Mapping, MappingSettings};

use crate::config::Section;

/// The setting that holds a table for each entity with a mapping of its own.
pub(crate) const ENTITIES: &str = "entities";

pub(crate) struct Mappings {
    /// The projection's own comes first.
    pub all: Vec<MappingSettings>,
    by_entity: BTreeMap<String, usize>,
}

impl Mappings {
    pub(crate) fn read(section: &Section) -> Result<Self> {
        let (entities, shared) = section.split(&[ENTITIES]);
        let mut mappings = Self { all: Vec::new(), by_entity: BTreeMap::new() };
        mappings.add(&shared, shared.read(&[])?)?;
        for (entity, own) in entities.children(ENTITIES)? {
            mappings.by_entity.insert(entity, mappings.all.len());
            mappings.add(&own, both(&mappings.all[0], own.read(&[])?))?;
        }
        Ok(mappings)
    }

    fn add(&mut self, section: &Section, settings: MappingSettings) -> Result<()> {
        Mapping::new(&settings).map_err(|message| section.fault_from("", message))?;
        self.all.push(settings);
        Ok(())
    }

    pub(crate) fn has_entities(&self) -> bool {
        !self.by_entity.is_empty()
    }

    /// The place in `all` of the mapping of `entity`.
    ///
    /// A table has no topic until it has a row, so a name without a topic proves nothing. A nearly
    /// equal name is refused instead, because a misspelt one would leave a column unmasked.
    pub(crate) fn index_of(&self, entity: &str) -> Result<usize> {
        if let Some(index) = self.by_entity.get(entity) {
            return Ok(*index);
        }
        let is_near = |name: &&String| {
            let last = name.rsplit('.').next().unwrap_or(name);
            strsim::damerau_levenshtein(&last.to_lowercase(), &entity.to_lowercase()) <= 1
        };
        if let Some(near) = self.by_entity.keys().find(is_near) {
            bail!(
                "{ENTITIES} has {near:?} and not {entity:?}; correct the name or, if these are two \
                 tables, add an empty {ENTITIES}.{entity}"
            );
        }
        Ok(0)
    }
}

/// Never stores a column or a row that either of the two would leave out.
fn both(shared: &MappingSettings, own: MappingSettings) -> MappingSettings {
    let joined = |a: &[String], b: &[String]| List([a, b].concat());
    let dropped = joined(&shared.drop, &own.drop);
    let is_kept = |column: &String| {
        !dropped.contains(column)
            && [&shared.keep, &own.keep].into_iter().flatten().all(|keep| keep.contains(column))
    };
    let kept = |columns: &[String]| -> Vec<_> {
        columns.iter().filter(|name| is_kept(name)).cloned().collect()
    };
    let keep = own.keep.as_ref().or(shared.keep.as_ref()).map(|columns| List(kept(columns)));
    let renamed = shared.rename.clone().into_iter().filter(|(column, _)| is_kept(column));
    MappingSettings {
        mask: joined(&kept(&shared.mask), &own.mask),
        rename: renamed.chain(own.rename.clone()).collect(),
        drop: if keep.is_some() { List::default() } else { dropped.clone() },
        keep,
        filter: match (&shared.filter, own.filter) {
            // A filter can end in a comment.
            (Some(shared), Some(own)) => Some(format!("({shared}\n) && ({own}\n)")),
            (shared, own) => own.or_else(|| shared.clone()),
        },
        expires_at: own.expires_at.or_else(|| shared.expires_at.clone()),
        optional_columns: joined(&shared.optional_columns, &own.optional_columns),
    }
}
