//! `skep ui`.

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use skep_home::{disk, usage};
use skep_server::{Listener, Server};

use super::serve;
use crate::signals::Signals;
use crate::{log, print};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "It shows every run in the store, and starts or resumes one only when you say so. \
    Ctrl-C interrupts those, and they can be resumed."
)]
pub(super) struct Args {
    /// Swarms to start runs of, and whose catalogues to show [default: the one in this folder]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The address and port, on loopback; port 0 takes a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7538", value_parser = super::listen::address)]
    listen: SocketAddr,
    /// Only print the link, and open no browser
    #[arg(long)]
    no_open: bool,
}

impl Args {
    pub(super) async fn execute(self) -> Result<()> {
        skep_access::require_person("the dashboard")?;
        log::Options::default().start()?;
        let Self { mut paths, listen, no_open } = self;
        if !listen.ip().is_loopback() {
            return Err(usage(
                "this listens only on loopback; from elsewhere, use `ssh -L` or `skep serve`",
            ));
        }
        if paths.is_empty() && disk::has_swarm(".".as_ref()) {
            match disk::load_swarm(".".as_ref(), None) {
                Ok(_) => paths.push(".".into()),
                Err(_) => {
                    print::note("The swarm in this folder is left out; `skep check` says why.");
                }
            }
        }
        let (signals, runtime) = (Signals::listen()?, crate::runtime::for_command(false)?);
        let socket = skep_web::Socket::bind(listen).map_err(|why| {
            usage(format!("cannot listen on {listen}: {why}; if the dashboard is not there already, choose another with --listen"))
        })?;
        let listener = Listener::new(socket, Vec::new(), None);
        let server = Server::new(runtime, serve::settings(paths)).map_err(usage)?;
        let is_at_terminal = std::io::stdout().is_terminal();
        let link = server.invite(&listener.url()?, is_at_terminal);
        print::note("The dashboard is at this link, which signs one browser in. Ctrl-C closes it.");
        print::line(&link)?;
        if is_at_terminal && !no_open {
            // The link is on the screen, should no browser come.
            let _ = open::that_detached(&link);
        }
        serve::run(server, listener, signals).await
    }
}
