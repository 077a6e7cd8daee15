//! What ifnewer stores in Redis and sends to it: layouts, scripts and messages. Nothing here does I/O.

pub(crate) mod invalidation;
pub(crate) mod layout;
pub(crate) mod operation;
pub(crate) mod script;
pub(crate) mod watermark;
