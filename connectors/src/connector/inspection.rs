//! Lets a connector look at sample records for `ifnewer check`.

use super::Record;

/// Looks for signs that the producer's settings damage data, in records that still decode.
pub trait Inspector {
    /// Returns the findings for a sample of one topic. The same finding may occur more than once.
    /// Returns `None` if the sample holds no record that the inspector can judge.
    fn inspect(&mut self, sample: &[SampledRecord<'_>]) -> Option<Vec<Finding>>;
}

/// A record of a sample, and what the projection made of it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SampledRecord<'a> {
    /// The record.
    pub record: Record<'a>,
    /// After the mapping, one of its changes is still a merge, which needs the stored row.
    pub is_merge: bool,
    /// One of its changes has a position in the source database.
    pub has_position: bool,
}

impl<'a> SampledRecord<'a> {
    /// Wraps a record that gave no merge and no position.
    pub fn new(record: Record<'a>) -> Self {
        Self { record, is_merge: false, has_position: false }
    }
}

/// A problem that an [`Inspector`] has found. It is shown as a warning, and must not quote data.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub problem: String,
    /// How to correct it.
    pub fix: String,
    /// The column that shows the problem, or `None` if it concerns the whole topic.
    pub column: Option<String>,
}

impl Finding {
    /// Creates a finding about a column, or about the whole topic.
    pub fn new(problem: &str, fix: &str, column: Option<&str>) -> Self {
        Self { problem: problem.to_owned(), fix: fix.to_owned(), column: column.map(String::from) }
    }
}
