//! Holding a coding agent that has answered, so that a message resumes its conversation (9.5).

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde_json::{Value, json};
use skep_harness::page::Page;
use skep_protocol::scp::{Claim, HELD_WAKE, Hello, Inbox, Relation};
use skep_relay_client::RelayDir;
use skep_relay_client::{CallError, Connection};

use super::durable;
use super::job::{Job, Stay};
use super::process::Signals;

const TURN: Duration = Duration::from_secs(50);
/// How often it looks for a broker while there is none. It starts none: nobody is sending then.
const RETRY: Duration = Duration::from_millis(500);
/// How much of the mail one run's prompt has. Its hooks say if there is more.
const PROMPT_BYTES: usize = 200 << 10;

/// The connection that stands for the worker between its runs.
pub(super) struct Hold {
    dir: RelayDir,
    claim: Claim,
    /// Set if it is durable: the endpoint's id, under which its job is kept.
    reference: Option<String>,
    is_durable: bool,
    idle: Duration,
    client: Option<Connection>,
}

/// What a resumed run is given.
struct Mail {
    prompt: String,
    /// The spawner's newest message.
    reply_to: Option<String>,
    /// The parameters of `injected`.
    receipt: Value,
}

impl Hold {
    /// A `ticket` takes back a worker that is hibernated.
    pub(super) fn take(job: &Job, ticket: Option<String>) -> Result<Self> {
        let (Stay::Held(idle) | Stay::Durable(idle)) = job.stay else {
            bail!("it is not to be held")
        };
        let claim = Claim {
            handle: Some(job.name.clone()),
            harness: job.program.harness().map(|it| it.name.into()),
            harness_session: Some(job.session.clone().context("it has no session to resume")?),
            session: Some(job.supervisor.to_string()),
            process: Some(job.supervisor.clone()),
            grant: Some(job.grant.clone()),
            ticket,
            ..Claim::default()
        };
        let (dir, is_durable) = (RelayDir::from_environment()?, job.stay == Stay::Durable(idle));
        let mut hold = Self { dir, claim, reference: None, is_durable, idle, client: None };
        if let Err(CallError::Absent) = hold.client() {
            skep_relay_client::start_broker()?;
        }
        hold.client()?;
        hold.keep(job).map(|()| hold)
    }

    fn client(&mut self) -> Result<&mut Connection, CallError> {
        let client = match self.client.take() {
            Some(client) => client,
            None => {
                let mut client = Connection::connect(&self.dir)?;
                let hello = Hello { claim: Some(self.claim.clone().into()), ..Hello::default() };
                let me = client.hello(&hello)?.endpoint;
                self.claim.ticket = None;
                self.reference = me.filter(|_| self.is_durable).map(|me| me.id);
                let mut wake = json!({ "via": HELD_WAKE });
                self.reference.iter().for_each(|id| wake["ref"] = json!(id));
                client.call::<Value>("wake", wake)?;
                client
            }
        };
        Ok(self.client.insert(client))
    }

    fn keep(&self, job: &Job) -> Result<()> {
        self.reference.iter().try_for_each(|id| durable::keep(&self.dir, id, job))
    }

    /// Resumes the worker for each message, until it is ended or has been idle for long enough.
    pub(super) async fn serve(mut self, mut job: Job, mut signals: Signals) -> Result<()> {
        let is_durable = self.is_durable;
        while !signals.came {
            let waiting = tokio::task::spawn_blocking(move || (self.await_mail(), self));
            let mail;
            (mail, self) = tokio::select! {
                waited = waiting => waited?,
                _ = signals.next() => break,
            };
            let Some(Mail { prompt, reply_to, mut receipt }) = mail else { break };
            let confirm = |is_started: bool| {
                // Mail for a run that cannot start stays unread, and wakes no other.
                if !is_started {
                    receipt["read"] = json!([]);
                }
                let _ = self.client().and_then(|it| it.call::<Value>("injected", receipt));
            };
            let ran = job.go_on(&prompt, &mut signals, confirm, drop).await?;
            let mut exit = job.exit(&ran);
            exit["reply_to"] = json!(reply_to);
            self.keep(&job)?;
            job.report(&Hello { observe: true, ..Hello::default() }, exit)?;
        }
        if !is_durable {
            job.tidy();
        }
        Ok(())
    }

    /// `None` once it has let the worker go.
    fn await_mail(&mut self) -> Option<Mail> {
        let start = Instant::now();
        loop {
            let left = self.idle.saturating_sub(start.elapsed());
            match self.look(left.min(TURN)) {
                Ok(Some(mail)) => return Some(mail),
                Ok(None) if !left.is_zero() => {}
                Err(CallError::Absent | CallError::Closed) if !left.is_zero() => {
                    self.client = None;
                    std::thread::sleep(RETRY);
                }
                _ => break,
            }
        }
        // Otherwise the broker does the same, when the connection closes.
        let (mut client, reference) = self.client.take().zip(self.reference.as_ref())?;
        let _ = client.call::<Value>("hibernate", json!({ "wake": "spawn", "ref": reference }));
        None
    }

    fn look(&mut self, wait: Duration) -> Result<Option<Mail>, CallError> {
        let client = self.client()?;
        let woken: Value = client.call("wake_wait", json!({ "wait_s": wait.as_secs_f64() }))?;
        if woken["over"] == true {
            return Err(CallError::Closed);
        }
        if woken["due"] != true {
            return Ok(None);
        }
        let Inbox { messages, hold, .. } = client.call("inbox", json!({ "offer": true }))?;
        let page = Page::new(&messages, false, PROMPT_BYTES);
        let shown = &messages[..page.shown().len()];
        if shown.is_empty() {
            return Ok(None);
        }
        let receipt = json!({ "seqs": page.shown(), "hold": hold, "read": page.whole });
        let steer = shown
            .iter()
            .rfind(|it| it.relation == Some(Relation::Parent) || it.from.address == "me/");
        Ok(Some(Mail { reply_to: steer.map(|it| it.id.clone()), prompt: page.text, receipt }))
    }
}
