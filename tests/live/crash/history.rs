//! The states that each key really went through, taken from the topic without the product's rule.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::rig::Record;

/// A row's stamp, or `None` while there is no row.
pub type State = Option<u64>;

pub fn state_of(row: &Value) -> State {
    row["stamp"].as_u64()
}

#[derive(Default)]
pub struct History {
    states: HashMap<String, Vec<State>>,
    pub repeats: usize,
    pub deletes: usize,
    pub key_changes: usize,
}

impl History {
    /// A change counts where it first appears, which is in commit order.
    pub fn of(records: &[Record]) -> Self {
        let mut history = Self::default();
        let mut known = HashSet::new();
        for Record { key, value } in records.iter().filter(|record| !record.value.is_null()) {
            let (id, state) = (key["id"].to_string(), state_of(&value["after"]));
            let place = ["lsn", "file", "pos"].map(|field| value["source"][field].to_string());
            if !known.insert((id.clone(), state, place)) {
                history.repeats += 1;
                continue;
            }
            history.deletes += usize::from(value["op"] == "d");
            history.key_changes +=
                usize::from(value["op"] == "c" && value["after"]["note"] == "moved");
            history.states.entry(id).or_insert(vec![None]).push(state);
        }
        history
    }

    /// A reader may miss states, but those it saw must be in the order in which they happened.
    /// That rules out an older row, a deleted row's return, and an old delete hiding a newer row.
    pub fn assert_only_forward(&self, id: &str, seen: &[State]) {
        let states = &self.states[id];
        let mut ahead = states.iter();
        for (index, state) in seen.iter().enumerate() {
            assert!(
                ahead.any(|real| real == state),
                "key {id} stepped back to {state:?}\nseen: {:?}\nreal: {states:?}",
                &seen[..=index],
            );
        }
    }
}

#[test]
fn a_step_back_is_noticed() {
    let history = History {
        states: HashMap::from([("1".into(), vec![None, Some(7), Some(5), None, Some(9), Some(8)])]),
        ..History::default()
    };
    let passes = |seen: &[State]| {
        std::panic::catch_unwind(|| history.assert_only_forward("1", seen)).is_ok()
    };
    assert!(passes(&[None, Some(7), None, Some(8)]));
    assert!(!passes(&[Some(5), Some(7)]), "an older row");
    assert!(!passes(&[Some(5), None, Some(5)]), "a deleted row's return");
    assert!(!passes(&[Some(9), None, Some(8)]), "an old delete");
}
