//! `skep spawn --via`, and `skep runner` at its other end (19.4).
//!
//! A runner is any command that gets a line of JSON to `skep runner` on another machine, and its
//! answer back. So nothing that a user wrote passes through a shell, not even ssh's.

use std::collections::BTreeMap;
use std::io::{self, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_access::short_name;
use skep_home::{disk, usage};
use skep_protocol::scp::methods::{
    BridgeState, BridgeStatus, GetHubLink, ListEndpoints, MintGrant,
};
use skep_protocol::{find_credential, value};
use skep_relay_client::IDENTITY_VARIABLES;
use skep_swarm::unknown;

use super::spawn::WorkerOptions;
use super::{Invocation, say};
use crate::exit::Exit;
use crate::print;

const VERSION: u64 = 2;
/// How long a worker that has joined its machine may take to be known on this one.
const MIRRORING: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct RunnerRequest {
    version: u64,
    account: String,
    /// The spawner's address, as another machine has it.
    spawner: String,
    #[serde(flatten)]
    work: WorkerOptions,
}

#[derive(Serialize, Deserialize)]
struct RunnerReply {
    name: String,
    address: String,
    joined: bool,
    remarks: String,
}

fn command(runner: &str) -> Result<Vec<String>> {
    let path = skep_home::config("runners.json").context("there is no config folder")?;
    let example = r#"{"build": ["ssh", "build.example", "skep", "runner"]}"#;
    ensure!(
        path.exists(),
        usage(format!(
            "there is no {}; it gives each runner's command, as in {example}",
            path.display()
        ))
    );
    let faulty = |why| usage(format!("{}: {why}", path.display()));
    let runners: BTreeMap<String, Vec<String>> =
        serde_json::from_value(disk::load_document(&path)?)
            .map_err(|why| faulty(format!("each runner has a command, as in {example}: {why}")))?;
    let argv =
        runners.get(runner).ok_or_else(|| faulty(unknown("runner", runner, runners.keys())))?;
    ensure!(!argv.is_empty(), faulty(format!("`{runner}` has no command, as in {example}")));
    Ok(argv.clone())
}

/// The broker's link, which has to be up.
fn link(relay: &mut Invocation) -> Result<BridgeStatus> {
    let link = relay
        .call(GetHubLink {})?
        .bridge
        .context("this machine is not linked to a hub; `skep login URL` links it")?;
    ensure!(
        link.state == BridgeState::Connected,
        "the hub is out of reach: {}",
        link.error.unwrap_or_default()
    );
    Ok(link)
}

pub(super) fn spawn_via(relay: &mut Invocation, runner: &str, work: WorkerOptions) -> Result<Exit> {
    let (argv, me, link) = (command(runner)?, relay.me()?, link(relay)?);
    let spawner = me.address.replacen("me/", &format!("me/{}/", link.machine), 1);
    let request =
        value::json(&RunnerRequest { version: VERSION, account: link.account, spawner, work })
            .to_string();
    if let Some(kind) = find_credential(&request) {
        return Err(usage(format!(
            "the command or its task holds a credential ({kind}); a runner provides those itself"
        )));
    }
    let mut input = tempfile::tempfile()?;
    io::Write::write_all(&mut input, format!("{request}\n").as_bytes())
        .and_then(|()| input.rewind())?;
    let mut command = Command::new(&argv[0]);
    for name in &IDENTITY_VARIABLES {
        let _ = command.env_remove(name);
    }
    let ran = command.args(&argv[1..]).stdin(input).stderr(Stdio::inherit()).output();
    let ran = ran.with_context(|| format!("cannot start `{}`, the runner `{runner}`", argv[0]))?;
    ensure!(ran.status.success(), "the runner `{runner}` failed ({})", ran.status);
    // A login shell may have had its say before.
    let last = ran.stdout.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let reply: RunnerReply = serde_json::from_slice(last).ok().with_context(|| {
        format!("the runner `{runner}` did not end with the answer of `skep runner`")
    })?;
    let start = Instant::now();
    while reply.joined
        && start.elapsed() < MIRRORING
        && !relay
            .call(ListEndpoints::default())?
            .endpoints
            .iter()
            .flatten()
            .any(|row| row.address == reply.address)
    {
        std::thread::sleep(Duration::from_millis(10));
    }
    let inbox = relay.inbox();
    relay.tell(json!({ "name": reply.name, "address": reply.address }), |_: Value| {
        say(format!(
            "Started {}. Its result comes to `{inbox}`.{}",
            short_name(&reply.address),
            reply.remarks
        ))
    })
}

/// Starts the worker in this process's folder.
pub(crate) fn run_for_another_machine() -> Result<()> {
    let unreadable = |why| {
        usage(format!(
            "`skep runner` reads the request of `skep spawn --via` on standard input: {why}"
        ))
    };
    let request: Value =
        serde_json::from_str(&disk::read_text(io::stdin())?).map_err(unreadable)?;
    ensure!(
        request["version"].as_u64() <= Some(VERSION),
        usage("this request is from a newer skep. Upgrade skep on this machine")
    );
    let RunnerRequest { account, spawner, work, .. } =
        serde_json::from_value(request).map_err(unreadable)?;
    let mut relay = Invocation::new(None, true)?;
    let link = link(&mut relay).context("on the runner's machine")?;
    let here = format!("me/{}/", link.machine);
    ensure!(
        link.account == account,
        "the runner's machine is of the account {:?}, not `{account}`",
        link.account
    );
    ensure!(
        !spawner.starts_with(&here),
        "the runner leads to the spawner's own machine; leave --via out"
    );
    let terms = MintGrant { on_behalf_of: Some(spawner), ..MintGrant::default() };
    let started = work.order(false, terms)?.start(&mut relay)?;
    print::json(&RunnerReply {
        address: here + &started.name,
        name: started.name,
        joined: started.has_joined,
        remarks: started.remarks,
    })
}
