//! A user with just the ACLs of docs/kafka.md, and with fewer.

use std::ffi::CString;
use std::ptr;

use rdkafka::bindings::rd_kafka_AclOperation_t::{self as Operation, *};
use rdkafka::bindings::rd_kafka_ResourceType_t::{self as Resource, *};
use rdkafka::bindings::{self as rd};
use serde_json::json;

use super::{Access, UNTIL_END};
use crate::rig::{Line, Product, Table, Topic, assert_mentions};

/// Allows the user `limited` one operation on `name`. The library has no safe call for it.
#[allow(unsafe_code)]
fn allow(topic: &Topic, operation: Operation, resource: Resource, name: &str) {
    let (client, name) = (topic.admin.inner().native_ptr(), CString::new(name).unwrap());
    // SAFETY: the calls copy their arguments, and each handle is destroyed once, after its last use.
    unsafe {
        let mut acl = rd::rd_kafka_AclBinding_new(
            resource,
            name.as_ptr(),
            rd::rd_kafka_ResourcePatternType_t::RD_KAFKA_RESOURCE_PATTERN_LITERAL,
            c"User:limited".as_ptr(),
            c"*".as_ptr(),
            operation,
            rd::rd_kafka_AclPermissionType_t::RD_KAFKA_ACL_PERMISSION_TYPE_ALLOW,
            ptr::null_mut(),
            0,
        );
        let queue = rd::rd_kafka_queue_new(client);
        rd::rd_kafka_CreateAcls(client, &mut acl, 1, ptr::null(), queue);
        let done = rd::rd_kafka_queue_poll(queue, -1);
        assert_eq!(rd::rd_kafka_event_error(done) as i32, 0);
        rd::rd_kafka_event_destroy(done);
        rd::rd_kafka_queue_destroy(queue);
        rd::rd_kafka_AclBinding_destroy(acl);
    }
}

#[test]
fn the_least_acls_suffice_and_each_missing_one_is_named() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    topic.send(&table.put_all(0..3).news());
    let product = Product::on(&topic.name, "on_error = 'dead-letter'");
    let access = Access::to("SASL_SSL", "SASL_SSL").login("PLAIN").with("sasl.username", "limited");
    let start = |arguments: &[&str]| access.start(&product, arguments);
    let allow_topic = |operation, name| allow(&topic, operation, RD_KAFKA_RESOURCE_TOPIC, name);
    let (group, letters) = (product.item_group(), product.item_group() + ".dead-letters");

    assert_mentions(&start(&["run"]).fail(), &[&topic.name, "Topic authorization failed", "ACLs"]);
    allow_topic(RD_KAFKA_ACL_OPERATION_DESCRIBE, &topic.name);
    assert_mentions(&start(&["run"]).fail(), &["Group authorization failed", "ACLs"]);
    allow(&topic, RD_KAFKA_ACL_OPERATION_READ, RD_KAFKA_RESOURCE_GROUP, &group);
    assert_mentions(
        &start(&["run"]).fail(),
        &["allow DescribeConfigs", "Topic authorization failed", "ACLs"],
    );
    allow_topic(RD_KAFKA_ACL_OPERATION_READ, &topic.name);
    allow_topic(RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS, &topic.name);
    assert!(!start(UNTIL_END).finish().contains("WARN"));
    assert_eq!(product.rows(), table.rows);
    start(&["replay", "item"]).finish();
    start(&["verify", "item"]).finish();

    topic.send(&[Line::new(json!({ "id": 9 }), "garbage")]);
    assert_mentions(&start(UNTIL_END).fail(), &["cannot be written", &letters]);
    allow_topic(RD_KAFKA_ACL_OPERATION_CREATE, &letters);
    allow_topic(RD_KAFKA_ACL_OPERATION_WRITE, &letters);
    start(UNTIL_END).finish();
    allow_topic(RD_KAFKA_ACL_OPERATION_READ, &letters);
    assert_mentions(&start(&["dead-letters", "list", "item"]).finish(), &["offset 3"]);
}

#[test]
fn check_names_each_missing_acl_even_on_an_empty_topic() {
    let (topic, letters) = (Topic::new(1), Topic::new(1));
    let settings = format!("on_error = 'dead-letter'\ndead_letter_topic = '{}'", letters.name);
    let product = Product::on(&topic.name, &settings);
    let access = Access::to("SASL_SSL", "SASL_SSL").login("PLAIN").with("sasl.username", "limited");
    let (check, group) = (|| access.start(&product, &["check"]), product.item_group());
    let allow_topic = |operation, name| allow(&topic, operation, RD_KAFKA_RESOURCE_TOPIC, name);
    let fixes = [
        "fix: allow Read on the topic",
        &format!("fix: allow Read on the group {group}"),
        &format!("fix: allow Write on the topic {}", letters.name),
        "failures: 3",
    ];

    assert_mentions(&check().fail(), &fixes);
    allow_topic(RD_KAFKA_ACL_OPERATION_DESCRIBE, &topic.name);
    allow_topic(RD_KAFKA_ACL_OPERATION_DESCRIBE, &letters.name);
    allow(&topic, RD_KAFKA_ACL_OPERATION_DESCRIBE, RD_KAFKA_RESOURCE_GROUP, &group);
    assert_mentions(&check().fail(), &[&fixes[..], &["fix: allow DescribeConfigs"]].concat());
    allow_topic(RD_KAFKA_ACL_OPERATION_READ, &topic.name);
    allow_topic(RD_KAFKA_ACL_OPERATION_DESCRIBE_CONFIGS, &topic.name);
    allow_topic(RD_KAFKA_ACL_OPERATION_WRITE, &letters.name);
    allow(&topic, RD_KAFKA_ACL_OPERATION_READ, RD_KAFKA_RESOURCE_GROUP, &group);
    assert_mentions(&check().finish(), &["failures: 0, warnings: 0"]);
    assert_mentions(&access.start(&product, &["status"]).fail(), &["no consumer is running"]);
}
