//! The question before data is destroyed.

use std::io::IsTerminal as _;

use anyhow::{Result, ensure};

use crate::runtime::printable;

pub(crate) fn confirm(what: &str) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), "this would {what}; give --yes to go ahead");
    eprint!("This will {}. Go ahead? [y/N] ", printable::line(what));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
