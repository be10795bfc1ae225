//! Asking before a command does what cannot be taken back.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use crate::print;

/// Whether the person at the terminal says yes, or `None` if there is no terminal.
pub(super) fn ask(question: &str) -> Result<Option<bool>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    ensure!(io::stderr().is_terminal(), "this asks first, so leave standard error at the terminal");
    print::note(format_args!("{question} Answer y or n."));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(Some(["y", "yes"].contains(&&*answer.trim().to_lowercase())))
}
