//! The admin requests that have no safe wrapper.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::CString;
use std::ptr::{self, NonNull};
use std::time::Duration;

use anyhow::Result;
use rdkafka::bindings as rd;
use rdkafka::bindings::{rd_kafka_AclOperation_t as Operation, rd_kafka_admin_op_t as Request};
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use super::factory::{ErrorLog, REQUEST_TIMEOUT};
use super::queue::{OwnedEvent, slice, text};
use crate::kafka::api::GroupDescription;

/// The highest timeout that librdkafka accepts.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

/// What the user may do. If a broker does not report the rights, everything counts as allowed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rights {
    pub may_read: bool,
    pub may_write: bool,
}

pub(crate) struct TopicDescription {
    /// 0 on a broker too old to have ids.
    pub id: u128,
    pub rights: Rights,
}

/// Describes each topic of `names` that exists.
pub(crate) fn describe_topics(
    client: &Client<ErrorLog>,
    names: &[&str],
    with_rights: bool,
) -> Result<HashMap<String, TopicDescription>, KafkaError> {
    let names: Vec<_> = names.iter().map(|&name| CString::new(name)).collect::<Result<_, _>>()?;
    let mut pointers: Vec<_> = names.iter().map(|name| name.as_ptr()).collect();
    // SAFETY: the call copies its arguments, and the descriptions are read while their event is
    // alive.
    unsafe {
        let kind = Request::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let event = request(client, kind, REQUEST_TIMEOUT, with_rights, |options, queue| {
            let topics =
                rd::rd_kafka_TopicCollection_of_topic_names(pointers.as_mut_ptr(), pointers.len());
            rd::rd_kafka_DescribeTopics(client.native_ptr(), topics, options, queue);
            rd::rd_kafka_TopicCollection_destroy(topics);
        })?;
        let result = rd::rd_kafka_event_DescribeTopics_result(event.0.as_ptr());
        let found =
            array(|count| rd::rd_kafka_DescribeTopics_result_topics(result, count).cast_const());
        let found = found.unwrap_or_default().iter();
        let described = found
            .filter(|&&topic| rd::rd_kafka_TopicDescription_error(topic).is_null())
            .map(|&topic| {
                let id = rd::rd_kafka_TopicDescription_topic_id(topic);
                let [high, low] = [
                    rd::rd_kafka_Uuid_most_significant_bits(id),
                    rd::rd_kafka_Uuid_least_significant_bits(id),
                ]
                .map(|half| u128::from(half.cast_unsigned()));
                let rights = Rights::among(array(|count| {
                    rd::rd_kafka_TopicDescription_authorized_operations(topic, count)
                }));
                let name = text(rd::rd_kafka_TopicDescription_name(topic));
                (name, TopicDescription { id: high << 64 | low, rights })
            });
        Ok(described.collect())
    }
}

/// Describes a consumer group. Unlike the safe wrapper's listing, this knows both group protocols
/// and needs no right on the cluster.
///
/// After an error, `client` must be dropped. librdkafka frees a request twice if its timeout passes
/// while it waits for the coordinator. So the request is left pending, and ends with its client.
pub(crate) fn describe_group(
    client: &Client<ErrorLog>,
    name: &str,
) -> Result<GroupDescription, KafkaError> {
    let name = CString::new(name)?;
    // SAFETY: as above.
    unsafe {
        let kind = Request::RD_KAFKA_ADMIN_OP_DESCRIBECONSUMERGROUPS;
        let event = request(client, kind, LONGEST_TIMEOUT, true, |options, queue| {
            let mut names = name.as_ptr();
            rd::rd_kafka_DescribeConsumerGroups(client.native_ptr(), &mut names, 1, options, queue);
        })?;
        let result = rd::rd_kafka_event_DescribeConsumerGroups_result(event.0.as_ptr());
        let found = array(|count| {
            rd::rd_kafka_DescribeConsumerGroups_result_groups(result, count).cast_const()
        });
        let &group =
            found.and_then(<[_]>::first).ok_or(KafkaError::AdminOp(RDKafkaErrorCode::Fail))?;
        let error = rd::rd_kafka_ConsumerGroupDescription_error(group);
        if !error.is_null() {
            let code = rd::rd_kafka_error_code(error).into();
            if code != RDKafkaErrorCode::GroupIdNotFound {
                return Err(KafkaError::AdminOp(code));
            }
        }
        let members = rd::rd_kafka_ConsumerGroupDescription_member_count(group);
        let lists = (0..members).filter_map(|index| {
            let member = rd::rd_kafka_ConsumerGroupDescription_member(group, index);
            let assignment = rd::rd_kafka_MemberDescription_assignment(member);
            let list = rd::rd_kafka_MemberAssignment_partitions(assignment).as_ref()?;
            slice(list.elems, list.cnt.try_into().ok()?)
        });
        let assigned = lists.flatten().map(|at| (text(at.topic), at.partition)).collect();
        let rights = Rights::among(array(|count| {
            rd::rd_kafka_ConsumerGroupDescription_authorized_operations(group, count)
        }));
        Ok(GroupDescription { members, assigned, may_join: rights.may_read })
    }
}

impl Rights {
    fn among(operations: Option<&[Operation]>) -> Self {
        let allows = |operation| operations.is_none_or(|allowed| allowed.contains(&operation));
        Self {
            may_read: allows(Operation::RD_KAFKA_ACL_OPERATION_READ),
            may_write: allows(Operation::RD_KAFKA_ACL_OPERATION_WRITE),
        }
    }
}

/// Calls `send` to make a request, and waits a little longer than `REQUEST_TIMEOUT` for the response.
/// librdkafka gives the request up after `timeout`.
fn request(
    client: &Client<ErrorLog>,
    kind: Request,
    timeout: Duration,
    with_rights: bool,
    send: impl FnOnce(*const rd::rd_kafka_AdminOptions_t, *mut rd::rd_kafka_queue_t),
) -> Result<OwnedEvent, KafkaError> {
    let [timeout, patience] = [timeout, REQUEST_TIMEOUT * 6 / 5].map(|it| it.as_millis() as i32);
    // SAFETY: each handle is destroyed once, after its last use.
    unsafe {
        let options = rd::rd_kafka_AdminOptions_new(client.native_ptr(), kind);
        rd::rd_kafka_AdminOptions_set_request_timeout(options, timeout, ptr::null_mut(), 0);
        rd::rd_kafka_AdminOptions_set_include_authorized_operations(options, with_rights.into());
        let queue = rd::rd_kafka_queue_new(client.native_ptr());
        send(options, queue);
        let event = NonNull::new(rd::rd_kafka_queue_poll(queue, patience)).map(OwnedEvent);
        rd::rd_kafka_queue_destroy(queue);
        rd::rd_kafka_AdminOptions_destroy(options);

        let event = event.ok_or(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut))?;
        match rd::rd_kafka_event_error(event.0.as_ptr()).into() {
            RDKafkaErrorCode::NoError => Ok(event),
            code => Err(KafkaError::AdminOp(code)),
        }
    }
}

/// SAFETY: `get` returns null, or as many items as it counts, which live for `'a`.
unsafe fn array<'a, T>(get: impl FnOnce(&mut usize) -> *const T) -> Option<&'a [T]> {
    let mut count = 0;
    let start = get(&mut count);
    unsafe { slice(start, count) }
}
