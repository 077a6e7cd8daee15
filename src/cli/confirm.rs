//! The question before data is destroyed.

use std::io::IsTerminal as _;

use anyhow::{Result, ensure};

pub(super) fn confirm(what: &str) -> Result<()> {
    ensure!(std::io::stdin().is_terminal(), "this would {what}; give --yes to go ahead");
    eprint!("This will {what}. Go ahead? [y/N] ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"), "nothing was changed");
    Ok(())
}
