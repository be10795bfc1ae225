//! The commands that host a hub, link a machine to one, and manage the account there.

mod contacts;
mod host;
mod login;
mod machines;

use anyhow::Result;
use skep_home::usage;
use skep_hub::Account;
use skep_relay::Login;
use skep_relay_client::RelayDir;

use crate::relay::report_as_json;

#[derive(Debug, clap::Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Host a hub, through which agents on several machines reach each other
    #[command(subcommand)]
    Hub(host::Command),
    /// Link this machine to a hub
    Login(login::Args),
    /// Take this machine off its hub
    Logout(login::Logout),
    /// List the machines of your account, or set how the hub wakes this one
    Machines(machines::Args),
    /// List, narrow and end your contacts with other people's hubs
    Contacts(contacts::Args),
}

impl Command {
    pub(super) async fn execute(self) -> Result<()> {
        match self {
            Self::Hub(command) => report_as_json(
                matches!(command, host::Command::Console { json: true }),
                command.execute().await,
            ),
            Self::Login(args) => report_as_json(args.json, args.execute().await),
            Self::Logout(args) => report_as_json(args.json, args.execute().await),
            Self::Machines(args) => report_as_json(args.json, args.execute().await),
            Self::Contacts(args) => report_as_json(args.json, args.execute().await),
        }
    }
}

/// This machine's login, and the account that it gives.
fn linked() -> Result<(Login, Account)> {
    let login = Login::read(&RelayDir::from_environment()?).map_err(usage)?;
    let login = login.ok_or_else(|| usage("this machine is not linked to a hub; `skep login URL` links it, and `skep hub serve` hosts one"))?;
    let account = Account::new(&login.url, &login.credential)?;
    Ok((login, account))
}

/// The nearest thing to `name` that a machine or an account may be called.
fn as_place(name: &str) -> String {
    let name = skep_protocol::scp::as_handle(name.split('.').next().unwrap_or_default());
    name.replace('_', "-").chars().take(32).collect()
}
