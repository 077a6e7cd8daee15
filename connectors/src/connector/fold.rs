use std::fmt::Display;
use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Action, Advice, Change, Connector, DecodeError, Emit, Merge, Record};

/// Builds each id's state from its events, with one function of state and event.
///
/// Each value that the inner connector would store is passed to the function as an event. The
/// function must be pure, because it runs again when a write is retried. Its result is stored
/// exactly once. `None` means that the state does not exist, and an error makes the record bad.
pub struct Fold<C, F, State, Event> {
    events: C,
    step: F,
    types: PhantomData<fn(Event) -> State>,
}

impl<C, F, State, Event> Fold<C, F, State, Event> {
    /// Folds the values of `events` with `step`.
    pub fn new<E>(events: C, step: F) -> Self
    where
        F: FnMut(Option<State>, Event) -> Result<Option<State>, E>,
    {
        Self { events, step, types: PhantomData }
    }
}

impl<C, F, State, Event, E> Connector for Fold<C, F, State, Event>
where
    C: Connector,
    F: FnMut(Option<State>, Event) -> Result<Option<State>, E> + Send,
    State: Serialize + DeserializeOwned,
    Event: DeserializeOwned,
    E: Display,
{
    fn decode(&mut self, record: &Record<'_>, emit: &mut Emit<'_>) -> Result<(), DecodeError> {
        self.events.decode(record, &mut |change| match change.action {
            Action::Put(event) | Action::Merge(Merge::Patch, event) => {
                emit(Change { action: Action::Merge(Merge::Fold, event), ..change });
            }
            _ => emit(change),
        })
    }

    fn key_is_id(&self) -> bool {
        self.events.key_is_id()
    }

    fn folds(&self) -> bool {
        true
    }

    fn advice(&self) -> Advice {
        self.events.advice()
    }

    fn fold(&mut self, state: Option<&str>, event: &str) -> Result<Option<String>, DecodeError> {
        let state = state.map(serde_json::from_str).transpose();
        let state = state.map_err(|error| DecodeError::from(error).within("the stored state"))?;
        let event = serde_json::from_str(event)
            .map_err(|error| DecodeError::from(error).within("the event"))?;
        let next = (self.step)(state, event).map_err(DecodeError::bad)?;
        Ok(next.as_ref().map(serde_json::to_string).transpose()?)
    }
}
