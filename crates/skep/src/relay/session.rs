//! A command's client of the broker: it works out who is asking, and adds advice to refusals.

use std::io::{self, IsTerminal};

use anyhow::{Result, anyhow};
use serde_json::Value;
use skep_agents::AGENT_VARIABLE;
use skep_harness::{Harness, SPAWN_VARIABLE};
use skep_protocol::scp::methods::{Filter, ListEndpoints, Method, SetStatus};
use skep_protocol::scp::{
    Cause, Claim, Code, EndpointKind, EndpointView, Greeting, Hello, Instance, Refusal, as_handle,
};
use skep_relay_client::{Attestation, RelayDir, variable};
use skep_relay_client::{CallError, Client, cwd};
use skep_swarm::unknown;

use crate::print;

pub(crate) struct RelaySession {
    pub(crate) dir: RelayDir,
    pub(crate) json: bool,
    handle: Option<String>,
    /// The command waits for something, and shows its endpoint as online meanwhile.
    pub(crate) stays: bool,
    /// How this process says who it is, once that is known.
    pub(crate) hello: Option<Hello>,
    client: Option<Client>,
}

/// Whether a broker knows this process to be an agent's. Without a relay, none does.
pub(crate) fn is_below_agent() -> Result<bool> {
    if !RelayDir::from_environment().is_ok_and(|dir| dir.database().exists()) {
        return Ok(false);
    }
    let mut relay = RelaySession::new(None, false)?;
    relay.hello = Some(Hello {
        human: true,
        brief: true,
        lineage: Attestation::current(&relay.dir).lineage,
        ..Hello::default()
    });
    match relay.me() {
        Err(error) if is_refusal(&error, Code::Unauthorized) => Ok(true),
        me => Ok(me?.kind == EndpointKind::Agent),
    }
}

/// The agent that this process acts for, if it acts for one.
pub(crate) fn agent(handle: Option<String>) -> Result<Option<EndpointView>> {
    if handle.is_none() && variable("SCP_GRANT").is_none() && !is_below_agent()? {
        return Ok(None);
    }
    Ok(Some(RelaySession::new(handle, false)?.me()?).filter(|me| me.kind == EndpointKind::Agent))
}

pub(crate) fn is_refusal(error: &anyhow::Error, code: Code) -> bool {
    error.downcast_ref::<CallError>().is_some_and(|error| error.is_refusal(code))
}

impl RelaySession {
    /// Nothing is connected before it is needed.
    pub(crate) fn new(handle: Option<String>, json: bool) -> Result<Self> {
        let handle = handle.map(|handle| handle.strip_prefix("me/").unwrap_or(&handle).to_owned());
        Ok(Self {
            dir: RelayDir::from_environment()?,
            json,
            handle,
            stays: false,
            hello: None,
            client: None,
        })
    }

    /// One that says who it is in these words.
    pub(crate) fn saying(hello: Hello) -> Result<Self> {
        Ok(Self { hello: Some(hello), ..Self::new(None, false)? })
    }

    pub(crate) fn observing() -> Result<Self> {
        Self::saying(Hello { observe: true, ..Hello::default() })
    }

    pub(crate) fn call<M: Method>(&mut self, method: M) -> Result<M::Result> {
        match self.client()?.call(method) {
            Err(CallError::Refused(refusal)) => {
                Err(CallError::Refused(self.advise(refusal)).into())
            }
            result => Ok(result?),
        }
    }

    /// Adds to a refusal what the caller can do about it.
    fn advise(&mut self, mut refusal: Refusal) -> Refusal {
        if let Some(seconds) = refusal.detail.retry_after {
            refusal.message += &format!("; try again in {seconds} s");
        }
        let cause = refusal.detail.cause.take().map(|cause| *cause);
        if cause == Some(Cause::NoTerminal) {
            refusal.message += "; a script acts as an agent, with `--as NAME`";
        }
        if let Some(Cause::NoEndpoint(name)) = &cause {
            let name = name.as_str();
            let list = |client: &mut Client| {
                client.call(ListEndpoints(Filter::historic())).ok()?.endpoints
            };
            let rows = self.client.as_mut().and_then(list).unwrap_or_default();
            let names = rows.iter().map(|row| super::list::name(&row.address));
            let hint = unknown("", name.strip_prefix("me/").unwrap_or(name), names);
            let advice = if matches!(name, "me" | "user" | "human") {
                "the human is `me/`"
            } else if name.contains('/') && hint.contains("`; known: ") && !name.starts_with("me/")
            {
                "`skep list` shows your machines' agents, and `skep list --contacts` other people's"
            } else {
                hint.rsplit("`; ").next().unwrap_or_default()
            };
            refusal.message += &format!("; {advice}");
        }
        refusal
    }

    /// The command that reads this session's mail.
    pub(crate) fn inbox(&self) -> String {
        self.handle.as_ref().map_or("skep inbox".into(), |name| format!("skep inbox --as {name}"))
    }

    pub(crate) fn disconnect(&mut self) {
        self.client = None;
    }

    pub(crate) fn client(&mut self) -> Result<&mut Client> {
        let client = match (self.client.take(), &self.hello) {
            (Some(client), _) => client,
            (None, Some(hello)) => Client::saying(self.dir.clone(), hello.clone()),
            (None, None) => self.introduce()?.0,
        };
        Ok(self.client.insert(client))
    }

    pub(crate) fn me(&mut self) -> Result<EndpointView> {
        let me = self.client()?.greeting()?.endpoint.clone();
        me.ok_or_else(|| anyhow!("this process is nobody on the relay"))
    }

    /// A limit that is in force, unless it is lifted.
    pub(crate) fn limit(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self.client()?.greeting()?.limits.get(name).and_then(Value::as_u64))
    }

    /// A new client, which has said this.
    pub(crate) fn greet(&self, hello: &Hello) -> Result<(Client, Greeting)> {
        let mut client = Client::saying(self.dir.clone(), hello.clone());
        let greeting = client.greeting()?.clone();
        Ok((client, greeting))
    }

    /// Works out who this process is: an agent that it names, a spawned worker, the agent in whose
    /// shell it runs, or else the human.
    fn introduce(&mut self) -> Result<(Client, Greeting)> {
        let Attestation { lineage, own: attested, script, harness } =
            Attestation::current(&self.dir);
        let thread = harness.and_then(|name| variable(Harness::named(&name)?.thread_variable?));
        let grant = variable("SCP_GRANT");
        let task =
            || variable(AGENT_VARIABLE).filter(|_| grant.is_none()).map(|name| as_handle(&name));
        let observe = Hello {
            observe: true,
            attested: if attested.is_empty() { script } else { attested.clone() },
            grant: grant.clone(),
            harness_session: thread.clone(),
            ..Hello::default()
        };
        let claim = Claim { lineage: lineage.clone(), ..Claim::default() };
        let hello = if let Some(handle) = self.handle.clone().or_else(task) {
            // A worker joins first, so that whoever it names sits below it, within its limits.
            if grant.is_some() && self.greet(&observe).is_err() {
                self.join_as_worker(Claim { grant, ..claim.clone() }, attested.last())?;
            }
            let claim = Claim { handle: Some(handle), exact: true, cwd: cwd(), ..claim };
            Hello { claim: Some(claim.into()), attested, ..Hello::default() }
        } else {
            match self.greet(&observe) {
                Ok(open) if open.1.endpoint.is_some() => {
                    self.hello = Some(observe);
                    return Ok(open);
                }
                Ok(_) => {
                    let tty = io::stdin().is_terminal()
                        || io::stdout().is_terminal()
                        || io::stderr().is_terminal();
                    Hello { human: true, tty, lineage, cwd: cwd(), ..Hello::default() }
                }
                Err(error) if grant.is_some() && is_refusal(&error, Code::Unauthorized) => {
                    let handle = self.join_as_worker(
                        Claim { grant: grant.clone(), ..claim.clone() },
                        attested.last(),
                    )?;
                    Hello {
                        claim: Some(Claim { handle, grant, ..claim }.into()),
                        attested,
                        ..Hello::default()
                    }
                }
                Err(error) => return Err(error),
            }
        };
        let hello = Hello { brief: !self.stays, harness_session: thread, ..hello };
        let open = self.greet(&hello)?;
        if let Some((_, made)) = open
            .1
            .token
            .as_ref()
            .zip(open.1.endpoint.as_ref())
            .filter(|_| self.handle.is_some() && !self.json)
        {
            print::note(format_args!("{} is new on the relay.", made.address));
        }
        self.hello = Some(hello);
        Ok(open)
    }

    /// Registers a spawned program that has no integration of its own, and returns its handle. Its
    /// supervisor stands for it, since that lives as long as the worker does.
    fn join_as_worker(
        &self,
        mut claim: Claim,
        harness: Option<&Instance>,
    ) -> Result<Option<String>> {
        let process = variable(SPAWN_VARIABLE).map(Instance).or(harness.cloned());
        let below = claim.lineage.iter().position(|key| Some(key) == process.as_ref());
        claim.lineage.drain(..below.map_or(0, |at| at + 1));
        let session = process.as_ref().map(ToString::to_string);
        let claim = Claim {
            handle: variable("SCP_NAME"),
            harness: variable("SCP_HARNESS"),
            cwd: cwd(),
            process,
            session,
            ..claim
        };
        let (mut hook, greeting) =
            self.greet(&Hello { transient: true, claim: Some(claim.into()), ..Hello::default() })?;
        hook.call(SetStatus::default())?;
        Ok(greeting
            .endpoint
            .and_then(|endpoint| Some(endpoint.address.rsplit_once('/')?.1.to_owned())))
    }
}
