//! OAUTHBEARER, with tokens from a local endpoint.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{Access, WRONG, assert_no_secret};
use crate::rig::{Line, Product, Table, Topic, assert_mentions, now_ms};
use crate::support::{service, wait_for};

const LIFETIME_SECONDS: i64 = 5;

struct Endpoint {
    url: String,
    /// When the newest token expires, in milliseconds.
    expiry: Arc<Mutex<i64>>,
}

impl Endpoint {
    /// Its tokens have `claims` besides their expiry.
    fn start(claims: Value) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, expiry) =
            (format!("http://{}/token", listener.local_addr().unwrap()), Arc::default());
        let endpoint = Self { url, expiry: Arc::clone(&expiry) };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut claims = claims.clone();
                let seconds = now_ms() / 1000 + LIFETIME_SECONDS;
                (claims["exp"], *expiry.lock().unwrap()) = (seconds.into(), seconds * 1000);
                let _ = answer(&stream, &claims);
            }
        });
        endpoint
    }

    fn access(&self) -> Access {
        Access::to("SASL_SSL", "SASL_SSL")
            .with("sasl.mechanism", "OAUTHBEARER")
            .with("sasl.oauthbearer.method", "oidc")
            .with("sasl.oauthbearer.token.endpoint.url", &self.url)
            .with("sasl.oauthbearer.client.id", "shop")
            .with("sasl.oauthbearer.client.secret.file", "password")
    }
}

fn answer(mut stream: &TcpStream, claims: &Value) -> std::io::Result<()> {
    let mut request = BufReader::new(stream);
    let head = (&mut request).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let head: Vec<_> = head.collect();
    request.read_exact(&mut [0; "grant_type=client_credentials".len()])?;
    let basic = BASE64_STANDARD.encode(format!("shop:{}", service("KAFKA_PASSWORD")));
    let (status, body) = if head.contains(&format!("Authorization: Basic {basic}")) {
        let [header, claims] = [&json!({ "alg": "none" }), claims]
            .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()));
        (200, json!({ "access_token": format!("{header}.{claims}.") }))
    } else {
        (401, json!({ "error": "invalid_client", "error_description": format!("not {WRONG}") }))
    };
    write!(stream, "HTTP/1.0 {status} -\r\nContent-Type: application/json\r\n\r\n{body}")
}

fn product(topic: &str, more: &str) -> Product {
    let mut product = Product::on(topic, more);
    product.environment.push(("no_proxy".into(), "*".into()));
    product
}

#[test]
fn every_client_renews_its_token() {
    let (first, mut table) = (Topic::new(1), Table::new(1));
    let (letters, endpoint) =
        (format!("letters-{}", first.name), Endpoint::start(json!({ "sub": "reader" })));
    let settings = format!("on_error = 'dead-letter'\ndead_letter_topic = '{letters}'");
    let mut product = product(&first.name, &settings);
    product.set("PROJECTIONS__ITEM__TOPICS", format!("{0},{0}-late", first.name));
    let consumer = endpoint.access().start(&product, &["run"]);
    first.send(&table.put(1).news());
    product.await_rows(&table.rows);

    let expiry = *endpoint.expiry.lock().unwrap();
    wait_for("every token so far to expire", || now_ms() > expiry);
    // The catalog must find and describe a topic, an admin client create one, and a producer write.
    let late = Topic::named(&format!("{}-late", first.name), 1, &[]);
    first.send(&[Line::new(json!({ "id": 9 }), "garbage")]);
    late.send(&table.put(2).news());
    first.send(&table.put(3).news());
    product.await_rows(&table.rows);
    let list = endpoint.access().start(&product, &["dead-letters", "list", "item"]).finish();
    assert_mentions(&list, &["partition 0 offset 1"]);
    assert_no_secret(&consumer.output());
}

#[test]
fn a_refusal_by_the_token_endpoint_or_of_its_token_is_named() {
    let (product, secret) = (product("items", ""), "sasl.oauthbearer.client.secret.file");
    let good = Endpoint::start(json!({ "sub": "reader" }));
    let early = Endpoint::start(json!({ "sub": "reader", "iat": now_ms() / 1000 + 3600 }));
    let cases = [
        (good.access().with(secret, "wrong"), ["token endpoint answered 401", "invalid_client"]),
        // The broker's TLS port has a certificate that the system does not trust.
        (
            good.access().with(
                "sasl.oauthbearer.token.endpoint.url",
                format!("https://{}", service("KAFKA_SSL")),
            ),
            ["certificate", "https.ca.location"],
        ),
        (early.access(), ["SASL authentication error", "invalid_token"]),
    ];
    for (run, cause) in cases.map(|(access, cause)| (access.start(&product, &["run"]), cause)) {
        let output = run.fail();
        assert_mentions(&output, &cause);
        assert_no_secret(&output);
    }
}
