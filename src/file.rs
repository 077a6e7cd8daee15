//! A file of `kcat -J` lines as the pipeline's source.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read as _};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ifnewer_connectors::DecodeError;

use crate::job::Job;
use crate::pipeline::{Feed, Owned, Partition, Pass, Topic};

const MAX_LINE_BYTES: u64 = 256 << 20;

/// Reads at most `limit` records. If the file has records but none for this projection, it gives
/// one of their topics.
pub(crate) fn consume(path: &Path, job: &Job, limit: u64) -> Result<Option<String>> {
    let file =
        std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file);
    let mut partitions =
        Partitions { job, file_id: None, known: HashMap::new(), other_topic: None };
    job.with_feed(|feed| {
        let read =
            read_lines(&mut BufReader::with_capacity(1 << 16, text), feed, &mut partitions, limit);
        feed.finish(&job.shutdown)?;
        read.with_context(|| path.display().to_string())
    })?;
    job.note_stopped(
        partitions.known.values().flat_map(HashMap::values).map(|partition| &**partition),
    );
    Ok(partitions.other_topic.filter(|_| partitions.known.is_empty()))
}

fn read_lines(
    input: &mut impl BufRead,
    feed: &mut Feed<Owned>,
    partitions: &mut Partitions<'_>,
    mut limit: u64,
) -> Result<()> {
    let (mut text, shutdown) = (Vec::new(), &partitions.job.shutdown);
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
        let line: Owned = serde_json::from_slice(&text).map_err(|error| {
            let fix = match text.trim_ascii() {
                [b'[', ..] => "; for one record a line, pass the file through jq -c '.[]'",
                b"{" => "; for one record a line, pass the file through jq -c .",
                _ => "",
            };
            // The library has seen only this line.
            let cause = DecodeError::from(error).to_string().replace(" at line 1 ", " at ");
            anyhow!("line {number} is not a record as kcat -J writes it: {cause}{fix}")
        })?;
        if let Some(partition) = partitions.of(&line)? {
            feed.push(partition, line, text.len());
            limit -= 1;
        }
        if feed.is_full() {
            feed.hand_over(shutdown)?;
        }
    }
    Ok(())
}

struct Partitions<'a> {
    job: &'a Job,
    /// A file is its own log. It is known by its first record, so it may be renamed or grow.
    file_id: Option<u64>,
    known: HashMap<String, HashMap<u32, Arc<Partition>>>,
    other_topic: Option<String>,
}

impl Partitions<'_> {
    fn of(&mut self, line: &Owned) -> Result<Option<Arc<Partition>>> {
        let file_id = *self.file_id.get_or_insert_with(|| {
            let mut first = format!(
                "{} {} {} {}",
                line.topic,
                line.partition,
                line.offset,
                line.ts.unwrap_or(-1)
            )
            .into_bytes();
            first.extend(
                [&line.key, &line.payload].into_iter().flatten().flat_map(|bytes| bytes.iter()),
            );
            xxhash_rust::xxh3::xxh3_64(&first)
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
            None => Topic::new(
                &self.job.projection,
                &line.topic,
                format!("file {file_id:016x}/{}", line.topic),
                None,
            )?,
        };
        let partition = Partition::new(topic, line.partition.cast_signed(), 0, Pass::Whole);
        Ok(Some(partitions.entry(line.partition).or_insert(partition).clone()))
    }
}
