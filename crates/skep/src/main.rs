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
    if name == skep_agents::KEEPER_NAME {
        return skep_agents::keep().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = (name != relay::SUPERVISOR_NAME).then(commands::Cli::parse);
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exit = match cli {
            Some(cli) => runtime.block_on(cli.execute()),
            None => runtime.block_on(relay::supervise()),
        };
        // A name lookup that hangs must not hold the exit up.
        runtime.shutdown_background();
        exit
    };
    run().unwrap_or_else(|error| exit::report(&error)).into()
}
