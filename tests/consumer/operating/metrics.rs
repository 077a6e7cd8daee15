use std::process::Command;

use super::{Served, fresh_table, garbage};
use crate::rig::{Product, Proxy, Table, Topic, assert_mentions};
use crate::support::{Process, eventually, service};

#[test]
fn counters_start_at_zero_and_count_outcomes_live_records_and_dead_letters() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    topic.send(&table.put_all(0..5).news());
    let mut product = Product::on(&topic.name, "on_error = 'dead-letter'");
    product.redis.stop();
    let served = Served::start(&mut product);
    for name in ["records_total", "live_records_total", "rewinds_total", "dead_letters_total"] {
        assert_eq!(served.sum(name, &[("projection", "item")]), Some(0.0), "{name}");
    }
    assert_eq!(served.sum("retries_total", &[("server", "kafka")]), Some(0.0));
    served.await_sum("retries_total", &[("server", "redis")], |sum| sum > 0.0);

    product.redis.restart();
    topic.await_committed(&product.item_group());
    served.await_partitions("live", 1);
    // The backlog was ten minutes old.
    assert_eq!(served.sum("live_records_total", &[]), Some(0.0));
    assert_eq!(served.sum("source_delay_seconds_bucket", &[("le", "60")]), Some(0.0));
    assert!(served.sum("source_delay_seconds_bucket", &[("le", "3600")]) > Some(0.0));

    let repeat = table.log[0].clone();
    table.clock_ms = crate::rig::now_ms();
    topic.send(&[table.put(0).put(7).delete(1).news(), vec![repeat, garbage(0)]].concat());
    topic.await_committed(&product.item_group());
    let counts = |name| {
        ["written", "deleted", "stale", "passed_over", "bad"]
            .map(|outcome| served.sum(name, &[("outcome", outcome)]).unwrap())
    };
    assert_eq!(counts("records_total"), [7.0, 1.0, 1.0, 1.0, 1.0]);
    assert_eq!(counts("live_records_total"), [2.0, 1.0, 1.0, 1.0, 1.0]);
    assert_eq!(served.sum("dead_letters_total", &[]), Some(1.0));
    for name in ["batch_duration_seconds_count", "redis_duration_seconds_count"] {
        assert!(served.sum(name, &[]) >= Some(2.0), "{name}");
    }

    product.redis.run::<()>(&["FLUSHALL"]);
    served.await_sum("rewinds_total", &[], |sum| sum == 1.0);
    product.await_rows(&table.rows);
    served.await_partitions("live", 1);
    assert_eq!(counts("live_records_total"), [2.0, 1.0, 1.0, 1.0, 1.0], "a rebuild is not live");

    let text = served.get("/metrics").1;
    Process::spawn(Command::new(service("PROMTOOL")).args(["check", "metrics"]), &text).finish();
    let manual = include_str!("../../../docs/monitoring.md");
    let names = text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next());
    assert_mentions(manual, &names.collect::<Vec<_>>());
}

#[test]
fn lag_grows_while_redis_is_away_and_a_revoked_partition_is_no_longer_reported() {
    let (topic, mut table) = (Topic::new(2), fresh_table(2));
    let mut product = Product::on(&topic.name, "");
    let proxy = Proxy::to(product.redis.address());
    let first =
        Served::start(product.set("REDIS__URL", format!("redis://127.0.0.1:{}", proxy.port)));
    first.await_partitions("live", 2);

    proxy.cut();
    topic.send(&table.put(1).put(3).put(5).news());
    first.await_sum("lag_records", &[("partition", "1")], |lag| lag == 3.0);
    first.await_sum("lag_seconds", &[("partition", "1")], |lag| (1.0..90.0).contains(&lag));
    assert_eq!(first.sum("lag_seconds", &[("partition", "0")]), Some(0.0));
    proxy.mend();
    first.await_sum("lag_records", &[("topic", &topic.name)], |lag| lag == 0.0);
    assert_eq!(first.sum("lag_seconds", &[]), Some(0.0));

    let second = Served::start(&mut product);
    second.await_partitions("live", 1);
    let reported = |served: &Served| {
        ["0", "1"].map(|number| served.sum("lag_records", &[("partition", number)]).is_some())
    };
    eventually(|| match (reported(&first), reported(&second)) {
        ([true, false], [false, true]) | ([false, true], [true, false]) => Ok(()),
        both => Err(format!("{both:?}")),
    });
}

#[test]
fn a_projections_name_stays_text_in_a_label() {
    let topic = Topic::new(1);
    let mut product = Product::with(&format!(
        "[projections.'a\\\"b']\ntopics = '{}'\nconnector = 'debezium'\nnamespace = 's'\nentity = 'e'",
        topic.name
    ));
    let served = Served::start(&mut product);
    for name in ["records_total", "partitions"] {
        assert!(served.sum(name, &[("projection", r#"a\\\"b"#)]).is_some(), "{name}");
    }
}
