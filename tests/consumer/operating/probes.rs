use std::process::Command;
use std::time::Instant;

use rdkafka::mocking::MockCluster;

use super::{Served, fresh_table, run_with_newer_protocol};
use crate::rig::{Line, Product, Topic, assert_mentions};
use crate::support::{Process, unique, wait_for};

const POLL_INTERVAL: &str = "KAFKA__PROPERTIES__MAX_POLL_INTERVAL_MS";

#[test]
fn outages_make_it_unready_and_never_unhealthy() {
    let kafka = MockCluster::new(1).unwrap();
    kafka.create_topic("items", 1, 1).unwrap();
    let mut product = Product::on("items", "");
    product.set("KAFKA__BROKERS", kafka.bootstrap_servers()).set(POLL_INTERVAL, 3000).redis.stop();
    let served = Served::start(&mut product);
    let sit_out = |server: &str, seconds| {
        let began = Instant::now();
        wait_for("the outage to have lasted", || {
            assert_eq!(served.get("/healthz").0, 200);
            served.sum("server_up", &[("server", server)]) == Some(0.0)
                && served.get("/readyz") == (503, format!("{server} does not answer\n"))
                && began.elapsed().as_secs() >= seconds
        });
    };
    sit_out("redis", 0);
    product.redis.restart();
    served.await_answer("/readyz", 200, "ok");
    assert_eq!(served.sum("server_up", &[]), Some(2.0));

    kafka.broker_down(1).unwrap();
    sit_out("kafka", 4);
    served.await_sum("retries_total", &[("server", "kafka")], |sum| sum > 0.0);
    kafka.broker_up(1).unwrap();
    served.await_answer("/readyz", 200, "ok");
    product.redis.stop();
    sit_out("redis", 4);
}

#[test]
fn it_is_ready_once_a_topic_exists_and_unhealthy_once_it_is_stuck() {
    let name = unique("items");
    let mut product = Product::on(&name, "[registry]\nfolder = '.'");
    let served = Served::start(product.set(POLL_INTERVAL, 3000));
    served.await_answer("/readyz", 503, "none of the topics exists");
    let topic = Topic::named(&name, 1, &[]);
    served.await_answer("/readyz", 200, "ok");

    // Opening a pipe that nobody writes to never returns.
    let schema = product.folder.path().join("1.avsc");
    Process::spawn(Command::new("mkfifo").arg(schema), "").finish();
    topic.send(&[Line::new("1", "\0\0\0\0\x01\x02")]);
    served.await_answer("/healthz", 503, "item has been stuck");
    assert_eq!(served.get("/readyz").0, 503);
}

/// Or a rollout that adds a pod before it removes one would never end.
#[test]
fn a_member_that_gets_no_partition_is_ready_under_both_protocols() {
    let topic = Topic::new(1);
    let classic: fn(&Product) -> Process = |product| product.start(&["run"]);
    for run in [classic, run_with_newer_protocol] {
        let mut product = Product::on(&format!("{}*", topic.name), "");
        let first = Served::start_by(&mut product, run);
        first.await_partitions("live", 1);
        Served::start_by(&mut product, run).await_answer("/readyz", 200, "ok");
    }
}

#[test]
fn a_port_is_opened_only_by_run_and_only_with_listen() {
    let (topic, mut table) = (Topic::new(1), fresh_table(1));
    topic.send(&table.put(1).news());
    let mut product = Product::on(&topic.name, "");
    let plain = product.start(&["run"]);
    product.await_rows(&table.rows);
    assert_eq!(listening_sockets(&plain), 0);

    let served = Served::start(&mut product);
    assert_eq!(listening_sockets(&served.process), 1);
    product.set("HTTP__LISTEN", &served.address).start(&["get", "item", "1"]).finish();
    assert_mentions(&product.start(&["run"]).fail(), &[&served.address, "http.listen", "in use"]);
    assert_mentions(&product.set("HTTP__LISTEN", "9464").start(&["run"]).fail(), &["http.listen"]);
}

fn listening_sockets(process: &Process) -> usize {
    let folder = format!("/proc/{}", process.id());
    let files = std::fs::read_dir(format!("{folder}/fd")).unwrap().flatten();
    let own: Vec<_> = files.filter_map(|file| file.path().read_link().ok()).collect();
    let tables = ["tcp", "tcp6"]
        .map(|name| std::fs::read_to_string(format!("{folder}/net/{name}")).unwrap_or_default());
    let sockets = tables.iter().flat_map(|table| table.lines().skip(1));
    let sockets = sockets.map(|line| line.split_whitespace().collect::<Vec<_>>());
    sockets
        .filter(|it| it[3] == "0A" && own.contains(&format!("socket:[{}]", it[9]).into()))
        .count()
}
