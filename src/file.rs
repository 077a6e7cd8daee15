//! A file of `kcat -J` lines as the pipeline's source.

use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, BufReader, Read as _};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use ifnewer_connectors::{DecodeError, Record};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_bytes::ByteBuf;

use crate::job::Job;
use crate::pipeline::{Feed, Incoming, Partition, Topic};

const MAX_LINE_BYTES: u64 = 256 << 20;
const TICK: Duration = Duration::from_millis(100);

/// kcat leaves bytes that are not UTF-8 as they are, so keys and values are read as bytes.
#[derive(Deserialize)]
pub(crate) struct Line {
    pub topic: String,
    pub partition: u16,
    pub offset: u64,
    pub ts: Option<i64>,
    #[serde(default, deserialize_with = "headers")]
    pub headers: Vec<(ByteBuf, Option<ByteBuf>)>,
    pub key: Option<ByteBuf>,
    /// Required, so that a line of some other kind cannot pass for a delete.
    #[serde(deserialize_with = "Option::deserialize")]
    pub payload: Option<ByteBuf>,
}

impl Incoming for Line {
    fn record<'a>(&'a self, partition: &'a Partition) -> Record<'a> {
        let [key, value] =
            [&self.key, &self.payload].map(|bytes| bytes.as_ref().map(|bytes| &bytes[..]));
        let (topic, log, timestamp_ms) = (&self.topic, partition.log, self.ts.unwrap_or(-1));
        Record { topic, log, offset: self.offset, timestamp_ms, key, value, headers: &self.headers }
    }
}

/// If the file has records but none for this projection, it gives one of their topics.
pub(crate) fn consume(path: &Path, job: &Job) -> Result<Option<String>> {
    let file =
        std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let mut input = BufReader::with_capacity(
        1 << 16,
        encoding_rs_io::DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(file),
    );
    let mut partitions =
        Partitions { job, file_id: None, known: HashMap::new(), other_topic: None };
    job.with_feed(|feed| {
        let read = read_lines(&mut input, feed, &mut partitions)
            .with_context(|| path.display().to_string());
        while !feed.drain(TICK)? && !job.shutdown.is_requested() {}
        read
    })?;
    job.note_stopped(
        partitions.known.values().flat_map(HashMap::values).map(|partition| &**partition),
    );
    Ok(partitions.other_topic.filter(|_| partitions.known.is_empty()))
}

fn read_lines(
    input: &mut impl BufRead,
    feed: &mut Feed<Line>,
    partitions: &mut Partitions<'_>,
) -> Result<()> {
    let (mut text, shutdown) = (Vec::new(), &partitions.job.shutdown);
    for number in 1_u64.. {
        text.clear();
        if input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut text)? == 0 {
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
        let line: Line = serde_json::from_slice(&text).map_err(|error| {
            anyhow!(
                "line {number} is not a record as kcat -J writes it: {}",
                DecodeError::from(error)
            )
        })?;
        if let Some(partition) = partitions.of(&line)? {
            feed.push(partition, line, text.len());
        }
        if feed.is_full() {
            while !shutdown.is_requested() && !feed.flush(TICK)? {}
            ensure!(!shutdown.is_requested(), "interrupted at line {number}");
        }
    }
    Ok(())
}

struct Partitions<'a> {
    job: &'a Job,
    /// A file is its own log. It is known by its first record, so it may be renamed or grow.
    file_id: Option<u64>,
    known: HashMap<String, HashMap<u16, Arc<Partition>>>,
    other_topic: Option<String>,
}

impl Partitions<'_> {
    fn of(&mut self, line: &Line) -> Result<Option<Arc<Partition>>> {
        let file_id = *self.file_id.get_or_insert_with(|| {
            let place = format!("{} {} {} {:?}", line.topic, line.partition, line.offset, line.ts);
            let parts = [
                Some(place.as_bytes()),
                line.key.as_deref().map(Vec::as_slice),
                line.payload.as_deref().map(Vec::as_slice),
            ];
            xxhash_rust::xxh3::xxh3_64(&parts.map(Option::unwrap_or_default).concat())
        });
        if let Some(partition) =
            self.known.get(&line.topic).and_then(|topic| topic.get(&line.partition))
        {
            return Ok(Some(partition.clone()));
        }
        if !self.job.projection.topics.matches(&line.topic) {
            self.other_topic.get_or_insert_with(|| line.topic.clone());
            return Ok(None);
        }
        let partitions = self.known.entry(line.topic.clone()).or_default();
        let topic = match partitions.values().next() {
            Some(sibling) => sibling.topic.clone(),
            None => Arc::new(Topic::new(
                &self.job.projection,
                &line.topic,
                format!("file {file_id:016x}/{}", line.topic),
            )?),
        };
        Ok(Some(
            partitions
                .entry(line.partition)
                .or_insert(Partition::new(topic, line.partition.into(), 0))
                .clone(),
        ))
    }
}

/// kcat writes names and values in turn, or as an object, depending on its release.
fn headers<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<Vec<(ByteBuf, Option<ByteBuf>)>, D::Error> {
    struct Pairs;

    impl<'de> Visitor<'de> for Pairs {
        type Value = Vec<(ByteBuf, Option<ByteBuf>)>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("headers")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let mut pairs = Vec::new();
            while let Some(name) = items.next_element()? {
                pairs.push((name, items.next_element()?.flatten()));
            }
            Ok(pairs)
        }

        fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| members.next_entry().transpose()).collect()
        }
    }
    input.deserialize_any(Pairs)
}
