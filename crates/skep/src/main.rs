//! The `skep` command: it parses arguments, wires the other crates up, and prints.

mod commands;
mod disk;
mod exit;
mod follow;
mod home;
mod print;
mod relay;
mod style;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    let name = std::env::args_os().next().unwrap_or_default();
    let exit = match name.to_str() {
        Some(skep_agents::KEEPER_NAME) => {
            return skep_agents::keep().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
        }
        Some(relay::SUPERVISOR_NAME) => block_on(relay::supervise()),
        _ => commands::Cli::parse().execute(),
    };
    exit.unwrap_or_else(|error| exit::report(&error)).into()
}

/// Runs a command that needs the async runtime. The quick ones do not pay for starting it.
#[inline(never)]
fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name lookup that hangs must not hold the exit up.
    runtime.shutdown_background();
    outcome
}
