//! The [`Connector`] trait, what it receives and declares, and how its partial changes are applied.

mod declaration;
mod fold;
mod inspection;
mod merge;
mod record;
mod signals;

pub use self::declaration::{Advice, Capabilities, SettingRoles, VersionKind};
pub use self::fold::Fold;
pub use self::inspection::{Finding, Inspector, SampledRecord};
pub use self::merge::apply_merge;
pub use self::merge::needs_stored_column;
pub(crate) use self::merge::{UNAVAILABLE_AS_TEXT, doubtful};
pub use self::record::{Headers, Record};
pub use self::signals::{Notification, RowEvent, Signals, SnapshotEvent, SourceTable};
use crate::{Change, DecodeError};

/// The callback that receives a connector's changes. It copies what it needs, so a change may
/// borrow from the connector's buffers.
pub type Emit<'a> = dyn FnMut(Change<'_>) + 'a;

/// Turns records into changes.
///
/// Each record is delivered at least once, to any one of several instances of the connector. An
/// instance may keep caches and buffers, but what a record means must not depend on the records
/// that came before it.
///
/// A function with the signature of [`Self::decode`] is a connector.
pub trait Connector: Send {
    /// Emits the record's changes. A record without changes is ignored. If this returns an error,
    /// the changes that were already emitted for the record are dropped.
    fn decode(&mut self, record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError>;

    /// Whether the connector ever emits [`crate::Action::Merge`]. If so, each bad record that is
    /// skipped leaves a marker in Redis, so that nothing is merged into the row that missed it.
    fn merges(&self) -> bool {
        true
    }

    /// Whether a record's key tells which id it is about, even if its value cannot be read.
    fn key_is_id(&self) -> bool {
        true
    }

    /// Whether an id's state is built from all its events, so that none may be skipped, expire or
    /// be compacted away.
    fn folds(&self) -> bool {
        false
    }

    /// Returns the JSON state after an event that was emitted as [`crate::Merge::Fold`]. `None`
    /// means that the state does not exist, both as the argument and as the result. The framework
    /// may call this again with the same arguments.
    fn fold(&mut self, state: Option<&str>, event: &str) -> Result<Option<String>, DecodeError> {
        let _ = (state, event);
        Err(DecodeError::bad("the connector emitted an event to fold, but has no fold"))
    }

    /// Returns what the framework may assume about the changes. The default assumes nothing.
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
    }

    /// Returns how the connector's own settings affect the stored rows.
    fn setting_roles(&self) -> SettingRoles {
        SettingRoles::default()
    }

    /// Returns the remedies that the framework quotes in its messages.
    fn advice(&self) -> Advice {
        Advice::default()
    }

    /// Returns the inspector to which `ifnewer check` shows sample records, if there is one.
    fn inspector(&self) -> Option<Box<dyn Inspector>> {
        None
    }

    /// Returns the way to ask the source for its rows again, if it has one. `resync` needs it.
    fn signals(&self) -> Option<Box<dyn Signals>> {
        None
    }
}

impl<F> Connector for F
where
    F: FnMut(&Record<'_>, &mut Emit<'_>) -> Result<(), DecodeError> + Send,
{
    fn decode(&mut self, record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
        self(record, emit)
    }
}
