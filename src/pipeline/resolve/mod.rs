//! Works out what a batch of changes does to each key. These are pure functions, without I/O.

pub(crate) mod batch;
pub(crate) mod key_state;
pub(crate) mod refusal;
pub(crate) mod repeats;
