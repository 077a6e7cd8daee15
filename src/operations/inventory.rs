//! Counts the keys of each namespace, entity and key version.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use ifnewer_store::Keyspace;
use ifnewer_store::consumer::Footprint;
use serde::Serialize;

use super::walk::Walk;
use crate::projection::Projection;
use crate::runtime::retry::retry_while_unavailable;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Family {
    pub namespace: String,
    pub entity: String,
    pub attribute: Option<String>,
    /// The key version. The keys of a template have none.
    pub key_version: Option<u32>,
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Stock {
    pub live: u64,
    pub tombstones: u64,
    /// The memory of the keys, including their sibling keys.
    pub bytes: u64,
    pub biggest: Vec<Big>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Big {
    pub key: String,
    pub bytes: u64,
}

/// A [`Family`] that borrows its names.
type Names<'a> = (&'a str, &'a str, Option<&'a str>, Option<u32>);

pub(crate) struct Inventory<'a> {
    pub projections: &'a [Arc<Projection>],
    /// If this is set, only the keys of this namespace are counted.
    pub namespace: Option<&'a str>,
    /// How many of the biggest keys are named.
    pub top: usize,
}

impl Inventory<'_> {
    pub(crate) async fn take(&self, walk: &Walk<'_>) -> Result<BTreeMap<Family, Stock>> {
        let mut stocks = BTreeMap::<Family, Stock>::new();
        let count = async |page: Vec<String>| {
            let named = page.iter().filter_map(|key| {
                let sibling_of = Keyspace::sibling_of(key);
                Some((self.names(sibling_of.unwrap_or(key))?, key.as_str(), sibling_of.is_some()))
            });
            let mut named: Vec<_> = named.collect();
            named.sort_unstable_by_key(|(names, ..)| *names);
            let keys: Vec<_> = named.iter().map(|(_, key, _)| *key).collect();
            let mut footprints =
                retry_while_unavailable(None, || walk.store.footprints(&keys)).await?.into_iter();
            for run in named.chunk_by(|a, b| a.0 == b.0) {
                let (namespace, entity, attribute, key_version) = run[0].0;
                let family = Family {
                    namespace: namespace.to_owned(),
                    entity: entity.to_owned(),
                    attribute: attribute.map(Into::into),
                    key_version,
                };
                let stock = stocks.entry(family).or_default();
                for (&(_, key, is_sibling), footprint) in run.iter().zip(&mut footprints) {
                    if let Some(footprint) = footprint {
                        stock.add(key, is_sibling, footprint, self.top);
                    }
                }
            }
            Ok(())
        };
        let has_templates = self.projections.iter().any(|it| it.identity.template.is_some());
        walk.over(self.namespace.filter(|_| !has_templates).unwrap_or(""), count).await?;
        Ok(stocks)
    }

    /// A key does not show where its namespace ends or whether an attribute follows, so the
    /// configuration is asked first.
    fn names<'a>(&'a self, key: &'a str) -> Option<Names<'a>> {
        let names = match Keyspace::parse(key) {
            Some(parsed) => {
                let entity_in = |it: &'a Projection| {
                    parsed.path.strip_prefix(&it.settings.namespace)?.strip_prefix(':')
                };
                let known = self.projections.iter().filter_map(|it| Some((&**it, entity_in(it)?)));
                let entity = known.clone().map(|(_, entity)| entity).min_by_key(|it| it.len());
                let entity = entity.or_else(|| Some(parsed.path.split_once(':')?.1))?;
                let attributes = known
                    .filter(|(it, entity)| {
                        it.identity.only_entity().is_none_or(|own| own == *entity)
                    })
                    .filter_map(|(it, _)| it.settings.attribute.as_deref());
                let first = parsed.id.split_once(':').map(|(first, _)| first);
                let namespace = &parsed.path[..parsed.path.len() - entity.len() - 1];
                (
                    namespace,
                    entity,
                    attributes.into_iter().find(|it| Some(*it) == first),
                    Some(parsed.version),
                )
            }
            None => {
                let fits = |it: &&Arc<Projection>| {
                    it.identity.template.as_ref().is_some_and(|template| template.fits(key))
                };
                let projection = self
                    .projections
                    .iter()
                    .find(fits)
                    .filter(|_| !Keyspace::is_bookkeeping(key))?;
                (&*projection.settings.namespace, projection.identity.entity(), None, None)
            }
        };
        self.namespace.is_none_or(|wanted| wanted == names.0).then_some(names)
    }
}

impl Stock {
    fn add(
        &mut self,
        key: &str,
        is_sibling: bool,
        Footprint { bytes, has_value, is_whole_row }: Footprint,
        top: usize,
    ) {
        self.bytes += bytes;
        // The sibling of a live row has a value, or else is the fence of one that expires.
        self.tombstones += u64::from(!has_value);
        if has_value && !is_sibling || is_whole_row {
            let key = Keyspace::sibling_of(key).unwrap_or(key);
            self.live += 1;
            let place = self.biggest.partition_point(|big| (big.bytes, key) > (bytes, &big.key));
            if place < top {
                self.biggest.insert(place, Big { key: key.to_owned(), bytes });
                self.biggest.truncate(top);
            }
        }
    }
}
