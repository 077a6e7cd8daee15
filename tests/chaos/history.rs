//! The states that each row goes through, noted before the database is told.

/// The steps that last wrote a row and its large column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub stamp: u32,
    pub body: Option<u32>,
}

/// `None` is a deleted row.
pub type State = Option<Row>;

#[derive(Debug, PartialEq)]
pub enum Wrong {
    SteppedBack,
    NeverExisted,
}

/// By id. Each row is absent at first.
#[derive(Default)]
pub struct History(Vec<Vec<State>>);

impl History {
    pub fn of(&self, id: usize) -> &[State] {
        self.0.get(id).map_or(&[], Vec::as_slice)
    }

    pub fn latest(&self, id: usize) -> State {
        *self.of(id).last()?
    }

    /// Ids grow, so the last tenth is where the changes are.
    pub fn last_ids(&self) -> std::ops::Range<usize> {
        self.0.len() * 9 / 10..self.0.len()
    }

    pub fn push(&mut self, id: usize, state: State) {
        self.0.resize(self.0.len().max(id + 1), vec![None]);
        self.0[id].push(state);
    }

    /// Moves `place`, the index of the state that a key last showed, to `state`. States may be left
    /// out or written again, but their order holds. That rules out an older row, a deleted row's
    /// return, and an old delete hiding the last row.
    pub fn advance(&self, id: usize, place: &mut usize, state: State) -> Result<(), Wrong> {
        let (before, ahead) = self.of(id).split_at(*place);
        if let Some(distance) = ahead.iter().position(|real| *real == state) {
            *place += distance;
            return Ok(());
        }
        *place = before.iter().rposition(|real| *real == state).ok_or(Wrong::NeverExisted)?;
        Err(Wrong::SteppedBack)
    }
}

#[test]
fn only_the_real_order_passes() {
    let row = |stamp| Some(Row { stamp, body: Some(1) });
    let history = History(vec![vec![None, row(1), row(2), None, row(4), row(5)]]);
    let follow = |seen: &[State]| {
        let mut place = 0;
        seen.iter().try_for_each(|&state| history.advance(0, &mut place, state))
    };
    assert_eq!(follow(&[row(1), row(1), None, None, row(5)]), Ok(()));
    assert_eq!(follow(&[row(2), row(1)]), Err(Wrong::SteppedBack), "an older row");
    assert_eq!(follow(&[row(1), None, row(2)]), Err(Wrong::SteppedBack), "a deleted row's return");
    assert_eq!(follow(&[row(4), None]), Err(Wrong::SteppedBack), "an old delete");
    let merged_wrongly = Some(Row { stamp: 2, body: None });
    assert_eq!(follow(&[merged_wrongly]), Err(Wrong::NeverExisted));
}
