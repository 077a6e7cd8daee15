//! Applies a [`FetchSize`] to a running consumer.
//!
//! librdkafka has no call for that. But it reads `fetch.max.bytes` from the client's configuration
//! for each request, so the setting is changed there. The tests of memory fail if that stops
//! working.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::ptr;
use std::time::Instant;

use rdkafka::bindings as rd;
use rdkafka::consumer::Consumer as _;

use super::factory::NativeConsumer;
use crate::kafka::fetch_size::FetchSize;

const SETTING: &CStr = c"fetch.max.bytes";

/// The fetch size of one consumer, which has at most one of these at a time. Dropping it restores
/// the configured size.
pub(crate) struct FetchSetting<'c> {
    consumer: &'c NativeConsumer,
    size: FetchSize,
    applied: usize,
    last: LastRecord,
}

#[derive(Default)]
struct LastRecord {
    /// The address of librdkafka's topic, which tells when the name must be copied again.
    topic_address: usize,
    topic: CString,
    partition: i32,
    offset: i64,
}

impl<'c> FetchSetting<'c> {
    pub(crate) fn of(consumer: &'c NativeConsumer) -> Option<Self> {
        let mut text = [0_u8; 16];
        // SAFETY: the client is alive, and no more than the buffer's length is written.
        unsafe {
            let settings = rd::rd_kafka_conf(consumer.client().native_ptr());
            let mut len = text.len();
            rd::rd_kafka_conf_get(settings, SETTING.as_ptr(), text.as_mut_ptr().cast(), &mut len);
        }
        let configured = CStr::from_bytes_until_nul(&text).ok()?.to_str().ok()?.parse().ok()?;
        let size = FetchSize::up_to(configured);
        let mut fetching =
            Self { consumer, size, applied: configured, last: LastRecord::default() };
        fetching.apply(fetching.size.bytes());
        Some(fetching)
    }

    /// Records that `message` was taken from the queue. `queued` says how many more records are
    /// waiting.
    pub(crate) fn took(
        &mut self,
        message: &rd::rd_kafka_message_t,
        queued: impl FnOnce() -> usize,
    ) {
        if self.last.topic_address != message.rkt.addr() {
            self.last.topic_address = message.rkt.addr();
            // SAFETY: the message keeps its topic alive.
            self.last.topic =
                unsafe { CStr::from_ptr(rd::rd_kafka_topic_name(message.rkt)) }.into();
        }
        self.last.partition = message.partition;
        self.last.offset = message.offset;
        self.size.took_record(message.len + message.key_len, queued);
        self.apply(self.size.bytes());
    }

    pub(crate) fn ran_empty(&mut self) {
        self.size.ran_empty(Instant::now(), || self.last.has_successor(self.consumer));
        self.apply(self.size.bytes());
    }

    fn apply(&mut self, bytes: usize) {
        if bytes == self.applied {
            return;
        }
        self.applied = bytes;
        let value = format!("{bytes}\0");
        // SAFETY: the client is alive, and both strings end in a null byte. For this setting the
        // call allocates and frees nothing in the configuration. It stores one aligned integer,
        // of which librdkafka's threads read either the old or the new value.
        unsafe {
            let settings = rd::rd_kafka_conf(self.consumer.client().native_ptr()).cast_mut();
            rd::rd_kafka_conf_set(
                settings,
                SETTING.as_ptr(),
                value.as_ptr().cast(),
                ptr::null_mut(),
                0,
            );
        }
    }
}

impl Drop for FetchSetting<'_> {
    fn drop(&mut self) {
        self.apply(self.size.largest());
    }
}

impl LastRecord {
    /// Whether Kafka has a record after this one, according to the end offset in the last fetch
    /// response. It sends no request.
    fn has_successor(&self, consumer: &NativeConsumer) -> bool {
        let (mut earliest, mut end) = (0, 0);
        // SAFETY: the client is alive, and the name ends in a null byte.
        unsafe {
            let client = consumer.client().native_ptr();
            let topic = self.topic.as_ptr();
            rd::rd_kafka_get_watermark_offsets(
                client,
                topic,
                self.partition,
                &mut earliest,
                &mut end,
            );
        }
        // A transaction marker may follow it.
        end > self.offset + 2
    }
}
