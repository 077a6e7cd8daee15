//! The chart's alerts and dashboard, on a real Prometheus that scrapes the consumer.

use std::collections::BTreeSet;
use std::process::Command;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::chart::{Release, items, text};
use super::{Served, fresh_table, garbage, try_request};
use crate::rig::{Product, Topic, assert_mentions};
use crate::support::{Process, eventually, free_port, service};

struct Prometheus {
    _process: Process,
    url: String,
}

impl Prometheus {
    /// The rules fire at once. `tests/deploy/alerts.yaml` has their timing.
    fn start(product: &Product, served: &Served, rules: &Value) -> Self {
        let mut rules = rules.clone();
        for rule in rules["groups"][0]["rules"].as_array_mut().unwrap() {
            rule.as_object_mut().unwrap().remove("for");
        }
        // The labels are those that the Prometheus Operator gives.
        let target = json!({ "targets": [served.address], "labels": { "namespace": "shop" } });
        let config = json!({
            "global": { "scrape_interval": "500ms", "evaluation_interval": "500ms" },
            "rule_files": [product.write("rules.yaml", rules.to_string())],
            "scrape_configs": [{ "job_name": "shop-ifnewer", "static_configs": [target] }],
        });
        product.write("prometheus.yml", config.to_string());
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(service("PROMETHEUS"));
        command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
        command.args(["--web.listen-address", &address]).current_dir(product.folder.path());
        Self { _process: Process::spawn(&mut command, ""), url: format!("http://{address}") }
    }

    fn query(&self, query: &str) -> Result<Vec<Value>, String> {
        let encoded = utf8_percent_encode(query, NON_ALPHANUMERIC);
        match try_request("GET", &format!("{}/api/v1/query?query={encoded}", self.url), None)? {
            (200, body) => Ok(items(&super::last_json(&body)["data"]["result"]).cloned().collect()),
            other => Err(format!("{query}: {other:?}")),
        }
    }

    fn await_data(&self, query: &str) {
        eventually(|| {
            let has_number = self.query(query)?.iter().any(|sample| sample["value"][1] != "NaN");
            has_number.then_some(()).ok_or(format!("no data for {query}"))
        });
    }
}

#[test]
fn every_alert_fires_for_its_cause_and_every_panel_has_data() {
    let (topic, strict, mut table) = (Topic::new(1), Topic::new(1), fresh_table(1));
    let name = crate::support::unique("late");
    let projection = |name: &str, topic: &str| {
        format!(
            "[projections.{name}]\ntopics = '{topic}'\nconnector = 'debezium'\nnamespace = 'shop'\n"
        )
    };
    let others = projection("strict", &strict.name) + &projection("late", &name);
    let mut product = Product::on(&topic.name, &format!("on_error = 'skip'\n{others}"));
    let release = Release::render(&["alerts.lagSeconds=2"]);
    let rules = &release.find("PrometheusRule", "")["spec"];
    let mut served = Served::start(&mut product);
    served.await_partitions("live", 2);
    let prometheus = Prometheus::start(&product, &served, rules);
    let mut fired = BTreeSet::new();
    let mut await_alert = |name: &'static str, labels: &str| {
        prometheus
            .await_data(&format!(r#"ALERTS{{alertname="{name}", alertstate="firing", {labels}}}"#));
        fired.insert(name);
    };

    await_alert("IfnewerNoPartitions", r#"projection="late""#);
    let late = Topic::named(&name, 1, &[]);
    let dashboard = text(&release.find("ConfigMap", "-dashboard")["data"]["ifnewer.json"]);
    let variables = [
        ("$namespace", "shop"),
        ("$job", "shop-ifnewer"),
        ("$projection", ".*"),
        ("$__rate_interval", "5m"),
    ];
    let dashboard = variables
        .iter()
        .fold(dashboard.to_owned(), |text, (name, value)| text.replace(name, value));
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    // A rate needs a scrape before the records and one after.
    for _ in 0..2 {
        topic.send(&table.put(1).news());
        prometheus.await_data(&format!("ifnewer_records_total == {}", table.log.len()));
    }
    for target in items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"])) {
        prometheus.await_data(text(&target["expr"]));
    }
    for variable in items(&dashboard["templating"]["list"]).filter(|one| one["type"] == "query") {
        let arguments = text(&variable["query"]).strip_prefix("label_values(").unwrap();
        let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
        assert!(prometheus.query(series).unwrap()[0]["metric"][label].is_string(), "{variable}");
    }
    // A new topic can cause a retry, which the rule's timing would have passed over.
    prometheus.await_data(r#"absent(ALERTS{alertname!="IfnewerRetrying"})"#);

    topic.send(&[vec![table.log[0].clone(); 200], vec![garbage(0)]].concat());
    strict.send(&[garbage(0)]);
    await_alert("IfnewerMostlyStale", r#"projection="item""#);
    await_alert("IfnewerBadRecords", r#"projection="item""#);
    await_alert("IfnewerHeldKeys", r#"projection="item", reason="skipped""#);
    await_alert("IfnewerPartitionStopped", r#"projection="strict""#);
    await_alert("IfnewerLagging", r#"projection="strict""#);

    topic.await_committed(&product.item_group());
    topic.expire_before(0, 2);
    product.redis.stop();
    await_alert("IfnewerServerDown", r#"server="redis""#);
    product.redis.restart();
    await_alert("IfnewerRetrying", r#"server="redis""#);
    await_alert("IfnewerRewound", r#"projection="item""#);
    await_alert("IfnewerIncomplete", r#"projection="item""#);
    let without_late = ["resetkeys", "~ifnewer:*", "~shop:item:*", "~shop:strict:*"];
    product.redis.run::<()>(&[&["ACL", "SETUSER", "default"][..], &without_late].concat());
    late.send(&table.log[..1]);
    await_alert("IfnewerProjectionFailed", r#"projection="late""#);
    served.process.kill();
    await_alert("IfnewerDown", r#"job="shop-ifnewer""#);

    let all = items(&rules["groups"][0]["rules"]).map(|rule| text(&rule["alert"]));
    assert_eq!(fired, all.collect());
    for name in fired {
        assert_mentions(include_str!("../../../docs/monitoring.md"), &[&format!("### {name}\n")]);
    }
}
