//! A MySQL failover around a TRUNCATE, to a primary whose clock and binlog position are behind.

use serde_json::{Value, json};

use crate::rig::{Line, Product, Table};

/// The lines of `table`, as if the records from `promoted_at` on came from the new primary.
fn from_mysql(table: &Table, promoted_at: usize) -> Vec<Line> {
    let convert = |(at, line): (usize, &Line)| {
        let server: i64 = if at < promoted_at { 1 } else { 2 };
        let mut value = line.value();
        value["source"] = json!({
            "connector": "mysql", "table": "items", "server_id": server,
            "ts_ms": line.ts - server * 60_000, "file": format!("binlog.{}", 9 - server), "pos": 4 + at,
        });
        Line { payload: Some(value.to_string()), ..line.clone() }
    };
    table.log.iter().enumerate().map(convert).collect()
}

fn rows_after(lines: &[Line]) -> Value {
    let product = Product::on("items", "");
    product.run_file(lines).finish();
    json!(product.rows())
}

#[test]
fn a_position_orders_two_partitions_whatever_the_producers_clock_says() {
    let (product, mut table) = (Product::on("items", ""), Table::new(1));
    let ahead = table.put_all(0..2).news().into_iter();
    let ahead: Vec<_> = ahead.map(|line| Line { ts: line.ts + 30_000, ..line }).collect();
    let moved = table.put(0).delete(1).news().into_iter();
    let moved: Vec<_> = moved.map(|line| Line { partition: 1, ..line }).collect();
    for lines in [&ahead, &moved] {
        product.run_file(lines).finish();
    }
    assert_eq!(product.rows(), table.rows);
}

#[test]
fn a_truncate_removes_only_earlier_rows_on_either_side_of_a_failover() {
    let mut table = Table::new(2);
    table.put_all(0..2).truncate().put_all(2..4).truncate().put_all(4..6);
    for promoted_at in [2, 3, 5, 6] {
        let rows = rows_after(&from_mysql(&table, promoted_at));
        assert_eq!(rows, json!(table.rows), "promoted at {promoted_at}");
    }
}

#[test]
fn repeats_from_before_the_failover_stay_truncated() {
    let mut table = Table::new(2);
    table.put_all(0..2).truncate().put_all(2..4);
    let mut lines = from_mysql(&table, 2);
    lines.extend(lines.clone().into_iter().map(|line| Line { ts: line.ts + 1000, ..line }));
    assert_eq!(rows_after(&lines), json!(table.rows));
}
