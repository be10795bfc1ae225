//! `skep hub`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::json;
use skep_home::{disk, usage};
use skep_hub::{Home, Hub};
use skep_protocol::scp::{Limits, check_place};
use skep_relay::hub_url;
use skep_relay_client::variable;
use skep_web::Socket;
use tokio_util::sync::CancellationToken;

use super::as_place;
use crate::commands::listen::{Transport, address};
use crate::signals::Signals;
use crate::{log, print};

#[derive(Debug, clap::Subcommand)]
pub(in crate::commands) enum Command {
    /// Serve one account's hub, with its state in $SKEP_HOME/hub
    Serve(Serve),
    /// Print a link that signs one browser in to the console of the hub on this machine
    Console {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Debug, clap::Args)]
pub(in crate::commands) struct Serve {
    /// The address and port; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7539", value_parser = address)]
    listen: SocketAddr,
    /// Where machines, browsers and other hubs reach it, such as https://hub.example [default: the last https address, or from --listen]
    #[arg(long)]
    url: Option<String>,
    /// The name that your contacts' agents address, which the first start fixes [default: your user's]
    #[arg(long, value_name = "NAME")]
    account: Option<String>,
    #[command(flatten)]
    transport: Transport,
    /// Overrides of the limits, where null lifts a guard
    #[arg(long, value_name = "FILE")]
    limits: Option<PathBuf>,
    #[command(flatten)]
    log: log::Options,
}

impl Command {
    pub(super) async fn execute(self) -> Result<()> {
        skep_access::require_person("a hub")?;
        if let Self::Serve(serve) = &self {
            serve.log.start()?;
        }
        let folder = skep_home::folder()?.join("hub");
        match (self, Home::find(&folder)?) {
            (Self::Serve(serve), found) => serve.execute(folder, found).await,
            (Self::Console { json: true }, Some(home)) => {
                print::json(&json!({ "link": home.invite()? }))
            }
            (Self::Console { .. }, Some(home)) => {
                print::note(
                    "This link signs one browser in, within 15 minutes, until the hub stops.",
                );
                print::line(home.invite()?)
            }
            (Self::Console { .. }, None) => Err(usage(format!(
                "there is no hub in {}; run this where `skep hub serve` runs",
                folder.display()
            ))),
        }
    }
}

impl Serve {
    async fn execute(self, folder: PathBuf, found: Option<Home>) -> Result<()> {
        let (mut signals, limits, is_new) = (Signals::listen()?, self.limits()?, found.is_none());
        let home = match (found, &self.account) {
            (Some(home), Some(name)) if name != home.account() => {
                return Err(usage(format!(
                    "the hub in {} is of the account `{}`, and its contacts know it so",
                    folder.display(),
                    home.account()
                )));
            }
            (Some(home), _) => home,
            (None, name) => {
                let name =
                    name.clone().unwrap_or_else(|| as_place(&variable("USER").unwrap_or_default()));
                check_place("an account", &name)
                    .map_err(|why| usage(format!("{why}; give one with --account")))?;
                let home = Home::new(&folder, name);
                let lost = "has a hub's store, but not its key in hub.json; restore that, or move the folder away";
                ensure!(!home.database().exists(), usage(format!("{} {lost}", folder.display())));
                home
            }
        };
        let socket = self.transport.bind(self.listen).await?;
        let last = home.url().to_owned();
        let home = home.at(self.url(&socket, &last)?)?;
        let hub = Hub::open(home.clone(), limits);
        let hub = hub.map_err(|why| anyhow!("cannot use {}: {why}", home.database().display()))?;
        home.save()?;
        // A link that was opened while the hub was down gave its code to whatever had the port.
        // Only the last link works, so one that nobody sees ends it.
        home.invite()?;
        if is_new {
            introduce(&home)?;
        } else if last != home.url() {
            print::note(format_args!(
                "It was last at {last}, where its machines and contacts look for it."
            ));
        }
        print::line(format_args!(
            "Listening on {} for the account {}",
            socket.url()?,
            home.account()
        ))?;
        let stopping = CancellationToken::new();
        let stop = async {
            signals.next().await;
            stopping.cancel();
            std::future::pending().await
        };
        tokio::select! {
            never = stop => never,
            served = hub.serve(socket, stopping.clone()) => served.context("the listener failed"),
        }
    }

    fn limits(&self) -> Result<Limits> {
        let Some(path) = &self.limits else { return Ok(Limits::default()) };
        skep_relay::limits(&disk::load_document(path)?)
            .map_err(|why| usage(format!("{}: {why}", path.display())))
    }

    fn url(&self, socket: &Socket, last: &str) -> Result<String> {
        let is_own_address = self.listen.ip().is_loopback()
            || (socket.has_tls() && !self.listen.ip().is_unspecified());
        match &self.url {
            Some(url) => hub_url(url).map_err(|why| usage(format!("--url: {why}"))),
            None if last.starts_with("https://") && !(is_own_address && socket.has_tls()) => {
                Ok(last.into())
            }
            None if is_own_address => Ok(socket.url()?),
            None => Err(usage(
                "say with --url where others reach this hub, such as https://hub.example",
            )),
        }
    }
}

fn introduce(home: &Home) -> Result<()> {
    // A log that is kept must not hold a way in.
    let way_in = match std::io::stderr().is_terminal() {
        true => format!("open {}", home.invite()?),
        false => "run `skep hub console` here, and open its link".into(),
    };
    print::note(format_args!(
        "This is the new hub of the account `{}`.\n  1. To sign in to its console, {way_in}\n  \
         2. To link a machine, run there: skep login {}",
        home.account(),
        home.url()
    ));
    Ok(())
}
