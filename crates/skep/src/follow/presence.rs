//! A run on the relay: the parent of its coding agents, and the child of the agent that started it.
//!
//! A swarm with coding agents needs the relay, and starts a broker. Any other run only uses one that
//! is there, and goes on whatever becomes of it.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use skep_agents::{AGENT_VARIABLE, Host, Parent};
use skep_engine::Run;
use skep_protocol::scp::{Claim, DataClass, Hello, Inbox, MessageKind, as_handle, clean};
use skep_protocol::{redact, text, value};
use skep_relay::Client;
use skep_relay::unix::{Attestation, RelayDir, variable};
use skep_store::Status;
use skep_swarm::AgentKind;

use crate::relay::{Session, cwd};

/// How many of its questions a run sends. `skep runs show` has them all.
const MAX_QUESTIONS: usize = 20;
const QUESTION_BYTES: usize = 2500;
const RESULT_BYTES: usize = 1000;

#[derive(Default)]
pub(super) struct Presence {
    joined: Option<Joined>,
    /// The questions that the human has been sent.
    asked: HashSet<String>,
}

struct Joined {
    relay: Session,
    /// Its parent, unless a supervisor hands its result back.
    reports_to: Option<String>,
    token: String,
}

fn has_broker() -> bool {
    // A run inside a task has its own runner to answer to.
    let is_nested = variable(AGENT_VARIABLE).is_some() && variable("SCP_GRANT").is_none();
    !is_nested && RelayDir::from_environment().is_ok_and(|dir| Client::connect(&dir).is_ok())
}

/// Whether this is the very program of a spawn, whose supervisor hands its result back.
fn is_spawned(lineage: &[skep_protocol::scp::Instance]) -> bool {
    lineage
        .first()
        .is_some_and(|parent| variable(skep_harness::SPAWN_VARIABLE) == Some(parent.0.clone()))
}

impl Presence {
    /// `is_guarded` if an agent that may be in a sandbox asked for the run.
    pub(super) fn begin(&mut self, run: &Run, host: &Host, is_guarded: bool) -> Result<()> {
        let mut agents = run.bundle().swarms().iter().flat_map(|swarm| swarm.agents.values());
        if agents.any(|agent| matches!(agent.kind, AgentKind::Harness { .. })) {
            let joined = self.join(run).context("its coding agents need the relay")?;
            host.parent.get_or_init(|| Parent { token: joined.token.clone(), is_guarded });
        } else if has_broker() && (is_guarded || crate::relay::is_below_agent().unwrap_or(false)) {
            let _ = self.join(run);
        }
        Ok(())
    }

    fn join(&mut self, run: &Run) -> Result<&mut Joined> {
        let joined = self.joined.take().map_or_else(|| Joined::new(run), Ok)?;
        Ok(self.joined.insert(joined))
    }

    /// Sends the human the questions that are new.
    pub(super) fn ask(&mut self, run: &Run) {
        if self.asked.len() >= MAX_QUESTIONS || (self.joined.is_none() && !has_broker()) {
            return;
        }
        let (id, room) = (run.id(), MAX_QUESTIONS - self.asked.len());
        let new = run.questions().filter(|it| self.asked.insert(it.id.to_string())).take(room);
        let mut class = DataClass::Public;
        let lines = Vec::from_iter(new.map(|it| {
            if it.private.is_some() {
                class = DataClass::Private;
            }
            let call = it.call.map(|call| format!("\nIt calls {} with {}", call.agent, call.args));
            let mut words = format!("{}{}", it.question, call.unwrap_or_default());
            if words.len() > QUESTION_BYTES {
                words = format!(
                    "{}\nThis is cut. Read it whole first: `skep runs show {id}`.",
                    text::head(&words, QUESTION_BYTES)
                );
            }
            format!(
                "{words}\nAnswer with `skep approve {id} '{0}'` or `skep reject {id} '{0}'`.",
                it.task
            )
        }));
        if let Some(joined) = (!lines.is_empty()).then(|| self.join(run).ok()).flatten() {
            joined.send("me/", &lines.join("\n\n"), class);
        }
    }

    /// Tells the agent that started the run how far it came.
    pub(super) fn end(&mut self, run: &Run) {
        let Some(mut joined) = self.joined.take() else { return };
        let (report, id) = (run.for_agents(run.shown_report()), run.id());
        let state = if report.status == Status::Waiting { "waiting" } else { "done" };
        let _ =
            joined.relay.call::<Value>("status", json!({ "state": state, "note": report.status }));
        if let Some(parent) = joined.reports_to.take() {
            let result = Some(&*report.result).filter(|it| !it.is_null()).map(value::as_text);
            let words =
                report.error.or(result).map(|it| format!("\n{}", text::head(&it, RESULT_BYTES)));
            let words = words.unwrap_or_default();
            joined.send(
                &parent,
                &format!("The run {id}: {}. `skep runs show {id}` has more.{words}", report.status),
                DataClass::Public,
            );
        }
    }
}

impl Joined {
    /// It names no process, so that its commands stay whoever they are on the relay.
    fn new(run: &Run) -> Result<Self> {
        let mut relay = Session::new(None, false)?;
        let (id, lineage) = (run.id().as_str(), Attestation::current(&relay.dir).lineage);
        let handle = as_handle(&format!("run-{}", id.strip_prefix("run-").unwrap_or(id)));
        let is_spawned = is_spawned(&lineage);
        let grant = variable("SCP_GRANT").filter(|_| is_spawned);
        let handle = grant.is_none().then_some(handle);
        let claim = Claim {
            handle,
            grant,
            lineage,
            harness: Some("skep".into()),
            cwd: cwd(),
            ..Claim::default()
        };
        let (_first, greeting) =
            relay.greet(&Hello { claim: Some(claim.into()), ..Hello::default() })?;
        let (me, token) =
            greeting.endpoint.zip(greeting.token).context("the broker gave no token")?;
        relay.hello = Some(Hello { resume: Some(token.clone()), ..Hello::default() });
        let swarm = run.bundle().main();
        let name = swarm.folder.file_name().filter(|_| swarm.name.starts_with('/'));
        let name = name.map_or(swarm.name.clone(), |it| it.to_string_lossy().into());
        let title = clean::summary(&redact(swarm.description.as_ref().unwrap_or(&name)), 64);
        relay.call::<Value>("title", json!({ "text": title }))?;
        relay.call::<Value>("status", json!({ "state": "working", "note": "" }))?;
        let reader = Session::saying(relay.hello.clone().unwrap_or_default())?;
        std::thread::spawn(move || answer_mail(reader));
        Ok(Self { relay, reports_to: me.parent.filter(|_| !is_spawned), token })
    }

    fn send(&mut self, to: &str, body: &str, class: DataClass) {
        let draft = json!({ "to": to, "body": redact(body), "data_class": class });
        let _ = self.relay.call::<Value>("send", draft);
    }
}

/// A run has no model to read its mail. Nobody is left waiting for it.
fn answer_mail(mut relay: Session) -> Result<()> {
    const ANSWER: &str = "This is a run, and it reads no messages. An agent decides for itself and \
        says so in its result, or asks the human, `me/`. A person answers a run's question with \
        `skep approve` or `skep reject`.";
    loop {
        let Inbox { messages, .. } = relay.call("inbox", json!({ "wait_s": 50 }))?;
        relay.call::<Value>(
            "ack",
            json!({ "seqs": Vec::from_iter(messages.iter().filter_map(|it| it.seq)) }),
        )?;
        for message in
            messages.iter().filter(|it| it.kind == MessageKind::Request || it.from.address == "me/")
        {
            let _ = relay.reply(&message.id, json!({ "body": ANSWER }));
        }
    }
}
