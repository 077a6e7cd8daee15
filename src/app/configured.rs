//! The projections of a configuration, each with the state that one process keeps for it.

use std::sync::Arc;

use anyhow::Result;
use ifnewer_connectors::Registry;
use ifnewer_store::Store;

use crate::config::Config;
use crate::config::projection::OnError;
use crate::consumer::health::ConsumerHealth;
use crate::pipeline::Pipeline;
use crate::pipeline::meter::Meter;
use crate::pipeline::tally::Tally;
use crate::pipeline::write::bad_records::OnBad;
use crate::pipeline::write::row_writer::RowWriter;
use crate::projection::Projection;
use crate::projection::connectors::Connectors;
use crate::view::View;
use crate::view::claims::Claims;

#[derive(Clone)]
pub(crate) struct ConfiguredProjection {
    pub view: View,
    pub health: Arc<ConsumerHealth>,
    meter: Arc<Meter>,
}

impl ConfiguredProjection {
    /// Checks everything that can be checked without a server.
    pub(crate) fn all(
        config: &Config,
        connectors: &Connectors,
        store: &Store,
    ) -> Result<Vec<Self>> {
        let root = &config.root;
        let registry = Registry::new(&config.settings.registry)
            .map_err(|error| root.fault_in("registry", error))?;
        let related = config.related()?;
        let mut projections = Vec::new();
        for (name, section) in root.children("projections")? {
            let projection =
                Projection::new(name.clone(), &section, connectors, &registry, &related[&name])?;
            projections.push((projection, section));
        }
        let identities: Vec<_> = projections.iter().map(|(it, _)| it.identity.clone()).collect();
        let claims = Arc::new(Claims::default());
        let mut configured = Vec::new();
        for (mut projection, section) in projections {
            for other in &identities {
                projection.identity.meet(other)?;
            }
            let meter = Arc::new(Meter::new(&projection.name));
            let view = View::new(projection, store, claims.clone())
                .map_err(|error| section.fault("", error))?;
            configured.push(Self { view, health: Arc::default(), meter });
        }
        Ok(configured)
    }

    /// A pipeline with a new tally. It stops at a bad record that needs a dead-letter topic.
    pub(crate) fn pipeline(&self, decode_threads: usize) -> Pipeline {
        let on_bad = match self.view.projection.settings.on_error {
            OnError::Skip => OnBad::Skip,
            OnError::Stop | OnError::DeadLetter => OnBad::Stop,
        };
        Pipeline {
            is_replay: false,
            writer: RowWriter::new(self.view.clone()),
            on_bad,
            tally: Arc::new(Tally::new(self.meter.clone(), None)),
            meter: self.meter.clone(),
            expiring_keys: Arc::default(),
            direct_path: None,
            decode_threads,
        }
    }
}
