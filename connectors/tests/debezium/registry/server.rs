//! A local HTTP server, and the replies that the registries document.

use std::io::{self, BufRead as _, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::json;

use crate::support::fixtures;

pub struct Request {
    pub path: String,
    pub authorization: Option<String>,
}

/// A status and a body.
pub type Reply = (u16, String);

/// Serves on a free port until the tests end, and returns the URL.
pub fn serve(reply: impl FnMut(&Request) -> Reply + Send + 'static) -> String {
    format!("http://{}", serve_on(TcpListener::bind("127.0.0.1:0").unwrap(), None, reply))
}

pub fn serve_on(
    listener: TcpListener,
    tls: Option<Arc<ServerConfig>>,
    mut reply: impl FnMut(&Request) -> Reply + Send + 'static,
) -> SocketAddr {
    let address = listener.local_addr().unwrap();
    let mut accept = move |stream: TcpStream| match &tls {
        Some(tls) => {
            let connection = ServerConnection::new(tls.clone()).unwrap();
            answer(StreamOwned::new(connection, stream), &mut reply)
        }
        None => answer(stream, &mut reply),
    };
    // A failed handshake is the client's to report.
    thread::spawn(move || listener.incoming().for_each(|stream| drop(accept(stream.unwrap()))));
    address
}

fn answer(mut stream: impl Read + Write, reply: impl FnOnce(&Request) -> Reply) -> io::Result<()> {
    let lines = BufReader::new(&mut stream).lines();
    let head = lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head: Vec<_> = head.collect::<Result<_, _>>()?;
    let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default().into();
    let authorization = (head.iter().filter_map(|line| line.split_once(": ")))
        .find_map(|(name, value)| name.eq_ignore_ascii_case("authorization").then(|| value.into()));
    let (status, body) = reply(&Request { path, authorization });
    let length = body.len();
    let head = format!("HTTP/1.1 {status} -\r\nContent-Length: {length}\r\nConnection: close");
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    stream.flush()
}

/// Confluent's API over the fixtures' schemas.
pub fn confluent(request: &Request) -> Reply {
    let id = match request.path.rsplit_once('/') {
        Some(("/schemas/ids", id)) => id.parse().unwrap(),
        Some(("/schemas/guids", guid)) => guid.parse::<uuid::Uuid>().unwrap().as_u64_pair().1,
        _ => {
            return (
                404,
                json!({ "error_code": 404, "message": "HTTP 404 Not Found" }).to_string(),
            );
        }
    };
    match fixtures::schema(id) {
        Some(schema) => (200, json!({ "schema": schema }).to_string()),
        None => (404, json!({ "error_code": 40403, "message": "Schema not found" }).to_string()),
    }
}

/// Apicurio's API over the same schemas, under one kind of id only: `globalIds` or `contentIds`.
pub fn apicurio(api: &str, ids: &str, request: &Request) -> Reply {
    let rest = request.path.strip_prefix(&format!("/apis/registry/{api}/ids/{ids}/"));
    match rest.map(|rest| (rest.ends_with("/references"), rest.parse().ok())) {
        Some((true, _)) => (200, "[]".into()),
        Some((_, Some(id))) if let Some(schema) = fixtures::schema(id) => (200, schema),
        _ => (404, json!({ "error_code": 404, "name": "ArtifactNotFoundException" }).to_string()),
    }
}
