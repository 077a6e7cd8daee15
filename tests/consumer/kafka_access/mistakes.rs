//! Wrong settings end the process. An outage does not.

use super::relay::Relay;
use super::{Access, UNTIL_END, WRONG, assert_no_secret};
use crate::rig::{Product, Table, Topic, assert_mentions};
use crate::support::{service, wait_for};

#[test]
fn wrong_settings_end_even_a_run_and_are_named() {
    let mut product = Product::on("items", "");
    let sasl = |mechanism| Access::to("SASL_SSL", "SASL_SSL").login(mechanism);
    let tls = Access::to("SSL", "SSL");
    let cases = [
        (sasl("PLAIN").with("sasl.password.file", "wrong"), "Invalid username or password"),
        (sasl("SCRAM-SHA-512").with("sasl.password.file", "wrong"), "invalid credentials"),
        (sasl("PLAIN").with("sasl.password.file", WRONG), "cannot read the file"),
        (sasl("PLAIN").with("sasl.password.file", "empty"), "the file is empty"),
        (sasl("GSSAPI"), "GSSAPI"),
        (sasl("OAUTHBEARER"), "sasl.oauthbearer.method"),
        (Access::to("RELAYED", "SASL_SSL").login("PLAIN"), "supported mechanisms: SCRAM-SHA-256"),
        (tls.clone().with("ssl.ca.location", "stranger.pem"), "certificate verify failed"),
        (tls.clone().with("ssl.ca.location", "missing.pem"), "No such file"),
        (
            Access { brokers: tls.brokers.replace("127.0.0.1", "localhost"), ..tls }
                .with("broker.address.family", "v4"),
            "certificate verify failed",
        ),
        (Access::to("MTLS", "SSL"), "ssl.certificate.location"),
        (Access::to("BROKERS", "SSL"), "is SSL, but the broker expects PLAINTEXT"),
        (Access::to("SSL", "PLAINTEXT"), "is PLAINTEXT, but the broker expects SSL or SASL_SSL"),
        (Access::to("SASL_PLAINTEXT", "PLAINTEXT"), "the broker expects SASL_PLAINTEXT"),
        (Access::to("SASL_SSL", "SASL_PLAINTEXT").login("PLAIN"), "expects SSL or SASL_SSL"),
        (Access::to("SSL", "SASL_SSL").login("PLAIN"), "security.protocol"),
    ];
    for (run, cause) in cases.map(|(access, cause)| (access.start(&product, &["run"]), cause)) {
        let output = run.fail();
        assert_mentions(&output, &[cause, "kafka.properties"]);
        assert_no_secret(&output);
    }

    product.set("KAFKA__PROPERTIES__SASL_PASSWORD", WRONG);
    assert_mentions(&sasl("PLAIN").start(&product, &["run"]).fail(), &["not both"]);
    product.set("KAFKA__BROKERS", "127.0.0.1:9o92");
    assert_mentions(&product.start(&["run"]).fail(), &["IFNEWER_KAFKA__BROKERS", "port"]);
}

#[test]
fn closed_ports_and_broken_handshakes_are_outages() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    topic.send(&table.put(1).news());
    let product = Product::on(&topic.name, "");
    // Bound, so that nothing else takes it, but not listening.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let relay = Relay::before(&service("KAFKA_RELAYED"));
    relay.break_handshakes();
    let access = Access::to("RELAYED", "SASL_SSL")
        .login("SCRAM-SHA-256")
        .with("reconnect.backoff.ms", 50)
        .with("reconnect.backoff.max.ms", 200);
    let at = |brokers: String| Access { brokers, ..access.clone() };

    let without_sasl = Access::to("SASL_SSL", "SSL").start(&product, &["run"]);
    let mut consumer = at(relay.address.clone()).start(&product, &["run"]);
    let commands = [
        (closed.local_addr().unwrap().to_string(), "Connection refused"),
        (relay.address.clone(), "is unavailable"),
    ];
    for (command, cause) in
        commands.map(|(brokers, cause)| (at(brokers).start(&product, UNTIL_END), cause))
    {
        let output = command.fail();
        assert_mentions(output.lines().next().unwrap(), &[cause, "retrying"]);
        assert_mentions(output.lines().last().unwrap(), &[cause, "is unavailable"]);
    }
    without_sasl.await_output("if it expects SASL_SSL");
    consumer.assert_running();
    relay.lead_to(&service("KAFKA_RELAYED"));
    product.await_rows(&table.rows);

    // Once it has been let in, not even a refusal ends it.
    relay.lead_to(&service("KAFKA_MTLS"));
    wait_for("the catalog to be refused", || {
        let output = consumer.output();
        output.lines().any(|line| line.contains("is unavailable") && line.contains("alert"))
    });
    relay.lead_to(&service("KAFKA_RELAYED"));
    topic.send(&table.put(2).news());
    product.await_rows(&table.rows);
    assert_no_secret(&consumer.output());
}
