//! New changes are written while a rebuild or a sweep is under way.

use crate::rig::{Product, Table, Topic};
use crate::support::wait_for;

fn exists(product: &Product, key: &str) -> bool {
    product.redis.run(&["EXISTS", key])
}

#[test]
fn a_new_change_does_not_wait_for_a_rebuild() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let body = "x".repeat(50_000);
    topic.send(&(0..1500).fold(&mut table, |table, id| table.put_body(id, &body)).news());
    product.until_end().finish();
    product.redis.run::<()>(&["FLUSHALL"]);

    let _consumer = product.start(&["run"]);
    // Redis takes writes only between these pauses, so that the rebuild lasts.
    let slowly_until = |key: &str| {
        wait_for(key, || {
            product.redis.run::<()>(&["EVAL", "return 0", "0"]);
            product.redis.run::<()>(&["CLIENT", "PAUSE", "400", "WRITE"]);
            exists(&product, key)
        });
    };
    slowly_until("shop:item:v1:0");
    topic.send(&table.put(5000).delete(1499).news());
    slowly_until("shop:item:v1:5000");
    assert!(!exists(&product, "shop:item:v1:1498"), "it waited for the rebuild");
    topic.await_committed(&product.item_group());
    assert!(product.rows() == table.rows);
}

#[test]
fn a_sweep_delays_no_change_and_a_rebuild_sweeps_for_many_truncates_at_once() {
    let (topic, mut table) = (Topic::new(1), Table::new(1));
    let product = Product::on(&topic.name, "");
    let fill = "for n = 1, 300000 do redis.call('SET', 'other:' .. n, 1) end";
    product.redis.run::<()>(&["EVAL", fill, "0"]);
    let scans = || {
        let counts: redis::InfoDict = product.redis.run(&["INFO", "commandstats"]);
        let counts: String = counts.get("cmdstat_scan").unwrap_or("calls=0".into());
        counts.split(['=', ',']).nth(1).unwrap().parse::<u32>().unwrap()
    };
    topic.send(&table.put(0).truncate().news());
    product.until_end().finish();
    let one_sweep = scans();

    // MONITOR shows the order of the write and the sweep's pages.
    let mut monitor = product.redis.connect().unwrap();
    redis::cmd("MONITOR").exec(&mut monitor).unwrap();
    for id in 1..=20 {
        table.put(id).truncate();
    }
    topic.send(&table.put(99).news());
    product.until_end().finish();
    assert_eq!(product.rows(), table.rows);
    assert!(scans() < 6 * one_sweep, "{} pages, and {one_sweep} for one sweep", scans());
    let mut pages_before = 0;
    loop {
        let line: String = redis::from_redis_value(monitor.recv_response().unwrap()).unwrap();
        if line.contains("shop:item:v1:99") {
            break;
        }
        pages_before += u32::from(line.contains(r#""SCAN""#));
    }
    assert!(pages_before < one_sweep * 3 / 4, "{pages_before} of {one_sweep} pages came first");
}
