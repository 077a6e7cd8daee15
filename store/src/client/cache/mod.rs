//! What only a cache does: it loads missing rows from its source, and refreshes them.

pub(crate) mod fill;
pub(crate) mod load;
pub(crate) mod refresh;
