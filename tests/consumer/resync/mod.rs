//! `resync` and `prune` on real Kafka, with the test in Debezium's place.

mod automatic;
mod command;
mod doubts;
mod pruning;

use serde_json::{Value, json};

use crate::rig::{Line, Product, Table, Topic, UNCHANGED};
use crate::support::{eventually, unique};

/// A connector's table and its three topics.
struct Source {
    name: String,
    table: Table,
    topic: Topic,
    signals: Topic,
    notifications: Topic,
    /// How many signals have been taken.
    taken: usize,
}

struct Signal {
    id: String,
    /// The ids of its filter, if it has one.
    ids: Option<Vec<i32>>,
}

impl Source {
    fn new() -> Self {
        let name = unique("source");
        let topic = |suffix, partitions| Topic::named(&format!("{name}.{suffix}"), partitions, &[]);
        Self {
            table: Table::new(2),
            topic: topic("public.items", 2),
            signals: topic("signals", 1),
            notifications: topic("notifications", 1),
            taken: 0,
            name,
        }
    }

    /// A product whose projection has `more` settings, and a `resync` section.
    fn product(&self, more: &str) -> Product {
        let section = format!(
            "{more}\n[projections.item.resync]\nsignal_topic = '{}'\nnotification_topic = '{}'",
            self.signals.name, self.notifications.name
        );
        Product::on(&self.topic.name, &section)
    }

    fn send_news(&mut self) {
        self.topic.send(&self.table.news());
    }

    fn signal_count(&self) -> usize {
        self.signals.watermarks()[0].1 as usize
    }

    fn next_signal(&mut self) -> Signal {
        eventually(|| (self.signal_count() > self.taken).then_some(()).ok_or("no signal".into()));
        let line = self.signals.read().remove(self.taken);
        self.taken += 1;
        let value = line.value();
        assert_eq!(line.key.as_ref(), Some(&self.name));
        assert_eq!(value["data"]["data-collections"], json!(["public.items"]));
        let ids = value["data"]["additional-conditions"][0]["filter"].as_str().map(|filter| {
            let list = filter.strip_prefix(r#""id" IN ('"#).unwrap().strip_suffix("')").unwrap();
            list.split("','").map(|id| id.parse().unwrap()).collect()
        });
        Signal { id: value["id"].as_str().unwrap().to_owned(), ids }
    }

    /// Sends a signal as a person would, and takes it.
    fn signal_by_hand(&mut self) -> Signal {
        let data = json!({ "data-collections": ["public.items"] });
        let value = json!({ "id": unique("person"), "type": "execute-snapshot", "data": data });
        self.signals.send(&[Line::new(&self.name, value)]);
        self.next_signal()
    }

    fn notify(&self, signal: &Signal, kind: &str, mut data: Value) {
        data["connector_name"] = self.name.clone().into();
        let value = json!({
            "id": signal.id, "type": kind, "aggregate_type": "Incremental Snapshot",
            "additional_data": data,
        });
        self.notifications.send(&[Line::new(json!({ "id": signal.id }), value)]);
    }

    fn report_start(&self, signal: &Signal) {
        self.notify(signal, "STARTED", json!({}));
    }

    fn report_end(&self, signal: &Signal, status: &str, rows: usize) {
        if rows > 0 {
            self.report_chunk(signal, "last");
        }
        self.report_scan(signal, status, rows);
    }

    fn report_chunk(&self, signal: &Signal, last_key: &str) {
        let keys = json!({ "last_processed_key": last_key, "maximum_key": "last" });
        self.notify(signal, "IN_PROGRESS", keys);
    }

    fn report_scan(&self, signal: &Signal, status: &str, rows: usize) {
        let scan = json!({
            "scanned_collection": "public.items", "status": status,
            "total_rows_scanned": rows.to_string(),
        });
        self.notify(signal, "TABLE_SCAN_COMPLETED", scan);
        self.notify(signal, "COMPLETED", json!({}));
    }

    /// Returns a record for each row that the signal selects.
    fn scan(&mut self, signal: &Signal) -> Vec<Line> {
        let mut ids: Vec<i32> = self.table.rows.keys().map(|id| id.parse().unwrap()).collect();
        ids.retain(|id| signal.ids.as_ref().is_none_or(|wanted| wanted.contains(id)));
        ids.into_iter().fold(&mut self.table, Table::resend).news()
    }

    fn answer(&mut self, signal: &Signal) {
        let rows = self.scan(signal);
        self.report_start(signal);
        self.topic.send(&rows);
        self.report_end(signal, if rows.is_empty() { "EMPTY" } else { "SUCCEEDED" }, rows.len());
    }

    /// Fails the next signal and its four repeats.
    fn fail(&mut self, status: &str) {
        for _ in 0..5 {
            let signal = self.next_signal();
            self.report_start(&signal);
            self.report_end(&signal, status, 0);
        }
    }

    /// Answers the next signal, which must ask for these ids, or for the whole table.
    #[track_caller]
    fn serve(&mut self, ids: Option<&[i32]>) {
        let signal = self.next_signal();
        assert_eq!(signal.ids.as_deref(), ids);
        self.answer(&signal);
    }
}
