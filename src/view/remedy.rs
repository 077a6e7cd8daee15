//! The words with which a message tells the operator how to get an entity's rows again.

use anyhow::Result;

use super::View;
use super::metadata::known_schema::KnownSchema;
use super::topic::Topic;

pub(crate) struct Remedy {
    /// What a command calls the entity.
    pub target: String,
    /// How a person has every row sent again. It is `None` if the consumers ask for the rows.
    pub resend_rows: Option<String>,
}

impl Remedy {
    /// What to say if the consumers ask for the rows.
    pub(crate) const AUTOMATIC: &str =
        "the consumers mend this with a resync, and their log says why if it lasts";
}

impl View {
    /// Returns the remedy for the entity of `topic`. It gives the exact signal if the connector has
    /// signals, and the table's name is known.
    pub(crate) fn remedy(&self, topic: &Topic) -> Remedy {
        let projection = &self.projection;
        let target = projection.target_of(&topic.name);
        if projection.settings.resync.is_some() {
            return Remedy { target, resend_rows: None };
        }
        let mut text = projection.advice.resend_rows.to_owned();
        if let Some((key, value)) = self.signal_for(topic) {
            text += &format!(" with the key {key} and the value {value}");
        }
        if projection.merges_topics() {
            text += ", and do the same for the entity's other topics";
        }
        Remedy { target, resend_rows: Some(text) }
    }

    /// Reads what [`Self::remedy`] needs. A consumer knows it already.
    pub(crate) async fn prepare_remedy(&self, topic: &Topic) -> Result<()> {
        if let Some((keyspace, output)) = topic.written().last() {
            output.schema.set(KnownSchema::read(self.metadata(), keyspace).await?);
        }
        Ok(())
    }

    fn signal_for(&self, topic: &Topic) -> Option<(String, String)> {
        let schema = topic.written().last()?.1.schema.get();
        if schema.has_several_tables() && !self.projection.merges_topics() {
            return None;
        }
        let mut signals = (self.projection.connector)().ok()?.signals()?;
        let table = signals.table(&topic.name, schema.only_table(), None).ok()??;
        let value = signals.request("resync", &table, &[]);
        Some((table.source, value))
    }
}
