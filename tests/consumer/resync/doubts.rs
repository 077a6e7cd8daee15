//! In doubt, a resync removes nothing.

use super::Source;
use crate::rig::{Product, assert_mentions};
use crate::support::Process;

/// Starts a consumer on six rows, of which the table then loses row 5 without a word.
fn with_a_deleted_row(settings: &str) -> (Source, Product, Process) {
    let mut source = Source::new();
    let product = source.product(settings);
    source.table.put_all(0..6);
    source.send_news();
    let consumer = product.start(&["run"]);
    product.await_rows(&source.table.rows);
    source.table.delete(5).news();
    (source, product, consumer)
}

#[test]
fn a_failed_scan_and_a_silent_connector_remove_nothing() {
    let (mut source, mut product, _consumer) = with_a_deleted_row("");
    let resync = product.start(&["resync", "item"]);
    source.fail("SQL_EXCEPTION");
    assert_mentions(&resync.fail(), &["public.items has failed with SQL_EXCEPTION"]);

    product.set("PROJECTIONS__ITEM__RESYNC__TIMEOUT", "1ms");
    assert_mentions(&product.start(&["resync", "item"]).fail(), &["has not answered the signal"]);
    assert_eq!(product.rows().len(), 6);
}

#[test]
fn a_scan_whose_rows_do_not_arrive_is_repeated() {
    let (mut source, mut product, _consumer) = with_a_deleted_row("");
    product.set("PROJECTIONS__ITEM__RESYNC__TIMEOUT", "4s");
    let resync = product.start(&["resync", "item"]);
    let signal = source.next_signal();
    source.report_start(&signal);
    let rows = source.scan(&signal);
    source.topic.send(&rows[..3]);
    source.report_end(&signal, "SUCCEEDED", rows.len());

    let signal = source.next_signal();
    assert_eq!(product.rows().len(), 6);
    source.answer(&signal);
    assert_mentions(&resync.finish(), &["has read 5 rows, but only 3 have arrived", "1 removed"]);
}

#[test]
fn a_success_before_the_tables_last_key_is_not_believed() {
    let (mut source, product, _consumer) = with_a_deleted_row("");
    let resync = product.start(&["resync", "item"]);
    for has_chunk in [false, true, true] {
        let signal = source.next_signal();
        assert_eq!(signal.ids, None);
        source.report_start(&signal);
        let rows = source.scan(&signal);
        source.topic.send(&rows[..2]);
        if has_chunk {
            source.report_chunk(&signal, "1");
        }
        source.report_scan(&signal, "SUCCEEDED", 2);
    }
    let signal = source.next_signal();
    assert_eq!((signal.ids.as_ref().unwrap().len(), product.rows().len()), (4, 6));
    source.answer(&signal);
    resync.finish();
    assert_eq!(product.rows(), source.table.rows);
}

#[test]
fn the_end_of_another_signals_scan_is_not_believed() {
    let (mut source, product, _consumer) = with_a_deleted_row("");
    let resync = product.start(&["resync", "item"]);

    // A filtered scan from another channel was running, and ends under this signal's id.
    let signal = source.next_signal();
    source.table.resend(0);
    source.send_news();
    source.report_end(&signal, "SUCCEEDED", 1);

    // A person's signal arrives during the next attempt.
    let signal = source.next_signal();
    assert_eq!(product.rows().len(), 6);
    source.report_start(&signal);
    let persons = source.signal_by_hand();
    source.report_end(&persons, "EMPTY", 0);

    let signal = source.next_signal();
    assert_eq!(product.rows().len(), 6);
    source.answer(&signal);
    assert_mentions(&resync.finish(), &["overlapped", "0 added, 0 changed, 1 removed"]);
    assert_eq!(product.rows(), source.table.rows);
}

#[test]
fn if_inserts_could_hide_lost_rows_the_database_is_asked_for_each_missing_row() {
    let (mut source, product, _consumer) = with_a_deleted_row("");
    let resync = product.start(&["resync", "item"]);
    let signal = source.next_signal();
    source.report_start(&signal);
    let rows = source.scan(&signal);
    source.topic.send(&rows[..4]);
    source.table.put_all(10..13);
    source.send_news();
    source.report_end(&signal, "SUCCEEDED", rows.len());

    let mut signal = source.next_signal();
    signal.ids.as_mut().unwrap().sort_unstable();
    assert_eq!(signal.ids, Some(vec![4, 5]));
    assert!(product.rows().contains_key("4"));
    source.answer(&signal);
    assert_mentions(&resync.finish(), &["0 added, 0 changed, 1 removed"]);
    assert_eq!(product.rows(), source.table.rows);
}

#[test]
fn a_row_whose_record_is_stale_or_bad_has_come_back() {
    let (mut source, product, _consumer) = with_a_deleted_row("version = 'rev'\non_error = 'skip'");
    let resync = product.start(&["resync", "item"]);
    let signal = source.next_signal();
    source.report_start(&signal);
    let mut rows = source.scan(&signal);
    let payload = rows[1].payload.take().unwrap();
    rows[1].payload = Some(payload.replace(r#""rev""#, r#""no version""#));
    source.topic.send(&rows);
    source.report_end(&signal, "SUCCEEDED", rows.len());
    assert_mentions(&resync.fail(), &["0 added, 0 changed, 1 removed", "held keys"]);
    assert_eq!(product.rows(), source.table.rows);
    let signal = source.next_signal();
    source.answer(&signal);
    crate::support::wait_for("the release", || product.start(&["status"]).await_end().success());
}
