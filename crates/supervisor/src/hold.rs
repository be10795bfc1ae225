//! Holding a coding agent that has answered, so that a message resumes its conversation (9.5).

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use skep_harness::page::Page;
use skep_protocol::scp::methods::{
    AwaitWake, ConfirmShown, Hibernate, ReadInbox, ReportExit, SetWake,
};
use skep_protocol::scp::{Claim, HELD_WAKE, Hello, Inbox, Relation};
use skep_relay_client::{CallError, Client, Connection, RelayDir};

use crate::durable;
use crate::job::{Job, Stay};
use crate::process::Signals;

/// How long a message resumes a coding agent that has answered.
pub const HELD_FOR: Duration = Duration::from_secs(30 * 60);
const TURN: Duration = Duration::from_secs(50);
/// How often it looks for a broker while there is none. It starts none: nobody is sending then.
const RETRY: Duration = Duration::from_millis(500);
/// How much of the mail one run's prompt has. Its hooks say if there is more.
const PROMPT_BYTES: usize = 200 << 10;

/// The connection that stands for the worker between its runs.
pub(crate) struct HeldWorker {
    dir: RelayDir,
    /// Set if it is durable: the endpoint's id, under which its job is kept.
    reference: Option<String>,
    idle: Duration,
    client: Client,
}

/// What a resumed run is given.
struct Resumption {
    prompt: String,
    /// The spawner's newest message.
    reply_to: Option<String>,
    receipt: ConfirmShown,
}

impl HeldWorker {
    /// A `ticket` takes back a worker that is hibernated.
    pub(crate) fn take(job: &Job, ticket: Option<String>) -> Result<Self> {
        let (Stay::Held(idle) | Stay::Durable(idle)) = job.stay else {
            bail!("it is not to be held")
        };
        let mut claim = Claim {
            handle: Some(job.name.clone()),
            harness: job
                .program
                .worker()
                .and_then(|worker| worker.harness())
                .map(|harness| harness.name.into()),
            harness_session: Some(job.session.clone().context("it has no session to resume")?),
            session: Some(job.supervisor.to_string()),
            process: Some(job.supervisor.clone()),
            grant: Some(job.grant.clone()),
            ticket,
            ..Claim::default()
        };
        let (dir, is_durable) = (RelayDir::from_environment()?, job.stay == Stay::Durable(idle));
        let mut client = Client::new(dir.clone(), move |connection: &mut Connection| {
            let greeting = connection
                .hello(&Hello { claim: Some(claim.clone().into()), ..Hello::default() })?;
            claim.ticket = None;
            let r#ref = greeting.endpoint.as_ref().filter(|_| is_durable).map(|me| me.id.clone());
            connection.call(SetWake { via: HELD_WAKE.into(), r#ref }).map(|_| greeting)
        });
        let reference = client.greeting()?.endpoint.clone().filter(|_| is_durable).map(|me| me.id);
        let hold = Self { dir, reference, idle, client: client.without_starting() };
        hold.keep(job).map(|()| hold)
    }

    fn keep(&self, job: &Job) -> Result<()> {
        self.reference.as_ref().map_or(Ok(()), |id| durable::keep(&self.dir, id, job))
    }

    /// Resumes the worker for each message, until it is ended or has been idle for long enough.
    pub(crate) async fn serve(mut self, mut job: Job, mut signals: Signals) -> Result<()> {
        let is_durable = self.reference.is_some();
        while !signals.came {
            let waiting = tokio::task::spawn_blocking(move || (self.await_mail(), self));
            let mail;
            (mail, self) = tokio::select! {
                waited = waiting => waited?,
                _ = signals.next() => break,
            };
            let Some(Resumption { prompt, reply_to, mut receipt }) = mail else { break };
            let confirm = |is_started: bool| {
                // Mail for a run that cannot start stays unread, and wakes no other.
                if !is_started {
                    receipt.read.clear();
                }
                let _ = self.client.call(receipt);
            };
            let ran = job.go_on(&prompt, &mut signals, confirm).await?;
            let exit = ReportExit { reply_to, ..job.exit(&ran) };
            self.keep(&job)?;
            job.report(&Hello { observe: true, ..Hello::default() }, exit)?;
        }
        if !is_durable {
            job.tidy();
        }
        Ok(())
    }

    /// `None` once it has let the worker go.
    fn await_mail(&mut self) -> Option<Resumption> {
        let start = Instant::now();
        loop {
            let left = self.idle.saturating_sub(start.elapsed());
            match self.look(left.min(TURN)) {
                Ok(Some(mail)) => return Some(mail),
                Ok(None) if !left.is_zero() => {}
                Err(CallError::Absent | CallError::Closed) if !left.is_zero() => {
                    std::thread::sleep(RETRY);
                }
                _ => break,
            }
        }
        // Otherwise the broker does the same, when the connection closes.
        let r#ref = Some(self.reference.clone()?);
        let _ = self.client.call(Hibernate { wake: "spawn".into(), r#ref, ..Hibernate::default() });
        None
    }

    fn look(&mut self, wait: Duration) -> Result<Option<Resumption>, CallError> {
        let woken = self.client.call(AwaitWake { wait_s: wait.as_secs_f64() })?;
        if woken.over {
            self.client.disconnect();
            return Err(CallError::Closed);
        }
        if !woken.due {
            return Ok(None);
        }
        let Inbox { messages, hold, .. } =
            self.client.call(ReadInbox { offer: true, ..ReadInbox::default() })?;
        let page = Page::new(&messages, false, PROMPT_BYTES);
        let shown = &messages[..page.shown().len()];
        if shown.is_empty() {
            return Ok(None);
        }
        let receipt = ConfirmShown {
            seqs: page.shown(),
            hold,
            read: page.whole.clone(),
            ..ConfirmShown::default()
        };
        let steer = shown.iter().rfind(|message| {
            message.relation == Some(Relation::Parent) || message.from.address == "me/"
        });
        Ok(Some(Resumption {
            reply_to: steer.map(|message| message.id.clone()),
            prompt: page.text,
            receipt,
        }))
    }
}
