//! An outage never makes a record bad, and is not remembered.

use std::net::TcpListener;

use serde_json::json;
use socket2::{Domain, Socket, Type};

use super::server::{apicurio, confluent, serve, serve_on};
use super::{assert_unavailable, assert_works};
use crate::support::fixtures::connector;

#[test]
fn a_refused_connection() {
    // Bound but not listening, so that the port refuses and nobody else can take it.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let address = socket.local_addr().unwrap().as_socket().unwrap();
    let connector = &mut connector(json!({ "url": format!("http://{address}") }));
    assert_unavailable(connector);
    socket.listen(8).unwrap();
    serve_on(TcpListener::from(socket), None, confluent);
    assert_works(connector);
}

#[test]
fn error_replies() {
    let page = "<html>nginx</html>";
    let backend = r#"{"error_code":50001,"message":"Error in the backend data store"}"#;
    let wrong_path = r#"{"error_code":404,"message":"HTTP 404 Not Found"}"#;
    let replies = [(401, ""), (403, ""), (404, page), (404, wrong_path), (429, ""), (500, backend)];
    let replies = replies.into_iter().chain([(502, page), (503, ""), (200, page), (200, "")]);
    for (status, body) in replies {
        for base in ["", "/apis/registry/v3"] {
            let mut failure = Some((status, body.to_owned()));
            let url = serve(move |request| match failure.take() {
                Some(failure) => failure,
                None if base.is_empty() => confluent(request),
                None => apicurio("v3", "contentIds", request),
            });
            let connector = &mut connector(json!({ "url": url + base }));
            let cause = assert_unavailable(connector);
            assert!(status == 200 || cause.contains(&format!("HTTP {status}")), "{cause}");
            assert_works(connector);
        }
    }
}
