//! The one request of Confluent's schema registry that a consumer makes.

use std::{collections::HashMap, thread};

use anyhow::{Result, anyhow};
use serde_json::json;
use tiny_http::{Header, Response, Server};

/// Serves `GET /schemas/ids/{id}` until the process ends, and returns the registry's URL.
pub fn start(schemas: &[(u32, String)]) -> Result<String> {
    let bodies: HashMap<_, _> = schemas
        .iter()
        .map(|(id, schema)| (format!("/schemas/ids/{id}"), json!({"schema": schema})))
        .collect();
    let content_type: Header = "Content-Type: application/vnd.schemaregistry.v1+json"
        .parse()
        .expect("a well-formed header");
    let server = Server::http("127.0.0.1:0").map_err(|error| anyhow!(error))?;
    let url = format!("http://{}", server.server_addr());
    thread::spawn(move || {
        let missing = json!({"error_code": 40403, "message": "Schema not found"});
        for request in server.incoming_requests() {
            let found = request.url().split('?').next().and_then(|path| bodies.get(path));
            let response = Response::from_string(found.unwrap_or(&missing).to_string())
                .with_status_code(if found.is_some() { 200 } else { 404 })
                .with_header(content_type.clone());
            // A client that has gone needs no answer.
            let _ = request.respond(response);
        }
    });
    Ok(url)
}
