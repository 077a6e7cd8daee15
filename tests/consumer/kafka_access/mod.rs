//! TLS, SASL and ACLs against the real broker, and what wrong settings do.

mod acls;
mod mistakes;
mod oauth;
mod relay;

use std::path::Path;

use crate::rig::{Product, Table, Topic};
use crate::support::{Process, service, unique};

/// A listener of the broker, and the `[kafka.properties]` to reach it with.
#[derive(Clone)]
struct Access {
    brokers: String,
    properties: Vec<(&'static str, String)>,
}

impl Access {
    /// `listener` is the end of a variable's name.
    fn to(listener: &str, protocol: &str) -> Self {
        let access =
            Self { brokers: service(&format!("KAFKA_{listener}")), properties: Vec::new() };
        access.with("security.protocol", protocol).with("ssl.ca.location", "ca.pem")
    }

    fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.properties.retain(|(other, _)| *other != name);
        self.properties.push((name, value.to_string()));
        self
    }

    fn login(self, mechanism: &str) -> Self {
        self.with("sasl.mechanism", mechanism)
            .with("sasl.username", "reader")
            .with("sasl.password.file", "password")
    }

    /// The configuration is in a folder that is not the current one, with the files that it names.
    fn start(&self, product: &Product, arguments: &[&str]) -> Process {
        let folder = product.folder.path().join(unique("settings"));
        std::fs::create_dir(&folder).unwrap();
        for name in ["ca.pem", "client.pem", "client.key"] {
            let source = Path::new(&service("KAFKA_CERTIFICATES")).join(name);
            std::fs::copy(source, folder.join(name)).unwrap();
        }
        let stranger = rcgen::generate_simple_self_signed(["stranger".into()]).unwrap();
        let properties: String =
            self.properties.iter().map(|(name, value)| format!("{name} = '{value}'\n")).collect();
        let config = format!(
            "[kafka]\nbrokers = '{}'\ngroup = '{}'\n[kafka.properties]\n{properties}[redis]\nurl = '{}'\n{}",
            self.brokers,
            product.group,
            product.redis.url(),
            product.tables
        );
        for (name, text) in [
            ("password", service("KAFKA_PASSWORD") + "\r\n"),
            ("wrong", format!("{WRONG}\n")),
            ("empty", "\n".into()),
            ("stranger.pem", stranger.cert.pem()),
            ("ifnewer.toml", config),
        ] {
            std::fs::write(folder.join(name), text).unwrap();
        }
        product.start_with(folder.join("ifnewer.toml"), arguments)
    }
}

const WRONG: &str = "hunter2";
const UNTIL_END: &[&str] = &["run", "--until-end"];

#[track_caller]
fn assert_no_secret(output: &str) {
    assert!(!output.contains(WRONG) && !output.contains(&service("KAFKA_PASSWORD")), "{output}");
}

#[test]
fn tls_mutual_tls_plain_and_scram_bring_records_to_redis() {
    let (topic, mut table) = (Topic::new(2), Table::new(2));
    topic.send(&table.put_all(0..20).news());
    let mut ways = vec![
        Access::to("SSL", "SSL"),
        Access::to("MTLS", "ssl")
            .with("ssl.certificate.location", "client.pem")
            .with("ssl.key.location", "client.key"),
        Access::to("BROKERS", "PLAINTEXT").with("ssl.ca.location", "probe"),
    ];
    for protocol in ["SASL_PLAINTEXT", "SASL_SSL"] {
        let mechanisms = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
        ways.extend(mechanisms.map(|mechanism| Access::to(protocol, protocol).login(mechanism)));
    }
    let runs = ways.iter().map(|access| {
        let product = Product::on(&topic.name, "");
        (access.start(&product, UNTIL_END), product)
    });
    for (run, product) in runs.collect::<Vec<_>>() {
        run.finish();
        assert_eq!(product.rows(), table.rows);
    }
}

#[test]
fn a_variable_names_the_password_file_and_debug_logs_hold_no_secret() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    topic.send(&table.put(1).news());
    let mut product = Product::on(&topic.name, "");
    product.write("secret.txt", service("KAFKA_PASSWORD") + "\n");
    product.set("KAFKA__PROPERTIES__SASL_PASSWORD_FILE", "secret.txt");
    product.environment.push(("RUST_LOG".into(), "debug".into()));
    let access = Access::to("SASL_SSL", "SASL_SSL").login("PLAIN").with("debug", "all");
    let output = access.with("sasl.password.file", "wrong").start(&product, UNTIL_END).finish();
    assert!(output.contains("librdkafka"));
    assert_no_secret(&output);
    assert_eq!(product.rows(), table.rows);
}
