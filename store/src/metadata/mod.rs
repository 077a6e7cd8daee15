//! The bookkeeping that ifnewer keeps in Redis beside the rows. [`Kind`] names every such key.

pub(crate) mod document;
mod hold_table;
mod key_versions;
mod kind;
pub(crate) mod scheme;
mod status;
pub(crate) mod usage;

pub use self::hold_table::{FieldSwap, HoldTable, TableCounts};
pub use self::key_versions::{KeyVersion, KeyVersions};
pub use self::kind::{Kind, Lifetime, Restored};
pub(crate) use self::kind::{anchors_key, checkpoint_key, sibling};
pub use self::scheme::Scheme;
pub use self::status::Status;
pub use self::usage::Usage;
