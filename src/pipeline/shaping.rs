//! Turns one change into an item for each key version that takes it.

use ifnewer_connectors::{Action, Change, DecodeError, Mapped, Mapping, Record};
use ifnewer_store::Version;

use super::chunk::{Chunk, Item, Kind, Placed};
use super::{Partition, Pass, attribute};
use crate::lifetime::now_ms;
use crate::limits;
use crate::projection::Projection;

pub(super) struct Shaping<'a> {
    pub projection: &'a Projection,
    pub partition: &'a Partition,
    pub record: &'a Record<'a>,
}

impl Shaping<'_> {
    pub(super) fn push(
        &self,
        change: &Change<'_>,
        mappings: &mut [Option<Mapping>],
        chunk: &mut Chunk,
    ) -> Result<(), DecodeError> {
        let (lanes, mut removal) = (&self.partition.topic.lanes, None);
        for (index, lane) in lanes.iter().enumerate().filter(|(_, it)| it.generation.takes_rows()) {
            let defer = || self.partition.defers(lane.generation.number, self.record.offset);
            let mut mapped = match mappings[lane.mapping].as_mut().map(|it| it.apply(change.action))
            {
                Some(Err(_)) if defer() => continue,
                Some(mapped) => mapped?,
                None => Mapped { action: change.action, expires_at_ms: None },
            };
            let has_own_expiry = mapped.expires_at_ms.is_some();
            if let Some(name) = &self.projection.settings.attribute {
                let Some(action) = attribute::pick(name, mapped.action)? else { continue };
                mapped.action = action;
            }
            let Some((item, value)) = self.item(index, change, mapped)? else { continue };
            if item.is_merge() && defer() {
                continue;
            }
            if matches!(item.kind, Kind::Delete | Kind::Truncate { .. }) {
                removal = Some(Item { follows_origin: false, ..item });
            } else if has_own_expiry && item.kind == Kind::Put {
                // The old key could outlive the row, and a fallback would then find it.
                let follows_row = !item.has_expired(now_ms());
                removal = removal.or(Some(Item { kind: Kind::Delete, follows_row, ..item }));
            }
            self.place(item, change.id, value, chunk)?;
        }
        let Some(removal) = removal else { return Ok(()) };
        for (keyspace, lane) in lanes.iter().enumerate() {
            if !lane.generation.takes_rows() && lane.generation.takes_removals() {
                self.place(Item { keyspace, ..removal }, change.id, "", chunk)?;
            }
        }
        Ok(())
    }

    /// None if this pass has no use for it.
    fn item<'v>(
        &self,
        keyspace: usize,
        change: &Change<'_>,
        mapped: Mapped<'v>,
    ) -> Result<Option<(Item, &'v str)>, DecodeError> {
        let Self { projection, partition, record } = *self;
        let (kind, value) = match mapped.action {
            Action::Put(value) => (Kind::Put, value),
            Action::Delete | Action::Null => (Kind::Delete, ""),
            Action::Merge(merge, partial) => (Kind::Merge(merge), partial),
            Action::Truncate { .. } if projection.merges_topics() => {
                return Err(DecodeError::bad(
                    "a TRUNCATE, where several topics can share an entity; stored rows do not say \
                     which table they came from",
                ));
            }
            Action::Truncate { sent_us } => (Kind::Truncate { sent_us }, ""),
            Action::Snapshot(edge) => (Kind::Snapshot(edge), ""),
        };
        limits::check_change(change.id, value)?;
        let origin = match change.version {
            Version::Change(place) => place,
            Version::Number(_) => change.origin.unwrap_or_else(|| record.place()),
        };
        let follows_origin = change.origin.is_some() && change.action == Action::Delete;
        let expires_at_ms =
            mapped.expires_at_ms.or_else(|| projection.settings.expiry_ms(change.id, &origin));
        let (kind, value) = match (partition.pass, kind) {
            (pass, Kind::Truncate { .. }) if pass.is_ahead(record.offset) => return Ok(None),
            (Pass::Whole, _) | (_, Kind::Delete | Kind::Truncate { .. }) => (kind, value),
            (_, Kind::Put | Kind::Merge(_))
                if expires_at_ms.is_some_and(|expiry| expiry <= now_ms()) =>
            {
                (Kind::Delete, "")
            }
            _ => return Ok(None),
        };
        let Change { version, needs_predecessor, .. } = *change;
        let item = Item {
            kind,
            keyspace,
            version,
            origin,
            expires_at_ms,
            follows_origin,
            needs_predecessor,
            follows_row: false,
        };
        Ok(Some((item, value)))
    }

    fn place(
        &self,
        item: Item,
        id: &str,
        value: &str,
        chunk: &mut Chunk,
    ) -> Result<(), DecodeError> {
        let start = chunk.text.len();
        chunk.text.push_str(value);
        let middle = chunk.text.len();
        if matches!(item.kind, Kind::Put | Kind::Delete | Kind::Merge(_)) {
            let keyspace = &self.partition.topic.keyspaces[item.keyspace];
            self.projection.push_key(keyspace, id, &mut chunk.text)?;
        }
        chunk.items.push(Placed { item, key: middle..chunk.text.len(), value: start..middle });
        Ok(())
    }
}
