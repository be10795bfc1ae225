//! The `skep` command: it parses arguments, wires the other crates up, and prints.

mod commands;
mod disk;
mod exit;
mod follow;
mod home;
mod print;
mod style;

use std::process::ExitCode;

use clap::Parser;

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == skep_agents::KEEPER_NAME) {
        return skep_agents::keep().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    let cli = commands::Cli::parse();
    let run = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let exit = runtime.block_on(cli.execute());
        // A name lookup that hangs must not hold the exit up.
        runtime.shutdown_background();
        exit
    };
    run().unwrap_or_else(|error| exit::report(&error)).into()
}
