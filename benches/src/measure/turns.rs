//! Comparisons on a machine whose speed drifts.

use std::time::Instant;

use anyhow::Result;

use crate::results::Figure;
use crate::results::median;

/// Lets each subject in turn take a sample, and keeps the medians.
pub fn in_turns<const N: usize>(
    (measure, unit): (&str, &str),
    subjects: [&str; N],
    rounds: usize,
    mut sample: impl FnMut(usize) -> Result<f64>,
) -> Result<[Figure; N]> {
    let mut samples = subjects.map(|subject| (subject, Vec::new()));
    for at in (0..N).cycle().take(N * rounds) {
        samples[at].1.push(sample(at)?);
    }
    Ok(samples.map(|(subject, samples)| {
        let value = median(samples);
        Figure { measure: measure.into(), subject: subject.into(), value, unit: unit.into() }
    }))
}

pub fn seconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let started = Instant::now();
    work().map(|_| started.elapsed().as_secs_f64())
}
