//! The steps of decoding that several connectors share.

pub(crate) mod foreign;
pub(crate) mod key;
pub(crate) mod topic_facts;
mod version;

pub use self::key::{push_id_part, push_key};
pub use self::version::VersionPart;
