//! What the notifications say about the scan of one table.
//!
//! Debezium reads the first chunk on the thread that handles signals, while its streaming thread may
//! read chunks too. So it can read and count a chunk twice, or report success before the table's end.

#[derive(Debug, Default)]
pub(super) struct Scan {
    /// How many rows the source has counted.
    counted: u64,
    /// How many of those belong to an earlier scan, unless the connector has restarted since.
    left_over: u64,
    chunks: u64,
    /// How many chunks ended at the same key as the one before.
    repeats: u64,
    last_key: String,
    has_reached_last_key: bool,
}

impl Scan {
    pub(super) fn set_count(&mut self, counted: u64, left_over: u64) {
        self.counted = counted;
        self.left_over = if left_over <= counted { left_over } else { 0 };
    }

    pub(super) fn is_empty(&self) -> bool {
        self.counted == 0
    }

    pub(super) fn add_chunk(&mut self, last_key: String, is_last: bool) {
        self.repeats += u64::from(self.chunks > 0 && last_key == self.last_key);
        self.chunks += 1;
        self.last_key = last_key;
        self.has_reached_last_key |= is_last;
    }

    /// Whether the scan is known to have covered the table. A scan cannot show that if the table's
    /// last row was deleted meanwhile, or if its keys are binary.
    pub(super) fn is_complete(&self) -> bool {
        self.has_reached_last_key || self.chunks == 0 && self.counted == 0
    }

    /// Whether the source has taken its first chunk for the end of the table.
    pub(super) fn is_cut_short(&self) -> bool {
        self.chunks == 0 && self.counted > 0
    }

    /// The least number of different rows that the source can have read.
    pub(super) fn least_rows(&self) -> u64 {
        let counted = self.counted - self.left_over;
        if self.is_one_chunk() {
            return counted / self.chunks;
        }
        // Every chunk but the last is full.
        let largest_chunk = counted / self.chunks.saturating_sub(1).max(1);
        counted.saturating_sub(self.repeats * largest_chunk)
    }

    /// Whether the source has read exactly this many rows.
    pub(super) fn has_read(&self, rows: u64) -> bool {
        let is_count = |count| rows == count || self.is_one_chunk() && rows * self.chunks == count;
        is_count(self.counted) || is_count(self.counted - self.left_over)
    }

    fn is_one_chunk(&self) -> bool {
        self.chunks == self.repeats + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scan(counted: u64, last_keys: &[&str]) -> Scan {
        let mut scan = Scan { counted, ..Scan::default() };
        for &key in last_keys {
            scan.add_chunk(key.to_owned(), key == "z");
        }
        scan
    }

    #[test]
    fn a_chunk_that_was_read_twice_lowers_the_count() {
        let twice = scan(8, &["z", "z"]);
        assert!(twice.is_complete() && twice.has_read(4) && twice.has_read(8));
        assert_eq!(twice.least_rows(), 4);
        let longer = scan(65, &["a", "a", "b", "z"]);
        assert!(!longer.has_read(45) && (40..=45).contains(&longer.least_rows()));
        assert_eq!(scan(45, &["a", "b", "z"]).least_rows(), 45);
    }

    #[test]
    fn the_rows_of_a_failed_scan_are_counted_again_by_the_next() {
        let mut next = scan(0, &["a", "z"]);
        next.set_count(50, 20);
        assert!(next.has_read(30) && next.has_read(50) && !next.has_read(40));
        assert_eq!(next.least_rows(), 30);
    }

    #[test]
    fn only_the_last_key_or_an_empty_table_completes_a_scan() {
        assert!(scan(0, &[]).is_complete());
        assert!(!scan(20, &["a"]).is_complete());
        assert!(scan(20, &[]).is_cut_short());
    }
}
