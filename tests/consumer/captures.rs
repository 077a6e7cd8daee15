//! Real captures end equal to their databases, however they are delivered.

use std::collections::BTreeMap;

use ifnewer::{App, Config, Connectors};
use ifnewer_store::Store;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value;

use crate::rig::{Capture, History, Line, Product, Rows, Topic};

/// Those whose every record carries a whole row. The type captures are tested with the connector.
const WHOLE: [&str; 20] = [
    "mariadb-basic",
    "mariadb-redelivery",
    "mysql-basic",
    "mysql-basic-no-gtid",
    "mysql-compression",
    "mysql-incremental-snapshot",
    "mysql-random-a",
    "mysql-redelivery",
    "mysql-reset",
    "postgres-basic",
    "postgres-basic-schemas",
    "postgres-composite-key",
    "postgres-incremental-snapshot",
    "postgres-inflight-snapshot-fresh-slot",
    "postgres-inflight-snapshot-precreated-slot",
    "postgres-pk-change",
    "postgres-random-a",
    "postgres-redelivery",
    "postgres-resnapshot",
    "postgres-restore",
];
const OTHERS: [&str; 3] = ["postgres-basic-flattened", "postgres-toast", "postgres-truncate"];

/// What a key showed must be a part of its life in the database, in the same order.
fn assert_forward(capture: &Capture, shown: &BTreeMap<String, Vec<Option<Value>>>, how: &str) {
    for (id, life) in capture.lives() {
        let mut at = 0;
        for row in shown.get(&id).into_iter().flatten().skip_while(|row| row.is_none()) {
            let ahead = life[at..].iter().position(|had| had == row);
            at += ahead
                .unwrap_or_else(|| panic!("{} {how}: {id} stepped back to {row:?}", capture.name));
        }
    }
}

/// Feeds pieces of one log to the memory backend, and looks at every key after each.
struct Delivery<'a> {
    capture: &'a Capture,
    app: App,
    store: Store,
    folder: tempfile::TempDir,
    keys: Vec<String>,
    shown: BTreeMap<String, Vec<Option<Value>>>,
}

impl<'a> Delivery<'a> {
    fn new(capture: &'a Capture) -> Self {
        let config = "decode_threads = 3\nredis.url = 'redis://unused'\nprojections.item = { topics = ['shop.*'], entity = 'item', connector = 'debezium', namespace = 'shop' }";
        let store = Store::memory();
        let app = App::new(&Config::from_toml(config).unwrap(), &Connectors::default())
            .unwrap()
            .with_store(store.clone());
        let keys =
            capture.lives().into_keys().map(|id| format!("{}{id}", Product::PREFIX)).collect();
        Self {
            capture,
            app,
            store,
            folder: tempfile::TempDir::new().unwrap(),
            keys,
            shown: BTreeMap::new(),
        }
    }

    /// A file is known by its first line, and a consumer looks back from where it starts.
    fn deliver(&mut self, lines: &[Line], mut range: std::ops::Range<usize>) {
        range.start -= usize::from(range.start > 0 && lines[range.start].payload.is_none());
        let name = Line { topic: "other".into(), ..Line::default() };
        let text: String = [&name]
            .into_iter()
            .chain(&lines[range])
            .map(|line| serde_json::to_string(line).unwrap() + "\n")
            .collect();
        let path = self.folder.path().join("piece.jsonl");
        std::fs::write(&path, text).unwrap();
        assert_eq!(self.app.run_file(&path).unwrap().stopped, 0);

        let keys: Vec<_> = self.keys.iter().map(String::as_str).collect();
        for (key, row) in
            keys.iter().zip(futures_executor::block_on(self.store.get_versioned(&keys)).unwrap())
        {
            let row = row.unwrap().map(|row| serde_json::from_str(&row.value).unwrap());
            self.shown.entry(key[Product::PREFIX.len()..].to_owned()).or_default().push(row);
        }
    }

    fn in_pieces(&mut self, lines: &[Line], rng: &mut StdRng, late_writer: bool) {
        let mut at = 0;
        while at < lines.len() {
            let end = (at + rng.random_range(1..=lines.len() / 20 + 1)).min(lines.len());
            self.deliver(lines, at..end);
            if late_writer && rng.random_bool(0.3) {
                let old = rng.random_range(0..end);
                self.deliver(lines, old..rng.random_range(old + 1..=end.min(old + 200)));
            }
            at = end;
        }
    }

    fn check(self, how: &str) {
        let last: Rows = self
            .shown
            .iter()
            .filter_map(|(id, rows)| Some((id.clone(), rows.last()?.clone()?)))
            .collect();
        assert_eq!(last, self.capture.expected, "{} {how}", self.capture.name);
        assert_forward(self.capture, &self.shown, how);
    }
}

#[test]
fn in_random_pieces_no_key_steps_back() {
    for capture in WHOLE.map(Capture::load) {
        let rng = &mut StdRng::seed_from_u64(capture.lines.len() as u64);
        for (how, lines, passes, late_writer) in [
            ("replayed", capture.lines.clone(), 2, false),
            ("compacted", capture.compacted(), 1, false),
            ("spread over partitions", capture.spread(5), 1, false),
            ("with old ranges written late", capture.lines.clone(), 1, true),
        ] {
            let mut delivery = Delivery::new(&capture);
            for _ in 0..passes {
                delivery.in_pieces(&lines, rng, late_writer);
            }
            delivery.check(how);
        }
    }
}

#[test]
fn through_kafka_and_replayed_in_one_process() {
    let captures: Vec<_> = WHOLE.into_iter().chain(OTHERS).map(Capture::load).collect();
    let mut tables = String::new();
    for capture in &captures {
        let topic = Topic::new(3);
        topic.send(&capture.spread(3));
        tables += &format!(
            "[projections.{}]\ntopics = ['{}']\nconnector = 'debezium'\nnamespace = 'shop'\n",
            capture.name, topic.name
        );
    }
    let mut product = Product::with(&tables);
    let history = History::record(&product.redis);
    for _ in 0..2 {
        product.rerun();
        for capture in &captures {
            assert_eq!(
                product.rows_at(&format!("shop:{}:v1:", capture.name)),
                capture.expected,
                "{}",
                capture.name
            );
        }
    }
    let writes = history.finish(&product.redis, "shop:");
    for capture in &captures[..WHOLE.len()] {
        let prefix = format!("{}:v1:", capture.name);
        let shown = writes
            .iter()
            .filter_map(|(key, rows)| Some((key.strip_prefix(&prefix)?.to_owned(), rows.clone())));
        let shown: BTreeMap<_, _> = shown.collect();
        assert!(shown.len() >= capture.expected.len());
        assert_forward(capture, &shown, "through Kafka");
    }
}

#[test]
fn mongodb_documents_are_plain_json() {
    let (mut capture, product) = (Capture::load("mongodb-basic"), Product::on("items", ""));
    for document in capture.expected.values_mut() {
        document["_id"] = document["_id"].get("$oid").unwrap_or(&document["_id"]).clone();
    }
    product.run_file(&capture.lines).finish();
    assert_eq!(product.rows(), capture.expected);
}

#[test]
fn into_a_cluster() {
    let (capture, url) =
        (Capture::load("postgres-random-a"), crate::support::service("REDIS_CLUSTER_URL"));
    let (mut product, namespace) = (Product::on("items", ""), crate::support::unique("cluster"));
    product
        .set("REDIS__URL", &url)
        .set("PROJECTIONS__ITEM__NAMESPACE", &namespace)
        .run_file(&capture.lines)
        .finish();

    let ids: Vec<_> = capture.lives().into_keys().collect();
    let keys: Vec<_> = ids.iter().map(|id| format!("{namespace}:item:v1:{id}")).collect();
    let (store, keys) =
        (Store::redis(&url).unwrap(), keys.iter().map(String::as_str).collect::<Vec<_>>());
    let rows =
        tokio::runtime::Runtime::new().unwrap().block_on(store.get_versioned(&keys)).unwrap();
    let rows = ids
        .into_iter()
        .zip(rows)
        .filter_map(|(id, row)| Some((id, serde_json::from_str(&row.unwrap()?.value).unwrap())));
    assert_eq!(rows.collect::<Rows>(), capture.expected);
}
