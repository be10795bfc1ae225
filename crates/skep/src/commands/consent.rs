//! Asking before a command does what cannot be taken back.

use std::io::{self, IsTerminal};

use crate::print;

/// Whether the person at the terminal says yes, or `None` if there is no terminal.
pub(super) fn ask(question: &str) -> io::Result<Option<bool>> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Ok(None);
    }
    print::note(format_args!("{question} Answer y or n."));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(Some(["y", "yes"].contains(&&*answer.trim().to_lowercase())))
}
