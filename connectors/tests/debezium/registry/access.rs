//! Credentials and TLS.

use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use ifnewer_connectors::Registry;
use rcgen::{CertifiedKey, KeyPair};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde_json::json;
use tempfile::TempDir;

use super::server::{confluent, serve, serve_on};
use super::{assert_unavailable, assert_works};
use crate::support::SECRET;
use crate::support::fixtures::connector;

fn guarded(authorization: &'static str) -> String {
    serve(move |request| match request.authorization.as_deref() == Some(authorization) {
        true => confluent(request),
        false => (401, String::new()),
    })
}

#[test]
fn basic_authentication_from_settings_or_the_url() {
    let url = guarded("Basic YW5uOnBAc3M=");
    assert_works(&mut connector(json!({ "url": url, "username": "ann", "password": "p@ss" })));
    assert_works(&mut connector(json!({ "url": url.replace("//", "//ann:p%40ss@") })));
}

#[test]
fn a_bearer_token() {
    assert_works(&mut connector(json!({ "url": guarded("Bearer abc"), "token": "abc" })));
}

#[test]
fn wrong_credentials_are_an_outage_that_does_not_show_them() {
    let url = guarded("Bearer abc");
    for settings in [
        json!({ "url": url.replace("//", &format!("//ann:{SECRET}@")) }),
        json!({ "url": url, "token": SECRET }),
    ] {
        let cause = assert_unavailable(&mut connector(settings));
        assert!(cause.contains("registry.token") && !cause.contains(SECRET), "{cause}");
    }
}

/// A self-signed certificate for the loopback address, also in files.
struct Identity {
    pair: CertifiedKey<KeyPair>,
    cert_file: PathBuf,
    key_file: PathBuf,
    _folder: TempDir,
}

impl Identity {
    fn new() -> Self {
        let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let [cert_file, key_file] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name));
        std::fs::write(&cert_file, pair.cert.pem()).unwrap();
        std::fs::write(&key_file, pair.signing_key.serialize_pem()).unwrap();
        Self { pair, cert_file, key_file, _folder: folder }
    }

    /// Starts a registry that shows this identity, and demands that of `client`.
    fn serve(&self, client: Option<&Self>) -> String {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            let mut roots = RootCertStore::empty();
            roots.add(client.pair.cert.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap()
        });
        let key = self.pair.signing_key.serialize_der().try_into().unwrap();
        let config =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_client_cert_verifier(verifier);
        let config = config.with_single_cert(vec![self.pair.cert.der().clone()], key).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        format!("https://{}", serve_on(listener, Some(Arc::new(config)), confluent))
    }
}

#[test]
fn only_a_trusted_server_is_believed() {
    let (server, stranger) = (Identity::new(), Identity::new());
    let url = server.serve(None);
    assert_works(&mut connector(json!({ "url": url, "ca_file": server.cert_file })));
    for settings in [json!({ "url": url }), json!({ "url": url, "ca_file": stranger.cert_file })] {
        let cause = assert_unavailable(&mut connector(settings));
        assert!(cause.contains("certificate"), "{cause}");
    }
}

#[test]
fn a_client_certificate() {
    let (server, client) = (Identity::new(), Identity::new());
    let mut settings = json!({ "url": server.serve(Some(&client)), "ca_file": server.cert_file });
    assert_unavailable(&mut connector(settings.clone()));
    settings["cert_file"] = json!(client.cert_file);
    settings["key_file"] = json!(client.key_file);
    assert_works(&mut connector(settings));
}

#[test]
fn wrong_settings_are_named_at_the_start() {
    let (url, own, other) = (serve(confluent), Identity::new(), Identity::new());
    let with_key = |key| json!({ "url": url, "cert_file": own.cert_file, "key_file": key });
    for (settings, name) in [
        (json!({ "url": format!("ann:{SECRET}@127.0.0.1") }), "url"),
        (json!({ "url": url, "token": SECRET, "username": "ann" }), "token"),
        (json!({ "url": url, "token": format!("{SECRET}\nmore") }), "token"),
        (json!({ "url": url, "ca_file": own.key_file }), "ca_file"),
        (json!({ "url": url, "cert_file": own.cert_file }), "cert_file"),
        (with_key(&own.cert_file), "key_file"),
        (with_key(&other.key_file), "key_file"),
        (json!({ "url": url, "id_bytes": 5 }), "id_bytes"),
        (json!({ "folder": own.cert_file }), "folder"),
    ] {
        let error = Registry::new(&serde_json::from_value(settings).unwrap()).err().expect(name);
        assert_eq!(error.setting, name, "{error}");
        assert!(!error.problem.contains(SECRET), "{error}");
    }
}
