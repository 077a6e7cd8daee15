//! An account's balance, folded from its events.

use ifnewer::Connectors;
use ifnewer::connectors::{Events, Fold};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Account {
    owner: String,
    cents: i64,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Event {
    Opened { owner: String },
    Deposited { cents: i64 },
    Withdrawn { cents: i64 },
    Closed,
}

fn apply(account: Option<Account>, event: Event) -> Result<Option<Account>, &'static str> {
    let (account, cents) = match (account, event) {
        (None, Event::Opened { owner }) => return Ok(Some(Account { owner, cents: 0 })),
        (Some(_), Event::Opened { .. }) => return Err("the account is open already"),
        (None, _) => return Err("the account is not open"),
        (Some(_), Event::Closed) => return Ok(None),
        (Some(account), Event::Deposited { cents }) => (account, cents),
        (Some(account), Event::Withdrawn { cents }) => (account, cents.saturating_neg()),
    };
    let cents = account.cents.checked_add(cents).ok_or("the balance overflows")?;
    Ok(Some(Account { cents, ..account }))
}

/// `account` takes the settings of `events`, which finds each event's id and version.
pub fn connectors() -> Connectors {
    Connectors::default().with("account", |settings, registry| {
        Ok(Fold::new(Events::new(settings, registry)?, apply))
    })
}
