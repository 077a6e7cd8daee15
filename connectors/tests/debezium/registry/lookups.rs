//! Each registry's framings and references.

use std::sync::mpsc;

use ifnewer_connectors::{Debezium, Registry};
use serde_json::{Value, json};

use super::assert_works;
use super::server::{apicurio, confluent, serve};
use crate::support::Message;
use crate::support::fixtures::{self, BASIC, BASIC_VALUE, Framing, assert_same_as_json, connector};

#[test]
fn confluents_framings() {
    let url = serve(confluent);
    for framing in [Framing::Prefix(4), Framing::ConfluentIdHeader, Framing::ConfluentGuidHeader] {
        assert_same_as_json(BASIC, framing, &mut connector(json!({ "url": url })));
    }
}

#[test]
fn apicurios_framings() {
    for (api, ids, framing, mut settings) in [
        ("v2", "globalIds", Framing::ApicurioGlobalHeader, json!({})),
        ("v2", "contentIds", Framing::ApicurioContentHeader, json!({})),
        ("v2", "globalIds", Framing::Prefix(8), json!({})),
        ("v2", "contentIds", Framing::Prefix(4), json!({ "id": "content", "id_bytes": 4 })),
        ("v3", "contentIds", Framing::Prefix(4), json!({})),
        ("v3", "globalIds", Framing::Prefix(8), json!({ "id": "global", "id_bytes": 8 })),
        ("v3", "globalIds", Framing::ApicurioGlobalHeader, json!({})),
        ("v3", "contentIds", Framing::ApicurioContentHeader, json!({})),
    ] {
        let url = serve(move |request| apicurio(api, ids, request));
        settings["url"] = json!(format!("{url}/apis/registry/{api}/"));
        assert_same_as_json(BASIC, framing, &mut connector(settings));
    }
}

/// The schema of the values with that of their rows cut out, and the rows' schema.
fn envelope_and_row(id: u64) -> [String; 2] {
    let mut envelope: Value = serde_json::from_str(&fixtures::schema(id).unwrap()).unwrap();
    let mut row = std::mem::replace(&mut envelope["fields"][0]["type"][1], json!("Value"));
    row["namespace"] = envelope["namespace"].clone();
    [envelope.to_string(), row.to_string()]
}

#[test]
fn confluents_references_are_followed_and_keep_their_types() {
    let [envelope, row] = envelope_and_row(2);
    let references = json!([{ "name": "shop.public.items.Value", "subject": "a/b", "version": 3 }]);
    let url = serve(move |request| match &*request.path {
        "/schemas/ids/2" => {
            (200, json!({ "schema": envelope, "references": references }).to_string())
        }
        "/subjects/a%2Fb/versions/3?deleted=true" => (200, json!({ "schema": row }).to_string()),
        _ => confluent(request),
    });
    assert_same_as_json(
        "postgres-types",
        Framing::Prefix(4),
        &mut connector(json!({ "url": url })),
    );
}

#[test]
fn apicurios_references_are_followed() {
    for (api, content) in [("v2", ""), ("v3", "/content")] {
        let [envelope, row] = envelope_and_row(BASIC_VALUE);
        let reference = json!({
            "name": "shop.public.items.Value", "groupId": null, "artifactId": "row", "version": "1",
        });
        let (main, version) =
            (format!("/ids/globalIds/{BASIC_VALUE}"), "/groups/default/artifacts/row/versions/1");
        let pages = [
            (format!("{main}/references"), json!([reference]).to_string()),
            (main, envelope),
            (format!("{version}/references"), "[]".into()),
            (format!("{version}{content}"), row),
        ];
        let url = serve(move |request| {
            let page = pages.iter().find(|(path, _)| request.path.ends_with(path));
            page.map_or_else(|| apicurio(api, "globalIds", request), |page| (200, page.1.clone()))
        });
        let connector = &mut connector(json!({ "url": format!("{url}/apis/registry/{api}") }));
        assert_same_as_json(BASIC, Framing::ApicurioGlobalHeader, connector);
    }
}

#[test]
fn a_schema_is_fetched_once_for_all_connectors() {
    let (asked, paths) = mpsc::channel();
    let url = serve(move |request| {
        asked.send(request.path.clone()).unwrap();
        confluent(request)
    });
    let registry = Registry::new(&serde_json::from_value(json!({ "url": url })).unwrap()).unwrap();
    for _ in 0..2 {
        assert_works(&mut Debezium::new(Default::default(), &registry));
    }
    assert_eq!(paths.try_iter().collect::<Vec<_>>(), ["/schemas/ids/5", "/schemas/ids/1"]);
}

#[test]
fn the_folder_comes_before_the_registry() {
    let url = serve(|_| (503, String::new()));
    assert_works(&mut connector(json!({ "url": url, "folder": fixtures::folder() })));
    let empty = tempfile::tempdir().unwrap();
    assert_works(&mut connector(json!({ "url": serve(confluent), "folder": empty.path() })));
}

#[test]
fn the_registrys_own_not_found_makes_a_record_bad() {
    let apicurio = serve(|request| apicurio("v3", "contentIds", request)) + "/apis/registry/v3";
    for url in [serve(confluent), apicurio] {
        Message::new([0, 0, 0, 0, 99, 2])
            .refusal(&mut connector(json!({ "url": url })), "schema 99");
    }
}

#[test]
fn a_json_schema_is_refused_by_name() {
    let url = serve(|_| (200, json!({ "schema": "{}", "schemaType": "JSON" }).to_string()));
    Message::new(b"\0\0\0\0\x01{}").refusal(&mut connector(json!({ "url": url })), "type JSON");
}
