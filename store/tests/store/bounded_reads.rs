//! `entries_within` and `versions` agree with `entries`, and hold less.

use std::time::Duration;

use ifnewer_store::{Entry, Store, Write};
use serde_json::json;

use crate::on_every_backend;

on_every_backend!(
    a_bounded_read_returns_the_first_entries_that_fit,
    many_small_values_come_in_one_call,
    versions_are_entries_without_values,
);

/// Stores a row of each size. Every seventh key is missing, and the one after it is deleted.
async fn fill(store: &Store, prefix: &str, sizes: &[usize]) -> Vec<String> {
    let keys: Vec<_> = (0..sizes.len()).map(|id| format!("{prefix}{id}")).collect();
    let values: Vec<_> = sizes
        .iter()
        .map(|&size| json!({ "id": 1, "text": "é".repeat(size / 2) }).to_string())
        .collect();
    let writes = (0..keys.len()).filter_map(|at| match at % 7 {
        5 => None,
        6 => Some(Write::delete(&keys[at], 2.into(), Duration::from_secs(600))),
        _ => Some(Write::put(&keys[at], &values[at], 1.into())),
    });
    store.write(&writes.collect::<Vec<_>>()).await.unwrap();
    keys
}

fn borrowed(keys: &[String]) -> Vec<&str> {
    keys.iter().map(String::as_str).collect()
}

async fn a_bounded_read_returns_the_first_entries_that_fit(store: Store, prefix: &str) {
    let sizes =
        [vec![10; 100], vec![30_000; 20], vec![300_000, 0, 300_000], vec![900; 200]].concat();
    let keys = fill(&store, prefix, &sizes).await;
    let keys = borrowed(&keys);
    let expected = store.entries(&keys).await.unwrap();
    for max_bytes in [0, 100_000, usize::MAX] {
        let (mut read, mut calls) = (Vec::new(), 0);
        while read.len() < keys.len() {
            let page = store.entries_within(&keys[read.len()..], max_bytes).await.unwrap();
            let values = page.iter().flatten().flatten().flat_map(|entry| &entry.value);
            let bytes: usize = values.map(String::len).sum();
            assert!(!page.is_empty());
            assert!(page.len() == 1 || bytes / 2 <= max_bytes, "{bytes} of {max_bytes}");
            read.extend(page);
            calls += 1;
        }
        assert!(read == expected, "{max_bytes}");
        assert!(max_bytes == 0 || calls < 30, "{calls}");
    }
    assert_eq!(store.entries_within(&[], 10).await.unwrap(), []);
}

async fn many_small_values_come_in_one_call(store: Store, prefix: &str) {
    let keys = fill(&store, prefix, &[100; 2000]).await;
    assert_eq!(store.entries_within(&borrowed(&keys), 1 << 20).await.unwrap().len(), 2000);
}

async fn versions_are_entries_without_values(store: Store, prefix: &str) {
    let keys = fill(&store, prefix, &[0, 10, 250, 300, 100_000, 10, 10, 10]).await;
    let writer = r#","value":"#.repeat(100);
    let signed = Write { writer: Some(&writer), ..Write::put(&keys[7], "null", 3.into()) };
    store.write(&[signed]).await.unwrap();
    let keys = borrowed(&keys);
    let entries = store.entries(&keys).await.unwrap();
    let heads: Vec<_> =
        entries.into_iter().map(|entry| Ok(entry?.as_ref().map(Entry::head))).collect();
    assert_eq!(store.versions(&keys).await.unwrap(), heads);
}
