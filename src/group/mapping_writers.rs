//! Adds each writer of rows to the mapping history of its keyspaces, and refuses a command whose
//! mapping differs from that of the consumers.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};
use ifnewer_store::metadata::Kind;
use ifnewer_store::{Keyspace, Log};

use crate::pipeline::write::masks::apply_masks;
use crate::pipeline::write::row_writer::RowWriter;
use crate::projection::shape::Shape;
use crate::runtime::clock::now_ms;
use crate::view::metadata::floor::Floor;
use crate::view::metadata::mapping_history::MappingHistory;
use crate::view::partition::Partition;
use crate::view::topic::{KeyVersionOutput, Topic};
use crate::view::{View, format_1};

/// What Kafka says about the consumers of one topic.
pub(crate) struct ConsumerGroup {
    pub is_running: bool,
    /// For each partition whose commit says so, the digest of each key version's mapping.
    pub mappings: Vec<Vec<(u32, u64)>>,
}

impl ConsumerGroup {
    /// Whether some commit was made with another mapping than `own`.
    pub(crate) fn differs_from(&self, own: &[(u32, u64)]) -> bool {
        self.mappings.iter().any(|committed| own.iter().any(|mapping| !committed.contains(mapping)))
    }
}

enum Registrant<'a> {
    /// `may_lack_masks` says that rows may have been stored without this consumer's masks.
    Consumer {
        may_lack_masks: bool,
    },
    File,
    /// Nothing is written but the masks.
    FormerTopic,
    Command(&'a ConsumerGroup),
}

/// Registers a consumer before it writes these logs of `topic` from these offsets on.
pub(crate) async fn register_consumer(
    writer: &RowWriter,
    topic: &Topic,
    starts: &[(Log, u64)],
    may_lack_masks: bool,
) -> Result<()> {
    register(&writer.view, topic, starts, &Registrant::Consumer { may_lack_masks }).await?;
    // A patch is merged onto the stored value, and would carry an unmasked column along.
    if writer.view.projection.folds {
        apply_masks(writer, topic).await?;
    }
    Ok(())
}

/// Registers `run --from-file`, which does not ask Kafka whether consumers are running.
pub(crate) async fn register_file(
    writer: &RowWriter,
    topic: &Topic,
    starts: &[(Log, u64)],
) -> Result<()> {
    register(&writer.view, topic, starts, &Registrant::File).await?;
    apply_masks(writer, topic).await?;
    if !starts.is_empty() {
        let history =
            MappingHistory::read_all(writer.view.metadata(), &[topic.newest()]).await?.remove(0);
        report(&writer.view, topic, history.as_ref());
    }
    Ok(())
}

/// Registers a command that writes rows beside the consumers.
pub(crate) async fn register_command(
    writer: &RowWriter,
    topic: &Topic,
    starts: &[(Log, u64)],
    group: &ConsumerGroup,
) -> Result<()> {
    register(&writer.view, topic, starts, &Registrant::Command(group)).await?;
    apply_masks(writer, topic).await
}

/// Masks the stored rows of a pattern's entities whose topics are gone, or are not in a file. It
/// leaves the `current` entities alone, and does nothing unless the mapping has changed.
pub(crate) async fn mask_other_entities(
    writer: &RowWriter,
    current: &BTreeSet<String>,
) -> Result<()> {
    let projection = &writer.view.projection;
    let metadata = writer.view.metadata();
    let Some(digest) = writer.view.digest_of_masks().filter(|_| projection.topics.has_patterns())
    else {
        return Ok(());
    };
    let key = Kind::Masked.key(&writer.view.own_keyspace()?);
    if metadata.read_json(std::slice::from_ref(&key)).await?[0] == Some(digest) {
        return Ok(());
    }
    let mut done = current.clone();
    for (name, log_key) in metadata.written_topics(projection).await? {
        let entity = projection.identity.entity_of(&name);
        if done.contains(&entity) {
            continue;
        }
        let topic = Topic::former(&writer.view, &name)?;
        // Another projection of the namespace may have read the same topic.
        if topic.keyspaces.iter().any(|it| Kind::belongs_to(&log_key, it))
            && !writer.view.is_anothers(topic.newest())
        {
            register(&writer.view, &topic, &[], &Registrant::FormerTopic).await?;
            apply_masks(writer, &topic).await?;
            done.insert(entity);
        }
    }
    metadata.update(&key, |stored: &mut Option<u64>| *stored = Some(digest)).await.map(drop)
}

async fn register(
    view: &View,
    topic: &Topic,
    starts: &[(Log, u64)],
    registrant: &Registrant<'_>,
) -> Result<()> {
    let metadata = view.metadata();
    let projection = &view.projection;
    let mut outputs = Vec::new();
    // No key version is changed before all have been checked.
    for (keyspace, output) in topic.written() {
        let stored = MappingHistory::read_all(metadata, &[keyspace]).await?.remove(0);
        let is_new = stored.is_none();
        let mut history = match stored {
            Some(history) => history,
            None => first_history(view, keyspace, output, starts).await?,
        };
        // The masks of a new key version are also meant for the old ones that are still there.
        if is_new && topic.written().count() < topic.outputs.len() {
            history.request_masks();
        }
        let shape = view.shape(output);
        let has_other_commits = |group: &ConsumerGroup| {
            (group.is_running || is_new) && group.differs_from(&view.mapping_digests(topic))
        };
        let is_refused = match registrant {
            Registrant::Consumer { .. } | Registrant::FormerTopic => false,
            Registrant::File => history.is_from_kafka && history.current != shape,
            Registrant::Command(group) => {
                has_other_commits(group) || !may_replace(&history, &shape, group.is_running)
            }
        };
        if is_refused {
            bail!(
                "this configuration has another mapping for {} than its consumers last ran with, \
                 so nothing was written; use their configuration, or first restart every consumer \
                 with this one (ifnewer run)",
                projection.target_of(&topic.name)
            );
        }
        outputs.push((keyspace, shape, history));
    }
    for (keyspace, shape, first) in outputs {
        let register = |stored: &mut Option<MappingHistory>| {
            let history = stored.get_or_insert_with(|| first.clone());
            history.register(&shape, starts, now_ms());
            if let Registrant::Consumer { may_lack_masks } = registrant {
                history.is_from_kafka = true;
                if *may_lack_masks {
                    history.request_masks();
                }
            }
        };
        metadata.update(&MappingHistory::key(keyspace), register).await?;
    }
    Ok(())
}

/// Whether a command may write with `shape`. While no consumer runs, a command may bring a new
/// mapping, but not an outdated one. A mapping that shows a hidden column counts as outdated.
fn may_replace(history: &MappingHistory, shape: &Shape, has_consumers: bool) -> bool {
    if history.current == *shape {
        return true;
    }
    let is_known = history.current != Shape::default();
    let is_outdated = history.has_replaced(shape) || shape.reveals_more_than(&history.current);
    !has_consumers && is_known && !is_outdated
}

/// The history of a keyspace for which Redis has none.
pub(crate) async fn first_history(
    view: &View,
    keyspace: &Keyspace,
    output: &KeyVersionOutput,
    starts: &[(Log, u64)],
) -> Result<MappingHistory> {
    let logs: Vec<_> = starts.iter().map(|(log, _)| (keyspace, *log)).collect();
    let has_rows = view.metadata().topics_of(&logs).await?.iter().any(Option::is_some);
    let is_unchanged = format_1::is_mapping_unchanged(view, keyspace.version()).await?;
    // The stored digest covers every entity of the projection, also those that came later.
    let concerns_entity = has_rows || view.projection.identity.only_entity().is_some();
    if is_unchanged == Some(false) && concerns_entity {
        return Ok(MappingHistory::new(&Shape::default()));
    }
    let mut history = MappingHistory::new(&view.shape(output));
    if has_rows || is_unchanged.is_some() {
        history.request_masks();
    }
    Ok(history)
}

/// Tells the topics of `partitions` whether their rows need masks, or have another mapping.
pub(crate) async fn observe_mapping(view: &View, partitions: &[Arc<Partition>]) -> Result<()> {
    let topics = partitions.chunk_by(|a, b| Arc::ptr_eq(&a.topic, &b.topic));
    let topics: Vec<&Topic> = topics.map(|partitions| &*partitions[0].topic).collect();
    let outputs: Vec<Vec<_>> = topics.iter().map(|topic| topic.written().collect()).collect();
    let keyspaces: Vec<_> = outputs.iter().flatten().map(|(keyspace, _)| *keyspace).collect();
    let mut histories = MappingHistory::read_all(view.metadata(), &keyspaces).await?.into_iter();
    for (topic, outputs) in topics.into_iter().zip(outputs) {
        let mut needs_masks = false;
        let mut changed = None;
        for ((_, output), history) in outputs.into_iter().zip(&mut histories) {
            let Some(history) = history else { continue };
            needs_masks |= history.needs_masks() && history.current == view.shape(output);
            if !history.is_uniform() {
                changed = Some(history);
            }
        }
        topic.set_needs_masks(needs_masks);
        report(view, topic, changed.as_ref());
    }
    Ok(())
}

/// Logs a changed mapping once.
fn report(view: &View, topic: &Topic, history: Option<&MappingHistory>) {
    let target = view.projection.target_of(&topic.name);
    let problem = history.and_then(|history| history.problem(&view.projection.advice, &target));
    let was_known = topic.set_has_other_mapping(problem.is_some());
    if let Some(problem) = problem.filter(|_| !was_known) {
        tracing::warn!("{target} is incomplete: {problem}");
    }
}

/// Records that a repair has rewritten the rows of `topic`, whose logs begin at the `earliest`
/// offsets. It returns what is still wrong because of a changed mapping.
pub(crate) async fn finish_repair(
    view: &View,
    topic: &Topic,
    earliest: &[(Log, u64)],
    has_checked_all: bool,
) -> Result<Option<String>> {
    let metadata = view.metadata();
    let settings = &view.projection.settings;
    let logs: Vec<_> = earliest.iter().map(|(log, _)| *log).collect();
    let mut problem = None;
    for (keyspace, output) in topic.written() {
        let history = MappingHistory::read_all(metadata, &[keyspace]).await?.remove(0);
        if history.is_none_or(|history| history.is_uniform()) {
            continue;
        }
        let has_all_rows = has_checked_all
            && earliest.iter().all(|(_, offset)| *offset == 0)
            && !metadata.is_adopted(&view.projection, keyspace.version()).await?
            && !metadata.has_logs_besides(keyspace, &logs).await?;
        // The other rows of a cache expire.
        let is_enough = has_all_rows || settings.is_cache();
        let floor = Floor::read(metadata, keyspace).await?;
        let shape = view.shape(output);
        let finish = |stored: &mut Option<MappingHistory>| {
            if let Some(history) = stored.as_mut().filter(|history| history.current == shape) {
                history.finish_repair(earliest, is_enough, &floor);
            }
        };
        let history = metadata.update(&MappingHistory::key(keyspace), finish).await?;
        let target = view.projection.target_of(&topic.name);
        problem = problem
            .or(history.and_then(|history| history.problem(&view.projection.advice, &target)));
    }
    Ok(problem)
}
