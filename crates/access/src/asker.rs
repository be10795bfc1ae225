//! Whether a person, an agent or a run's task has started this process.

use std::sync::OnceLock;

use anyhow::Result;
use skep_agents::AGENT_VARIABLE;
use skep_engine::Run;
use skep_harness::{SPAWN_VARIABLE, SUPERVISOR_NAME};
use skep_home::usage;
use skep_protocol::scp::{Code, EndpointKind, EndpointView, Hello};
use skep_relay_client::{Attestation, RelayDir, variable};

use crate::session::{RelaySession, is_refusal};

/// Whether a broker knows this process to be an agent's. Without a relay, none does.
pub fn is_below_agent() -> Result<bool> {
    let dir = RelayDir::from_environment().ok().filter(|dir| dir.database().exists());
    let Some(dir) = dir else { return Ok(false) };
    let lineage = Attestation::current(&dir).lineage;
    let hello = Hello { human: true, brief: true, lineage, ..Hello::default() };
    match RelaySession::saying(hello)?.me() {
        Err(error) if is_refusal(&error, Code::Unauthorized) => Ok(true),
        me => Ok(me?.kind == EndpointKind::Agent),
    }
}

/// The agent that this process acts for, if it acts for one.
pub fn agent(handle: Option<String>) -> Result<Option<EndpointView>> {
    if handle.is_none() && variable("SCP_GRANT").is_none() && !is_below_agent()? {
        return Ok(None);
    }
    Ok(Some(RelaySession::new(handle)?.me()?).filter(|me| me.kind == EndpointKind::Agent))
}

pub fn refuse_task(what: &str) -> Result<()> {
    if variable(AGENT_VARIABLE).is_some() || skep_agents::is_below_keeper() {
        return Err(usage(format!("{what} does not work from inside a task")));
    }
    Ok(())
}

/// Whether a run has to be kept from whoever reads this process's output. A coding agent's shell is
/// shown nothing private, since its model is not skep's to choose.
pub fn withholds(run: &Run) -> Result<bool> {
    // `--each` asks for every row.
    static IS_BELOW_AGENT: OnceLock<bool> = OnceLock::new();
    if !run.has_private_data() {
        return Ok(false);
    }
    let is_below_agent = IS_BELOW_AGENT.get().copied().map_or_else(is_below_agent, Ok)?;
    Ok(*IS_BELOW_AGENT.get_or_init(|| is_below_agent))
}

fn is_below_supervisor() -> bool {
    let mut above = skep_os::Process::chain(std::os::unix::process::parent_id());
    above.any(|process| process.argv() == [SUPERVISOR_NAME])
}

/// Refuses to do for an agent what only a person may do.
pub fn require_person(what: &str) -> Result<()> {
    refuse_task(what)?;
    // A worker without hooks may not be on the relay.
    if variable(SPAWN_VARIABLE).is_some() || is_below_supervisor() || is_below_agent()? {
        return Err(usage(format!("{what} takes a person, and this process runs below an agent")));
    }
    Ok(())
}

/// The name under which an answer or a signal from this process is recorded.
pub fn signature() -> Result<String> {
    let user =
        variable("USER").or_else(|| variable("LOGNAME")).unwrap_or_else(|| "the user".into());
    Ok(if is_below_agent()? { format!("an agent of {user}") } else { user })
}
