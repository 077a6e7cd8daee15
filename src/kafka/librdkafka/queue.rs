//! A consumer's events, straight from librdkafka.
//!
//! The safe wrapper's errors and ends of partitions do not name their topic, it runs rebalances
//! inside its poll, and it allocates and reads the clock for every record.
#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::time::Duration;

use ifnewer_connectors::{Headers, Record};
use rdkafka::TopicPartitionList;
use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode;

use super::factory::replaced_topic;
use super::factory::{ErrorLog, NativeConsumer};
use super::fetch_setting::FetchSetting;
use crate::kafka::api::{Event, Message, TopicPartition};
use crate::kafka::error::ClientError;
use crate::pipeline::decode::Incoming;
use crate::view::partition::Partition;

const LOG_DEBUG: i32 = 7;

pub(crate) struct EventQueue<'c> {
    queue: NonNull<rd::rd_kafka_queue_t>,
    /// Only a consumer that reads records has a fetch size.
    fetching: Option<RefCell<FetchSetting<'c>>>,
    client: &'c Client<ErrorLog>,
    notes_markers: Cell<bool>,
    last_follows_marker: Cell<bool>,
}

impl<'c> EventQueue<'c> {
    /// `None` if the consumer has no group. It must be called before the consumer has partitions,
    /// so that its first fetch is small.
    pub(crate) fn of(consumer: &'c NativeConsumer) -> Option<Self> {
        let mut events = Self::of_idle(consumer)?;
        events.fetching = Some(FetchSetting::of(consumer)?.into());
        Some(events)
    }

    /// The logs and errors of a consumer that reads no records.
    pub(crate) fn of_idle(consumer: &'c NativeConsumer) -> Option<Self> {
        // SAFETY: the client is alive for `'c`, and the handle is given back in `drop`.
        let queue = unsafe { rd::rd_kafka_queue_get_consumer(consumer.client().native_ptr()) };
        Self::new(queue, consumer.client())
    }

    /// The logs and errors of a client that is no consumer.
    pub(crate) fn of_admin(client: &'c Client<ErrorLog>) -> Option<Self> {
        // SAFETY: as in `of_idle`.
        let queue = unsafe { rd::rd_kafka_queue_get_main(client.native_ptr()) };
        Self::new(queue, client)
    }

    fn new(queue: *mut rd::rd_kafka_queue_t, client: &'c Client<ErrorLog>) -> Option<Self> {
        Some(Self {
            queue: NonNull::new(queue)?,
            fetching: None,
            client,
            notes_markers: Cell::new(false),
            last_follows_marker: Cell::new(false),
        })
    }

    /// Begins to note transaction markers, which costs a little for each record. Returns whether it
    /// had begun before.
    pub(crate) fn note_markers(&self) -> bool {
        self.notes_markers.replace(true)
    }

    /// Whether the offset before the last record or end is known to exist. After a gap, it is then
    /// a marker.
    pub(crate) fn last_follows_marker(&self) -> bool {
        self.last_follows_marker.get()
    }

    /// The position in the event's partition, if markers are noted. A marker moves it while the
    /// queue is polled, and a record only when it is taken out of its event.
    ///
    /// SAFETY: `event` is alive.
    unsafe fn position_at(&self, event: *mut rd::rd_kafka_event_t) -> Option<u64> {
        if !self.notes_markers.get() {
            return None;
        }
        let (place, _) = unsafe { place_of(event) }?;
        position(self.client, &place)
    }

    /// Empties the queue of a client that reads no records, and puts its errors into the error log.
    pub(crate) fn drain(self) {
        while let Some(event) = self.poll(Duration::ZERO) {
            if let Event::Error(error) = event {
                self.client.context().keep(error);
            }
        }
    }

    pub(crate) fn poll(&self, timeout: Duration) -> Option<Event<'c>> {
        let event = self.next(timeout);
        if event.is_none()
            && let Some(fetching) = &self.fetching
        {
            fetching.borrow_mut().ran_empty();
        }
        event
    }

    fn next(&self, timeout: Duration) -> Option<Event<'c>> {
        let timeout = timeout.as_millis().try_into().unwrap_or(i32::MAX);
        // SAFETY: the queue is alive. Each accessor is called only for the type of event that has
        // it, and what it returns is copied, or kept together with the event.
        unsafe {
            let event =
                OwnedEvent(NonNull::new(rd::rd_kafka_queue_poll(self.queue.as_ptr(), timeout))?);
            let raw = event.0.as_ptr();
            let code = || RDKafkaErrorCode::from(rd::rd_kafka_event_error(raw));
            let position = self.position_at(raw);
            let note = |offset| self.last_follows_marker.set(position == Some(offset));
            Some(match rd::rd_kafka_event_type(raw) {
                rd::RD_KAFKA_EVENT_FETCH => match rd::rd_kafka_event_message_next(raw).as_ref() {
                    Some(message) => {
                        let message =
                            NativeMessage { message, _event: event, consumer: PhantomData };
                        if let Some(fetching) = &self.fetching {
                            let queued = || rd::rd_kafka_queue_length(self.queue.as_ptr());
                            fetching.borrow_mut().took(message.raw(), queued);
                        }
                        note(message.offset());
                        Event::Record(Box::new(message))
                    }
                    None => Event::Other,
                },
                rd::RD_KAFKA_EVENT_REBALANCE => {
                    let list = &*rd::rd_kafka_event_topic_partition_list(raw);
                    let partitions =
                        slice(list.elems, list.cnt.try_into().unwrap_or(0)).unwrap_or_default();
                    let partitions =
                        partitions.iter().map(|at| (text(at.topic), at.partition)).collect();
                    if code() == RDKafkaErrorCode::AssignPartitions {
                        Event::Assign(partitions)
                    } else {
                        Event::Revoke(partitions)
                    }
                }
                rd::RD_KAFKA_EVENT_ERROR => match (code(), place_of(raw)) {
                    (RDKafkaErrorCode::PartitionEOF, Some((place, end))) => {
                        let end = end.try_into().unwrap_or(0);
                        note(end);
                        Event::End(place, end)
                    }
                    (code, at) => Event::Error(ClientError {
                        code,
                        text: self
                            .client
                            .context()
                            .printable(&text(rd::rd_kafka_event_error_string(raw))),
                        place: at.map(|(place, _)| place),
                        is_fatal: rd::rd_kafka_event_error_is_fatal(raw) != 0,
                    }),
                },
                rd::RD_KAFKA_EVENT_LOG => {
                    let mut facility = ptr::null();
                    let mut line = ptr::null();
                    let mut level = 0;
                    rd::rd_kafka_event_log(raw, &mut facility, &mut line, &mut level);
                    let line = text(line);
                    self.client.context().read_log(&text(facility), &line, level == LOG_DEBUG);
                    replaced_topic(&line).map_or(Event::Other, Event::Error)
                }
                _ => Event::Other,
            })
        }
    }
}

impl Drop for EventQueue<'_> {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { rd::rd_kafka_queue_destroy(self.queue.as_ptr()) }
    }
}

/// The partition that an event is about, and the offset that an error names.
///
/// SAFETY: `event` is alive.
unsafe fn place_of(event: *mut rd::rd_kafka_event_t) -> Option<(TopicPartition, i64)> {
    unsafe {
        let at = NonNull::new(rd::rd_kafka_event_topic_partition(event))?;
        let found = ((text(at.as_ref().topic), at.as_ref().partition), at.as_ref().offset);
        rd::rd_kafka_topic_partition_destroy(at.as_ptr());
        Some(found)
    }
}

/// The offset after the last record or transaction marker that the client has taken from `place`.
pub(crate) fn position(client: &Client<ErrorLog>, place: &TopicPartition) -> Option<u64> {
    let mut list = TopicPartitionList::with_capacity(1);
    list.add_partition(&place.0, place.1);
    // SAFETY: the client and the list are alive, and the list has one element.
    let offset = unsafe {
        rd::rd_kafka_position(client.native_ptr(), list.ptr());
        (*(*list.ptr()).elems).offset
    };
    offset.try_into().ok()
}

/// Whether the consumer is a member of its group. Under the newer protocol, a member that gets no
/// partition gets no event.
pub(crate) fn is_member(consumer: &NativeConsumer) -> bool {
    // SAFETY: the client is alive, and the copy is destroyed after its one use.
    unsafe {
        let group = rd::rd_kafka_consumer_group_metadata(consumer.client().native_ptr());
        NonNull::new(group).is_some_and(|group| {
            let epoch = rd::rd_kafka_consumer_group_metadata_generation_id(group.as_ptr());
            rd::rd_kafka_consumer_group_metadata_destroy(group.as_ptr());
            epoch > 0
        })
    }
}

pub(crate) struct OwnedEvent(pub NonNull<rd::rd_kafka_event_t>);

impl Drop for OwnedEvent {
    fn drop(&mut self) {
        // SAFETY: the event is ours, and is not used again.
        unsafe { rd::rd_kafka_event_destroy(self.0.as_ptr()) }
    }
}

/// A record in librdkafka's fetch buffer.
struct NativeMessage<'c> {
    message: *const rd::rd_kafka_message_t,
    _event: OwnedEvent,
    consumer: PhantomData<&'c NativeConsumer>,
}

// SAFETY: an event belongs to no thread. It is not `Sync`, as headers are parsed on first use.
unsafe impl Send for NativeMessage<'_> {}

impl NativeMessage<'_> {
    fn raw(&self) -> &rd::rd_kafka_message_t {
        // SAFETY: the event keeps it alive.
        unsafe { &*self.message }
    }
}

impl Message for NativeMessage<'_> {
    fn topic(&self) -> &str {
        // SAFETY: the message keeps its topic alive.
        unsafe { CStr::from_ptr(rd::rd_kafka_topic_name(self.raw().rkt)) }
            .to_str()
            .unwrap_or_default()
    }

    fn partition(&self) -> i32 {
        self.raw().partition
    }

    fn offset(&self) -> u64 {
        self.raw().offset.cast_unsigned()
    }

    fn size(&self) -> usize {
        self.raw().len + self.raw().key_len
    }
}

impl Incoming for NativeMessage<'_> {
    fn record<'a>(&'a self, partition: &'a Partition) -> Record<'a> {
        let raw = self.raw();
        // SAFETY: the event keeps the key and the value alive.
        let (timestamp_ms, key, value) = unsafe {
            let timestamp = rd::rd_kafka_message_timestamp(self.message, ptr::null_mut());
            (timestamp, slice(raw.key.cast(), raw.key_len), slice(raw.payload.cast(), raw.len))
        };
        let topic = &partition.topic.name;
        let log = partition.log;
        Record { topic, log, offset: self.offset(), timestamp_ms, key, value, headers: self }
    }
}

impl Headers for NativeMessage<'_> {
    fn get(&self, index: usize) -> Option<(&[u8], Option<&[u8]>)> {
        let mut headers = ptr::null_mut();
        let mut name = ptr::null();
        let mut value = ptr::null::<c_void>();
        let mut len = 0;
        let is_ok = |status| RDKafkaErrorCode::from(status) == RDKafkaErrorCode::NoError;
        // SAFETY: the headers belong to the message, and are read only after a success.
        unsafe {
            (is_ok(rd::rd_kafka_message_headers(self.message, &mut headers))
                && is_ok(rd::rd_kafka_header_get_all(
                    headers, index, &mut name, &mut value, &mut len,
                )))
            .then(|| (CStr::from_ptr(name).to_bytes(), slice(value.cast(), len)))
        }
    }
}

/// SAFETY: `start` is null, or points to `len` items that live for `'a`.
pub(crate) unsafe fn slice<'a, T>(start: *const T, len: usize) -> Option<&'a [T]> {
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start, len) })
}

/// SAFETY: `start` is null, or points to a C string.
pub(crate) unsafe fn text(start: *const c_char) -> String {
    if start.is_null() {
        String::new()
    } else {
        unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
    }
}
