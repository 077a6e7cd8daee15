//! What the built-in connectors declare to the framework.

use ifnewer_connectors::{
    BuiltInVisitor, Capabilities, Connector, Events, Fold, Record, Registry, SampledRecord,
    SettingError, VersionKind, visit_built_in,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::support::{connector, envelope};

fn events(settings: Value) -> Events {
    Events::new(serde_json::from_value(settings).unwrap(), &Registry::default()).unwrap()
}

#[test]
fn the_kind_of_version_and_the_order_follow_the_settings() {
    use VersionKind::{Log, Number};
    for (capabilities, kind, is_ordered) in [
        (connector(json!({})).capabilities(), Log, true),
        (connector(json!({ "version": "revision" })).capabilities(), Number, false),
        (events(json!({})).capabilities(), Log, false),
        (events(json!({ "version": ["kafka.offset"] })).capabilities(), Log, false),
        (events(json!({ "version": "value.seq" })).capabilities(), Number, false),
        (events(json!({ "preset": "cloudevents" })).capabilities(), Number, false),
        (events(json!({ "preset": "outbox" })).capabilities(), Log, false),
    ] {
        assert_eq!((capabilities.version_kind, capabilities.is_ordered), (Some(kind), is_ordered));
    }
}

#[test]
fn patches_may_feed_a_cache_but_a_fold_over_them_may_not() {
    let patches = events(json!({ "patch": true }));
    assert!(patches.capabilities().can_fold_in_cache);
    let fold = Fold::new(patches, |_: Option<Value>, event: Value| Ok::<_, String>(Some(event)));
    assert_eq!(fold.capabilities(), Capabilities::default());
}

#[test]
fn the_built_in_connectors_keep_the_roles_that_stored_digests_depend_on() {
    struct Names(Vec<&'static str>);

    impl BuiltInVisitor for Names {
        fn visit<Settings: DeserializeOwned, C: Connector>(
            &mut self,
            name: &'static str,
            new: fn(Settings, &Registry) -> Result<C, SettingError>,
        ) {
            let settings = serde_json::from_value(json!({})).unwrap();
            let roles = new(settings, &Registry::default()).unwrap().setting_roles();
            assert_eq!(roles.define_version, ["version", "preset"], "{name}");
            assert_eq!(roles.leave_rows_unchanged, ["max_future"], "{name}");
            assert_eq!(roles.keyed_by_column, ["types"], "{name}");
            self.0.push(name);
        }
    }
    let mut names = Names(Vec::new());
    visit_built_in(&mut names);
    assert_eq!(names.0, ["debezium", "events"]);
}

#[test]
fn the_inspector_reports_a_placeholder_only_if_the_change_is_a_merge() {
    let row = json!({ "id": 1, "body": "__debezium_unavailable_value" });
    let value = envelope("u", Value::Null, row);
    let mut sampled = SampledRecord::new(Record::new(0, None, Some(&value)));
    let mut inspector = connector(json!({ "values": "raw" })).inspector().unwrap();
    assert_eq!(inspector.inspect(&[]), None);
    assert_eq!(inspector.inspect(&[sampled]), Some(Vec::new()));

    sampled.is_merge = true;
    let [finding] = inspector.inspect(&[sampled]).unwrap().try_into().unwrap();
    assert_eq!(finding.column.as_deref(), Some("body"));
    assert!(finding.fix.contains("REPLICA IDENTITY FULL"), "{finding:?}");
}

#[test]
fn a_constructors_text_becomes_a_setting_error_and_is_displayed_unchanged() {
    for (text, setting) in [("limit: it is over 5: lower it", "limit"), ("no file: a.txt", "")] {
        let error = SettingError::from(text.to_owned());
        assert_eq!(error.setting, setting);
        assert_eq!(String::from(error), text);
    }
}
