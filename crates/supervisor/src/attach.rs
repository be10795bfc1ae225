//! `skep attach`: a person takes an agent's conversation over in their terminal, and gives it back.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use skep_access::supervised::{Lock, SupervisedAgent};
use skep_access::{RelaySession, is_refusal};
use skep_harness::{Harness, SPAWN_VARIABLE};
use skep_protocol::scp::Code;
use skep_protocol::scp::methods::Attach;
use skep_relay_client::IDENTITY_VARIABLES;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use crate::order::own_key;

/// Runs the agent's harness in this terminal, and returns whether that ended well. The agent's own
/// turn is ended first, and goes on afterwards.
pub async fn attach(agent: &SupervisedAgent, relay: &mut RelaySession) -> Result<bool> {
    let (record, name) = (agent.known()?, &agent.name);
    let session =
        record.session.as_ref().with_context(|| format!("{name} has no conversation yet"))?;
    let launch = record.worker.attach(&skep_home::folder()?, session)?;
    ensure!(record.folder.is_dir(), "{name} worked in {}, which is gone", record.folder.display());
    // A supervisor takes this lock for an instant, to see whether it is free.
    let mut wanted = agent.try_lock(Lock::Person)?;
    if wanted.is_none() {
        tokio::time::sleep(Duration::from_millis(50)).await;
        wanted = agent.try_lock(Lock::Person)?;
    }
    let _wanted = wanted.with_context(|| format!("someone is attached to {name} already"))?;
    // The relay may have forgotten an agent that ended long ago, whose name is then free.
    let mut lend = |process| match relay.call(Attach { endpoint: name.clone(), process }) {
        Err(why) if !is_refusal(&why, Code::NotFound) => Err(why),
        _ => Ok(()),
    };
    lend(Some(own_key()?))?;
    // The record is read again, since a new supervisor may have started before the lock was taken.
    if let Some(supervisor) = agent.known()?.live_supervisor() {
        let pid = Pid::from_raw(supervisor.pid.try_into()?).context("no such process")?;
        // It may have exited since.
        let _ = kill_process(pid, Signal::USR1);
    }
    let _driver = agent.lock(Lock::Driver)?;

    let mut command = Command::new(&launch.argv[0]);
    let sessions = Harness::ALL.into_iter().flat_map(|harness| harness.session_variables);
    for variable in IDENTITY_VARIABLES.iter().chain(sessions) {
        command.env_remove(variable);
    }
    // As a spawned one, it leaves no waiter behind that would take the place of its supervisor's.
    command.env("SCP_NAME", name).env(SPAWN_VARIABLE, own_key()?.0).env("PWD", &record.folder);
    command.args(&launch.argv[1..]).envs(launch.variables).current_dir(&record.folder);
    // The terminal sends these to the harness too, and this process has to outlast that.
    let _ignored = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::quit())?,
        signal(SignalKind::hangup())?,
    ];
    let status =
        command.status().await.with_context(|| format!("cannot start `{}`", launch.argv[0]));
    lend(None)?;
    Ok(status?.success())
}
