//! `skep agents login` and `logout`.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Uri;
use skep_agents::{RemoteServer, Roster, SignIn};
use skep_home::usage;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use url::Url;

use super::catalogue_at;
use crate::print;

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, clap::Args)]
pub(in crate::commands) struct Args {
    /// The server's name, as `skep agents list` shows it before each of its tools
    name: String,
    /// A swarm, a folder of manifests, or a file with mcpServers [default: the swarm here, if any]
    #[arg(long, value_name = "PATH")]
    swarm: Option<PathBuf>,
}

/// The address to which the browser was sent back, and where to say what came of it.
type Callback = (Url, oneshot::Sender<String>);

impl Args {
    fn roster(&self) -> Result<Roster> {
        skep_access::require_person("a sign-in")?;
        let bundle = catalogue_at(self.swarm.as_deref())?;
        Ok(Roster::new(crate::runtime::for_command(false)?.host.clone(), bundle))
    }

    pub(super) fn sign_out(self) -> Result<()> {
        let (roster, name) = (self.roster()?, &self.name);
        match RemoteServer::named(&roster, name).map_err(usage)?.sign_out()? {
            true => print::text(&format!("skep has forgotten your sign-in to `{name}`.")),
            false => print::text(&format!("You were not signed in to `{name}`.")),
        }
    }

    pub(super) async fn sign_in(self) -> Result<()> {
        let (roster, name) = (self.roster()?, &self.name);
        let server = RemoteServer::named(&roster, name).map_err(usage)?;
        let (listener, redirect_uri) = listen(server.redirect_uri()).await?;
        let sign_in = server.begin(redirect_uri.as_str()).await;
        let sign_in = sign_in.with_context(|| format!("cannot sign in to `{name}`"))?;
        let (sender, callbacks) = mpsc::channel(1);
        print::note(format_args!(
            "Sign in to `{name}` in your browser, at:\n\n  {}\n",
            sign_in.page
        ));
        if io::stdin().is_terminal() {
            print::note(
                "If the browser is on another machine, paste here the address that it ends at.",
            );
            take_pasted(sender.clone());
        }
        let hear = async move |uri: Uri| {
            let (mut url, (answer, answered)) = (redirect_uri.clone(), oneshot::channel());
            url.set_query(uri.query());
            let _ = sender.send((url, answer)).await;
            answered.await.unwrap_or_default()
        };
        let (stop, stopped) = oneshot::channel::<()>();
        let serving = axum::serve(listener, axum::Router::new().fallback(hear));
        let serving =
            tokio::spawn(serving.with_graceful_shutdown(async { _ = stopped.await }).into_future());
        open_browser(&sign_in.page);
        let outcome = tokio::time::timeout(PATIENCE, finish(&sign_in, callbacks)).await;
        // The browser is given a moment to get its page.
        drop(stop);
        let _ = tokio::time::timeout(Duration::from_secs(1), serving).await;
        outcome.context("nobody signed in within 10 minutes")??;
        print::text(&format!("You are signed in to `{name}`."))
    }
}

async fn listen(registered: Option<&str>) -> Result<(TcpListener, Url)> {
    let is_here = |url: &Url| {
        url.scheme() == "http" && matches!(url.host_str(), Some("localhost" | "127.0.0.1"))
    };
    let url = registered.unwrap_or("http://127.0.0.1:0/callback").parse().ok().filter(is_here);
    let mut url = url.ok_or_else(|| {
        usage("`redirect_uri` is an address such as http://localhost:8976/callback")
    })?;
    let port = url.port().unwrap_or(80);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener =
        listener.with_context(|| format!("cannot listen for the browser on port {port}"))?;
    let _ = url.set_port(Some(listener.local_addr()?.port()));
    Ok((listener, url))
}

fn take_pasted(callbacks: mpsc::Sender<Callback>) {
    std::thread::spawn(move || {
        for line in io::stdin().lines().map_while(Result::ok) {
            let (answer, answered) = oneshot::channel();
            match line.trim().parse() {
                Ok(url) => _ = callbacks.blocking_send((url, answer)),
                Err(_) => _ = answer.send("That is no address.".into()),
            }
            print::note(skep_protocol::text::printable(
                &answered.blocking_recv().unwrap_or_default(),
            ));
        }
    });
}

/// The address is on the screen, should no browser come.
fn open_browser(page: &Url) {
    match std::env::var("BROWSER").ok().and_then(|command| shlex::split(&command)).as_deref() {
        Some([program, args @ ..]) => {
            _ = Command::new(program)
                .args(args)
                .arg(page.as_str())
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .spawn();
        }
        _ => _ = open::that_detached(page.as_str()),
    }
}

async fn finish(sign_in: &SignIn, mut callbacks: mpsc::Receiver<Callback>) -> Result<()> {
    loop {
        let (url, answer) = callbacks.recv().await.context("the listener has stopped")?;
        if !sign_in.awaits(&url) {
            let _ = answer.send("This is not the sign-in that skep is waiting for.".into());
            continue;
        }
        let outcome = sign_in.finish(&url).await;
        let _ = answer.send(match &outcome {
            Ok(()) => "skep has your sign-in. You can close the page.".into(),
            Err(why) => format!("skep could not sign in: {why}"),
        });
        return Ok(outcome?);
    }
}
