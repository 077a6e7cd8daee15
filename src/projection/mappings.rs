//! The mapping of each entity of a projection, in each key version.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use ifnewer_connectors::{List, Mapping, MappingSettings};
use serde_json::{Value, json};

use crate::config::projection::{ENTITIES, VERSIONS};
use crate::config::section::Section;

pub(crate) struct Mappings {
    pub all: Vec<MappingSettings>,
    shared: Layer,
    by_version: BTreeMap<u32, Layer>,
}

/// The mappings of one level of the configuration, as indexes into [`Mappings::all`].
#[derive(Default, Clone)]
struct Layer {
    own: usize,
    by_entity: BTreeMap<String, usize>,
}

impl Mappings {
    pub(crate) fn read(section: &Section) -> Result<Self> {
        let (versions, shared) = section.split(&[VERSIONS]);
        let mut mappings =
            Self { all: Vec::new(), shared: Layer::default(), by_version: BTreeMap::new() };
        mappings.shared = mappings.add_layer(&shared, None)?;
        for (name, own) in versions.children(VERSIONS)? {
            let version =
                name.parse().map_err(|_| own.fault("", "name a key version, as in versions.2"))?;
            let layer = mappings.add_layer(&own, Some(mappings.shared.clone()))?;
            mappings.by_version.insert(version, layer);
        }
        Ok(mappings)
    }

    fn add_layer(&mut self, section: &Section, below: Option<Layer>) -> Result<Layer> {
        let (entities, common) = section.split(&[ENTITIES]);
        let mut layer =
            Layer { own: self.add(&common, below.as_ref().map(|it| it.own))?, ..Layer::default() };
        for (entity, index) in below.into_iter().flat_map(|below| below.by_entity) {
            layer.by_entity.insert(entity, self.add(&common, Some(index))?);
        }
        for (entity, own) in entities.children(ENTITIES)? {
            let index =
                self.add(&own, Some(*layer.by_entity.get(&entity).unwrap_or(&layer.own)))?;
            layer.by_entity.insert(entity, index);
        }
        Ok(layer)
    }

    fn add(&mut self, section: &Section, below: Option<usize>) -> Result<usize> {
        let own = section.read(&[])?;
        let settings = match below {
            Some(below) => both(&self.all[below], own),
            None => own,
        };
        Mapping::new(&settings).map_err(|error| section.fault(&error.setting, error.problem))?;
        self.all.push(settings);
        Ok(self.all.len() - 1)
    }

    pub(crate) fn has_entities(&self) -> bool {
        self.by_version.values().chain([&self.shared]).any(|layer| !layer.by_entity.is_empty())
    }

    fn layer(&self, version: u32) -> &Layer {
        self.by_version.get(&version).unwrap_or(&self.shared)
    }

    /// Returns the index in `all` of the mapping of `entity`.
    ///
    /// A table has no topic until it has a row, so a name without a topic proves nothing. A nearly
    /// equal name is refused instead, because a misspelt one would leave a column unmasked.
    pub(crate) fn index_of(&self, entity: &str, version: u32) -> Result<usize> {
        let Layer { own, by_entity } = self.layer(version);
        if let Some(index) = by_entity.get(entity) {
            return Ok(*index);
        }
        let is_near = |name: &&String| {
            let last = name.rsplit('.').next().unwrap_or(name);
            strsim::damerau_levenshtein(&last.to_lowercase(), &entity.to_lowercase()) <= 1
        };
        if let Some(near) = by_entity.keys().find(is_near) {
            bail!(
                "{ENTITIES} has {near:?} and not {entity:?}; correct the name or, if these are two \
                 tables, add an empty {ENTITIES}.{entity}"
            );
        }
        Ok(*own)
    }

    /// The settings of a key version, in the form whose digest the first release stored.
    pub(crate) fn of_all_entities(&self, version: u32) -> Value {
        let shape = |index: usize| {
            let MappingSettings { keep, drop, rename, mask, filter, expires_at, .. } =
                &self.all[index];
            let set = |columns: &List<String>| BTreeSet::from_iter(columns.0.clone());
            json!([keep.as_ref().map(set), set(drop), rename, set(mask), filter, expires_at])
        };
        let Layer { own, by_entity } = self.layer(version);
        let entities: BTreeMap<_, _> =
            by_entity.iter().map(|(name, &at)| (name, shape(at))).collect();
        json!([shape(*own), entities])
    }
}

/// Combines two mappings. The result never stores a column or a row that either of them would leave
/// out.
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
