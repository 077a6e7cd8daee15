//! `DescribeTopics`, which has no safe wrapper.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::{self, NonNull};

use rdkafka::bindings as rd;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::client::{Complaints, REQUEST_TIMEOUT};
use super::events::{OwnedEvent, slice, text};

/// The id of each of `names` that exists. It is 0 on a broker too old to have ids.
pub(super) fn topic_ids(
    client: &Client<Complaints>,
    names: &[&str],
) -> Result<HashMap<String, u128>, KafkaError> {
    let names: Vec<_> = names.iter().map(|&name| CString::new(name)).collect::<Result<_, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    let timeout = REQUEST_TIMEOUT.as_millis() as i32;
    // SAFETY: the call copies its arguments, each handle is destroyed once, and the descriptions
    // are read while their event is alive.
    unsafe {
        let topics =
            rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
        let options = rd::rd_kafka_AdminOptions_new(
            client.native_ptr(),
            rd::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        rd::rd_kafka_AdminOptions_set_request_timeout(options, timeout, ptr::null_mut(), 0);
        let queue = rd::rd_kafka_queue_new(client.native_ptr());
        rd::rd_kafka_DescribeTopics(client.native_ptr(), topics, options, queue);
        let event = NonNull::new(rd::rd_kafka_queue_poll(queue, 2 * timeout)).map(OwnedEvent);
        rd::rd_kafka_queue_destroy(queue);
        rd::rd_kafka_AdminOptions_destroy(options);
        rd::rd_kafka_TopicCollection_destroy(topics);

        let event = event.ok_or(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut))?;
        let code = rd::rd_kafka_event_error(event.0.as_ptr()).into();
        if code != RDKafkaErrorCode::NoError {
            return Err(KafkaError::AdminOp(code));
        }
        let mut count = 0;
        let found = rd::rd_kafka_DescribeTopics_result_topics(
            rd::rd_kafka_event_DescribeTopics_result(event.0.as_ptr()),
            &mut count,
        );
        let found = slice(found.cast_const(), count).unwrap_or_default().iter();
        let described = found
            .filter(|&&topic| rd::rd_kafka_TopicDescription_error(topic).is_null())
            .map(|&topic| {
                let id = rd::rd_kafka_TopicDescription_topic_id(topic);
                let [high, low] = [
                    rd::rd_kafka_Uuid_most_significant_bits(id),
                    rd::rd_kafka_Uuid_least_significant_bits(id),
                ]
                .map(|half| u128::from(half.cast_unsigned()));
                (text(rd::rd_kafka_TopicDescription_name(topic)), high << 64 | low)
            });
        Ok(described.collect())
    }
}
