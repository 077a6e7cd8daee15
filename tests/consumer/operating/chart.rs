//! What the chart renders, run as a kubelet would. `scripts/check-deploy` has the API server's view.

use std::path::Path;
use std::process::Command;

use config::{FileFormat, Format as _};
use serde_json::{Value, json};

use super::{fresh_table, try_request};
use crate::rig::{Product, Topic, assert_mentions};
use crate::support::{Process, eventually, free_port, service};

/// With everything that the chart can make, and these `--set` values.
fn template(values: &[&str]) -> Process {
    let mut command = Command::new(service("HELM"));
    command.args(["template", "shop", "helm", "--namespace", "shop"]);
    command.args(["-f", "tests/deploy/least.yaml", "-f", "tests/deploy/most.yaml"]);
    command.args(values.iter().flat_map(|value| ["--set", value]));
    Process::spawn(command.current_dir(env!("CARGO_MANIFEST_DIR")), "")
}

pub(super) struct Release(Vec<Value>);

impl Release {
    pub(super) fn render(values: &[&str]) -> Self {
        let parse = |text| {
            let table = FileFormat::Yaml.parse(None, text).unwrap();
            config::Value::new(None, table).try_deserialize().unwrap()
        };
        let manifests = template(values).finish();
        Self(
            manifests
                .split("---\n# Source")
                .skip(1)
                .map(|it| parse(it.split_once('\n').unwrap().1))
                .collect(),
        )
    }

    /// The object of this kind whose name is the release's, and then `suffix`.
    pub(super) fn find(&self, kind: &str, suffix: &str) -> &Value {
        let is_it = |object: &&Value| {
            let rest = object["metadata"]["name"].as_str().unwrap().strip_prefix("shop-ifnewer");
            object["kind"] == kind && (kind == "Job" || rest == Some(suffix))
        };
        self.0.iter().find(is_it).unwrap()
    }

    fn pod(&self, kind: &str) -> &Value {
        &self.find(kind, "")["spec"]["template"]
    }

    /// Lays the pod's volumes out under `root`, and starts its container.
    fn start(&self, kind: &str, root: &Path, secrets: &Value, arguments: &[&str]) -> Process {
        let pod = &self.pod(kind)["spec"];
        let container = &pod["containers"][0];
        let within = |path: &str| format!("{}{path}", root.display());
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["volumes"]).find(|one| one["name"] == mount["name"]).unwrap();
            let files = match volume["secret"]["secretName"].as_str() {
                Some(name) => &secrets[name],
                None if volume["configMap"]["name"] == "shop-ifnewer" => {
                    &self.find("ConfigMap", "")["data"]
                }
                None => &json!({}),
            };
            let folder = within(text(&mount["mountPath"]));
            std::fs::create_dir_all(&folder).unwrap();
            for (name, content) in files.as_object().unwrap() {
                std::fs::write(format!("{folder}/{name}"), text(content)).unwrap();
            }
        }
        let mut command = Command::new(env!("CARGO_BIN_EXE_ifnewer"));
        for variable in items(&container["env"]) {
            let source = &variable["valueFrom"]["secretKeyRef"];
            let value = match variable["value"].as_str() {
                Some(path) if path.starts_with('/') => within(path),
                Some(value) => value.into(),
                None => text(&secrets[text(&source["name"])][text(&source["key"])]).into(),
            };
            command.env(text(&variable["name"]), value);
        }
        match arguments {
            [] => command.args(items(&container["args"]).map(text)),
            _ => command.args(arguments),
        };
        Process::spawn(command.current_dir(root), "")
    }
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[test]
fn the_rendered_pods_run_answer_their_probes_and_replay() {
    let (items_topic, users, mut table) = (Topic::new(1), Topic::new(1), fresh_table(1));
    items_topic.send(&table.put_all(0..3).news());
    users.send(&table.log);
    let product = Product::with("");
    let release = Release::render(&[
        &format!("port={}", free_port()),
        &format!("config.kafka.brokers={}", service("KAFKA_BROKERS")),
        &format!("config.kafka.group={}", product.group),
        &format!("config.projections.item.topics={}", items_topic.name),
        &format!("config.projections.user.topics={}", users.name),
    ]);
    let secrets =
        json!({ "redis": { "url": product.redis.url() }, "ifnewer-admin": { "token": "t0" } });
    let start = |kind, folder: &str, arguments: &[&str]| {
        release.start(kind, &product.folder.path().join(folder), &secrets, arguments)
    };
    let mut consumer = start("Deployment", "consumer", &[]);
    let container = &release.pod("Deployment")["spec"]["containers"][0];
    let get = |port: &Value, path: &str, token| {
        let port = items(&container["ports"]).find(|one| one["name"] == *port).unwrap();
        let url = format!("http://127.0.0.1:{}{path}", port["containerPort"]);
        eventually(|| match try_request("GET", &url, token)? {
            (200, body) => Ok(body),
            other => Err(format!("{url}: {other:?}")),
        })
    };
    for probe in ["livenessProbe", "readinessProbe"].map(|name| &container[name]["httpGet"]) {
        get(&probe["port"], text(&probe["path"]), None);
    }
    product.await_rows(&table.rows);
    product.await_rows_at("007:user:v1:", &table.rows);

    let port = &release.find("Service", "")["spec"]["ports"][0];
    let endpoint = &release.find("ServiceMonitor", "")["spec"]["endpoints"][0];
    assert_eq!(endpoint["port"], port["name"]);
    assert_mentions(
        &get(&port["targetPort"], text(&endpoint["path"]), None),
        &["ifnewer_lag_seconds"],
    );
    get(&port["targetPort"], "/keys/item/1", Some("t0"));

    let triggers = items(&release.find("ScaledObject", "")["spec"]["triggers"]);
    for (trigger, topic) in triggers.zip([&items_topic, &users]) {
        assert_eq!(trigger["metadata"]["bootstrapServers"], service("KAFKA_BROKERS"));
        topic.await_committed(text(&trigger["metadata"]["consumerGroup"]));
    }
    start("Deployment", "exec", &["purge", "item", "1", "--yes"]).finish();
    assert_mentions(&start("Job", "job", &[]).finish(), &["3 records: 1 written"]);
    start("Deployment", "exec", &["verify", "item"]).finish();
    consumer.signal("TERM");
    consumer.finish();
}

#[test]
fn a_change_of_configuration_restarts_the_pods_and_selectors_leave_the_job_out() {
    let release = Release::render(&[]);
    let pod_with = |value| Release::render(&[value]).pod("Deployment").clone();
    assert_ne!(pod_with("config.projections.item.ttl=1h"), *release.pod("Deployment"));
    assert_ne!(pod_with(r"files.1\.avsc=long"), *release.pod("Deployment"));
    assert_eq!(pod_with("replay.rate=5"), *release.pod("Deployment"));

    let selects = |selector: &Value, object: &Value| {
        let labels = &object["metadata"]["labels"];
        selector.as_object().unwrap().iter().all(|(name, value)| labels[name] == *value)
    };
    let selector = |kind| &release.find(kind, "")["spec"]["selector"];
    for selector in [selector("Service"), &selector("PodDisruptionBudget")["matchLabels"]] {
        assert!(
            selects(selector, release.pod("Deployment")) && !selects(selector, release.pod("Job"))
        );
    }
    assert!(selects(&selector("ServiceMonitor")["matchLabels"], release.find("Service", "")));
}

#[test]
fn mistakes_in_the_values_are_refused_by_name() {
    for (value, words) in [
        ("replica=3", "replica"),
        ("image.repository=", "/image/repository"),
        ("terminationGracePeriodSeconds=5", "terminationGracePeriodSeconds"),
        ("config.redis.url=redis://:hunter2@redis", "config.redis.url holds a secret"),
        (r"config.kafka.properties.sasl\.password=hunter2", "sasl.password holds a secret"),
        ("replay.projection=iten", "config.projections has no iten"),
        ("alerts.disabled={Lagging}", "there is no alert Lagging"),
    ] {
        let output = template(&[value]).fail();
        assert!(output.contains(words) && !output.contains("hunter2"), "{value}: {output}");
    }
}

#[test]
fn the_compose_files_configuration_is_valid() {
    let config = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/compose/ifnewer.toml");
    Product::with("").start_with(config, &["check", "--offline"]).finish();
}
