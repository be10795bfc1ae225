//! A command's connection to the broker: finding or starting it, and saying who is asking.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skep_agents::AGENT_VARIABLE;
use skep_harness::{Harness, SPAWN_VARIABLE};
use skep_protocol::scp::{
    Claim, Code, EndpointKind, EndpointView, Greeting, Hello, Instance, Refusal, as_handle,
};
use skep_relay::unix::{Attestation, RelayDir, variable};
use skep_relay::{CallError, Client, without_nulls};
use skep_swarm::unknown;

use super::daemon;
use crate::print;

/// How long a command goes on trying while the broker is being started or replaced.
const RETRYING: Duration = Duration::from_secs(10);

pub(crate) struct Session {
    pub(crate) dir: RelayDir,
    pub(crate) json: bool,
    handle: Option<String>,
    /// The command waits for something, and shows its endpoint as online meanwhile.
    pub(crate) stays: bool,
    /// How this process says who it is, once that is known.
    pub(crate) hello: Option<Hello>,
    open: Option<(Client, Greeting)>,
}

/// Whether a broker knows this process to be an agent's. Without a relay, none does.
pub(crate) fn is_below_agent() -> Result<bool> {
    if !RelayDir::from_environment().is_ok_and(|dir| dir.database().exists()) {
        return Ok(false);
    }
    let mut relay = Session::new(None, false)?;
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
    Ok(Some(Session::new(handle, false)?.me()?).filter(|me| me.kind == EndpointKind::Agent))
}

pub(crate) fn is_refusal(error: &anyhow::Error, code: Code) -> bool {
    matches!(error.downcast_ref(), Some(CallError::Refused(refusal)) if refusal.code() == code)
}

pub(crate) fn cwd() -> Option<String> {
    std::env::current_dir()
        .ok()?
        .into_os_string()
        .into_string()
        .ok()
        .filter(|path| path.len() <= 512)
}

impl Session {
    /// Nothing is connected before it is needed.
    pub(crate) fn new(handle: Option<String>, json: bool) -> Result<Self> {
        let handle = handle.map(|handle| handle.strip_prefix("me/").unwrap_or(&handle).to_owned());
        Ok(Self {
            dir: RelayDir::from_environment()?,
            json,
            handle,
            stays: false,
            hello: None,
            open: None,
        })
    }

    /// One that says who it is in these words.
    pub(crate) fn saying(hello: Hello) -> Result<Self> {
        Ok(Self { hello: Some(hello), ..Self::new(None, false)? })
    }

    pub(crate) fn observing() -> Result<Self> {
        Self::saying(Hello { observe: true, ..Hello::default() })
    }

    /// Calls a method. If the broker goes away meanwhile, it is called again on the next one.
    pub(crate) fn call<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> Result<T> {
        let (mut params, mut tries) = (without_nulls(params), 0);
        // By its id, the next broker knows a message that the last one has stored.
        if method == "send" && params["client_id"].is_null() {
            params["client_id"] = uuid::Uuid::new_v4().to_string().into();
        }
        loop {
            tries += 1;
            match self.client()?.call(method, &params) {
                Err(CallError::Closed) if tries < 5 => self.disconnect(),
                Err(CallError::Refused(refusal)) => {
                    return Err(CallError::Refused(self.advise(refusal)).into());
                }
                result => return Ok(result?),
            }
        }
    }

    /// Adds to a refusal what the caller can do about it.
    fn advise(&mut self, mut refusal: Refusal) -> Refusal {
        if let Some(seconds) = refusal.detail.retry_after {
            refusal.message += &format!("; try again in {seconds} s");
        }
        if refusal.message.starts_with("no terminal") {
            refusal.message += "; a script acts as an agent, with `--as NAME`";
        }
        let missing = refusal
            .message
            .strip_prefix("there is no endpoint `")
            .and_then(|rest| rest.split_once('`'));
        if let Some((name, _)) = missing.filter(|(_, rest)| !rest.contains("peek")) {
            let listed = self.open.as_mut().and_then(|(client, _)| {
                client.call::<Value>("list", json!({ "historic": true })).ok()
            });
            let rows =
                listed.as_ref().and_then(|it| it["endpoints"].as_array()).into_iter().flatten();
            let names = rows
                .filter_map(|row| row["address"].as_str())
                .map(|it| it.strip_prefix("me/").filter(|it| !it.is_empty()).unwrap_or(it));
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
        self.open = None;
    }

    pub(crate) fn client(&mut self) -> Result<&mut Client> {
        Ok(&mut self.open()?.0)
    }

    pub(crate) fn me(&mut self) -> Result<EndpointView> {
        self.open()?
            .1
            .endpoint
            .clone()
            .ok_or_else(|| anyhow!("this process is nobody on the relay"))
    }

    /// A limit that is in force, unless it is lifted.
    pub(crate) fn limit(&mut self, name: &str) -> Result<Option<u64>> {
        Ok(self.open()?.1.limits.get(name).and_then(Value::as_u64))
    }

    fn open(&mut self) -> Result<&mut (Client, Greeting)> {
        let open = match (self.open.take(), &self.hello) {
            (Some(open), _) => open,
            (None, Some(hello)) => self.greet(hello)?,
            (None, None) => self.introduce()?,
        };
        Ok(self.open.insert(open))
    }

    /// A new connection, to a broker that is started if need be.
    pub(crate) fn greet(&self, hello: &Hello) -> Result<(Client, Greeting)> {
        self.open_with(|client| client.hello(hello))
    }

    pub(crate) fn open_with(
        &self,
        greet: impl Fn(&mut Client) -> Result<Greeting, CallError>,
    ) -> Result<(Client, Greeting)> {
        let start = Instant::now();
        loop {
            match Client::connect(&self.dir)
                .and_then(|mut client| greet(&mut client).map(|it| (client, it)))
            {
                Err(CallError::Absent) if start.elapsed() < RETRYING => daemon::start_on_demand()?,
                Err(CallError::Closed) if start.elapsed() < RETRYING => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                Err(CallError::Denied) => {
                    return Err(anyhow!(
                        "a sandbox blocks the relay's socket, {}. Use the relay's MCP tools, such as \
                         relay_send, relay_reply and relay_inbox, which run outside it",
                        self.dir.socket.display()
                    ));
                }
                greeted => return Ok(greeted?),
            }
        }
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
        hook.call::<Value>("status", json!({}))?;
        Ok(greeting.endpoint.and_then(|it| Some(it.address.rsplit_once('/')?.1.to_owned())))
    }
}
