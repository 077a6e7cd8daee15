//! A file of `kcat -J` lines as the pipeline's source.

mod pipe;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ifnewer_connectors::DecodeError;

use self::pipe::Pipe;
use crate::group::mapping_writers::{mask_other_entities, register_file};
use crate::pipeline::Pipeline;
use crate::pipeline::decode::owned_record::OwnedRecord;
use crate::pipeline::feed::Feed;
use crate::pipeline::rounds::while_keys_wait;
use crate::runtime::retry::PATIENCE;
use crate::runtime::shutdown::Shutdown;
use crate::view::key_versions;
use crate::view::partition::{Partition, Pass};
use crate::view::topic::Topic;

const MAX_LINE_BYTES: u64 = 256 << 20;
const BLOCK_BYTES: usize = 1 << 16;

/// Writes the records of a file to the view, with `writer` as the name of their writer. It returns
/// what [`read_into`] returns.
pub(crate) async fn consume(
    path: &Path,
    pipeline: &Pipeline,
    writer: &str,
    shutdown: &Shutdown,
) -> Result<Option<String>> {
    let view = pipeline.view();
    view.prepare(writer, Some(PATIENCE)).await?;
    key_versions::register_writer(view, writer, &view.own_keyspace()?).await?;
    // A new mask reaches the stored rows also if the file has no record of their topic.
    for name in view.projection.topics.names() {
        let topic = Topic::new(view, name, name.clone(), None)?;
        register_file(&pipeline.writer, &topic, &[]).await?;
    }
    mask_other_entities(&pipeline.writer, &BTreeSet::new()).await?;
    // A pipe can be read only once, so its order is taken for the order of the changes.
    let round = if path.is_file() { Round::First } else { Round::Only };
    let read = read_round(pipeline.feed()?, path, pipeline, u64::MAX, round, shutdown).await?;
    let partitions = read.partitions();
    let topics: Vec<_> = partitions.iter().map(|partition| &*partition.topic).collect();
    if round == Round::First && partitions.iter().all(|partition| partition.is_active()) {
        let again = async || {
            read_round(pipeline.feed()?, path, pipeline, u64::MAX, Round::Again, shutdown)
                .await
                .map(drop)
        };
        while_keys_wait(view, &topics, again).await?;
    }
    pipeline.count_problems(topics.into_iter()).await?;
    Ok(read.unmatched_topic())
}

/// Which reading of a file this is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    Only,
    First,
    /// It applies the changes of keys that have waited for another partition.
    Again,
}

/// Reads at most `limit` records into `feed`. If the file has records but none for this projection,
/// it returns one of their topics.
pub(crate) async fn read_into(
    feed: Feed<OwnedRecord>,
    path: &Path,
    pipeline: &Pipeline,
    limit: u64,
    shutdown: &Shutdown,
) -> Result<Option<String>> {
    Ok(read_round(feed, path, pipeline, limit, Round::Only, shutdown).await?.unmatched_topic())
}

async fn read_round<'p>(
    mut feed: Feed<OwnedRecord>,
    path: &Path,
    pipeline: &'p Pipeline,
    limit: u64,
    round: Round,
    shutdown: &Shutdown,
) -> Result<Partitions<'p>> {
    let cannot_read = || format!("cannot read {}", path.display());
    let file: Box<dyn Read> = if path.metadata().with_context(cannot_read)?.is_file() {
        Box::new(File::open(path).with_context(cannot_read)?)
    } else {
        Box::new(Pipe::open(path, shutdown))
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut partitions =
        Partitions { pipeline, round, file_id: None, known: HashMap::new(), other_topic: None };
    let read = read_lines(
        &mut BufReader::with_capacity(BLOCK_BYTES, text),
        &mut feed,
        &mut partitions,
        limit,
    )
    .await;
    shutdown.check()?;
    feed.finish().await?;
    read.with_context(|| path.display().to_string())?;
    pipeline.tally.add_stopped(partitions.partitions().into_iter());
    Ok(partitions)
}

async fn read_lines(
    input: &mut impl BufRead,
    feed: &mut Feed<OwnedRecord>,
    partitions: &mut Partitions<'_>,
    mut limit: u64,
) -> Result<()> {
    let mut text = Vec::new();
    for number in 1_u64.. {
        text.clear();
        if limit == 0 || input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)? == 0 {
            break;
        }
        ensure!(
            (text.len() as u64) < MAX_LINE_BYTES,
            "line {number} is longer than {} MiB",
            MAX_LINE_BYTES >> 20
        );
        if text.trim_ascii().is_empty() {
            continue;
        }
        let line: OwnedRecord = serde_json::from_slice(&text).map_err(|error| {
            let fix = match text.trim_ascii() {
                [b'[', ..] => "; for one record a line, pass the file through jq -c '.[]'",
                b"{" => "; for one record a line, pass the file through jq -c .",
                _ => "",
            };
            // The JSON parser has seen only this line, so its line number is always 1.
            let cause = DecodeError::from(error).to_string().replace(" at line 1 ", " at ");
            anyhow!("line {number} is not a record as kcat -J writes it: {cause}{fix}")
        })?;
        if let Some(partition) = partitions.of(&line).await? {
            feed.push(partition, line, text.len());
            limit -= 1;
        } else {
            // A long run of other topics must not keep a shutdown waiting.
            tokio::task::coop::consume_budget().await;
        }
        if feed.is_full() {
            feed.hand_over().await?;
        }
    }
    Ok(())
}

struct Partitions<'a> {
    pipeline: &'a Pipeline,
    round: Round,
    /// A file is its own log. Its first record identifies it, so the file may be renamed or grow.
    file_id: Option<u64>,
    known: HashMap<String, HashMap<u32, Arc<Partition>>>,
    other_topic: Option<String>,
}

impl Partitions<'_> {
    fn partitions(&self) -> Vec<&Partition> {
        self.known.values().flat_map(HashMap::values).map(|partition| &**partition).collect()
    }

    fn unmatched_topic(&self) -> Option<String> {
        self.other_topic.clone().filter(|_| self.known.is_empty())
    }

    async fn of(&mut self, line: &OwnedRecord) -> Result<Option<Arc<Partition>>> {
        let file_id = *self.file_id.get_or_insert_with(|| {
            let OwnedRecord { topic, partition, offset, ts, key, payload, .. } = line;
            let mut first =
                format!("{topic} {partition} {offset} {}", ts.unwrap_or(-1)).into_bytes();
            for bytes in [key, payload].into_iter().flatten() {
                first.extend_from_slice(bytes);
            }
            xxhash_rust::xxh3::xxh3_64(&first)
        });
        if let Some(partition) =
            self.known.get(&line.topic).and_then(|topic| topic.get(&line.partition))
        {
            return Ok(Some(partition.clone()));
        }
        if !self.pipeline.view().projection.topics.matches(&line.topic) {
            self.other_topic.get_or_insert_with(|| line.topic.clone());
            return Ok(None);
        }
        let partitions = self.known.entry(line.topic.clone()).or_default();
        let topic = match partitions.values().next() {
            Some(sibling) => sibling.topic.clone(),
            None => Topic::new(
                self.pipeline.view(),
                &line.topic,
                format!("file {file_id:016x}/{}", line.topic),
                None,
            )?,
        };
        let partition = Partition::new(topic, line.partition.cast_signed(), 0, Pass::Whole);
        if self.round != Round::First {
            partition.set_ordered_until(u64::MAX);
        }
        if self.round == Round::Again {
            partition.set_handled_until(u64::MAX);
        } else {
            register_file(&self.pipeline.writer, &partition.topic, &[(partition.log, 0)]).await?;
        }
        Ok(Some(partitions.entry(line.partition).or_insert(partition).clone()))
    }
}
