//! Finds out which offsets a partition's log has, whatever they hold.
//!
//! The probe reads uncommitted, so it is given the records of aborted transactions. librdkafka
//! gives no consumer a transaction marker. But its simple consumer can be made to serve one entry
//! of its queue in a call, and a marker then shows as a call that moves the position.
#![allow(unsafe_code)]

use std::ffi::{CString, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::time::Instant;

use rdkafka::bindings as rd;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::factory::{ClientFactory, NativeConsumer, REQUEST_TIMEOUT};
use super::queue::{EventQueue, position};
use crate::kafka::api::TopicPartition;
use crate::kafka::error::ClientError;

const SETTINGS: [(&str, &str); 5] = [
    ("isolation.level", "read_uncommitted"),
    ("consume.callback.max.messages", "1"),
    // A fetch that waits at the log's end would delay the next scan.
    ("fetch.wait.max.ms", "1"),
    // What is fetched beyond the scanned range is wasted.
    ("max.partition.fetch.bytes", "262144"),
    ("queued.max.messages.kbytes", "512"),
];

pub(crate) struct LogProbe {
    client: NativeConsumer,
}

impl LogProbe {
    pub(crate) fn new(kafka: &ClientFactory) -> Result<Self, ClientError> {
        let client = kafka.without_instance_id().client(&SETTINGS);
        Ok(Self { client: client.map_err(|error| failure(error.to_string()))? })
    }

    /// Returns the parts of `range` that the log lacks, in order.
    pub(crate) fn missing(
        &self,
        place: &TopicPartition,
        range: Range<u64>,
    ) -> Result<Vec<Range<u64>>, ClientError> {
        let missing = Scan::start(&self.client, place, range.start)?.missing(range);
        if let Some(events) = EventQueue::of_admin(self.client.client()) {
            events.drain();
        }
        missing
    }
}

/// The fetching of one partition. Dropping it stops the fetching.
struct Scan<'c> {
    client: &'c NativeConsumer,
    topic: NonNull<rd::rd_kafka_topic_t>,
    place: &'c TopicPartition,
}

impl<'c> Scan<'c> {
    fn start(
        client: &'c NativeConsumer,
        place: &'c TopicPartition,
        offset: u64,
    ) -> Result<Self, ClientError> {
        let refused = || failure(format!("cannot read partition {} of {}", place.1, place.0));
        let name = CString::new(&*place.0).map_err(|_| refused())?;
        // SAFETY: the client is alive, and the topic's handle is given back in `drop`.
        unsafe {
            let native = client.client().native_ptr();
            let topic = rd::rd_kafka_topic_new(native, name.as_ptr(), ptr::null_mut());
            let scan = Self { client, topic: NonNull::new(topic).ok_or_else(refused)?, place };
            match rd::rd_kafka_consume_start(topic, place.1, offset.cast_signed()) {
                0 => Ok(scan),
                _ => Err(refused()),
            }
        }
    }

    fn missing(&self, range: Range<u64>) -> Result<Vec<Range<u64>>, ClientError> {
        let mut missing = Vec::new();
        let mut expected = range.start;
        while expected < range.end {
            let found = self.next_offset(expected)?.unwrap_or(range.end).min(range.end);
            if found > expected {
                missing.push(expected..found);
            }
            expected = found + 1;
        }
        Ok(missing)
    }

    /// Returns the offset of the next record or marker, which is at least `least`. It is `None` at
    /// the log's end, and if retention has removed the offsets meanwhile.
    fn next_offset(&self, least: u64) -> Result<Option<u64>, ClientError> {
        let deadline = Instant::now() + REQUEST_TIMEOUT;
        let mut cause = format!("no record of {} came in time", self.place.0);
        while Instant::now() < deadline {
            match self.serve_one() {
                Some((Code::NoError, offset)) => return Ok(Some(offset.cast_unsigned())),
                Some((Code::PartitionEOF, _)) => return Ok(None),
                Some((code, _)) => {
                    let error = ClientError::new(code, format!("{}: {code}", self.place.0));
                    if error.is_out_of_range() || error.is_unreadable() {
                        return Ok(None);
                    }
                    if error.is_final() {
                        return Err(error);
                    }
                    cause = error.text;
                }
                None => {
                    if let Some(next) =
                        position(self.client.client(), self.place).filter(|&it| it > least)
                    {
                        return Ok(Some(next - 1));
                    }
                }
            }
        }
        Err(failure(cause))
    }

    /// Serves one entry of the partition's queue. Returns its code and its offset if it is a record
    /// or an error.
    fn serve_one(&self) -> Option<(Code, i64)> {
        unsafe extern "C" fn keep(message: *mut rd::rd_kafka_message_t, served: *mut c_void) {
            // SAFETY: librdkafka passes a live message, and the pointer that it was given below.
            unsafe { *served.cast() = Some((Code::from((*message).err), (*message).offset)) }
        }
        let mut served: Option<(Code, i64)> = None;
        let target = (&raw mut served).cast();
        // SAFETY: the topic is alive, and the callback runs only during this call.
        unsafe {
            rd::rd_kafka_consume_callback(
                self.topic.as_ptr(),
                self.place.1,
                100,
                Some(keep),
                target,
            )
        };
        served
    }
}

impl Drop for Scan<'_> {
    fn drop(&mut self) {
        let topic = self.topic.as_ptr();
        // SAFETY: the handle is ours, and is not used again.
        unsafe {
            rd::rd_kafka_consume_stop(topic, self.place.1);
            // This call drops what was prefetched. Served one by one, an outdated marker would
            // move the next scan's position.
            let message = rd::rd_kafka_consume(topic, self.place.1, 0);
            if !message.is_null() {
                rd::rd_kafka_message_destroy(message);
            }
            rd::rd_kafka_topic_destroy(topic);
        }
    }
}

fn failure(cause: String) -> ClientError {
    ClientError::new(Code::Fail, cause)
}
