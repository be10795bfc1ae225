//! Drives one run: it hears, lets the scheduler decide, commits, and only then acts.

mod errands;
mod log;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::OptionFuture;
use jiff::Timestamp;
use skep_agents::{Host, Letter, Link, Roster, Signal};
use skep_protocol::{Failure, Refusal, Response};
use skep_store::{Lease, Status, Store};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use self::log::RedactedLog;
use crate::journal::Line;
use crate::scheduler::{Assignment, AttemptId, Effect, Event, Output, Ticket};
use crate::{Error, Run, Runs, planner, thread};

/// How often the owner looks for answers and cancellations, and checks that it still is the owner.
const POLL: Duration = Duration::from_millis(100);
/// With many runs in one process, each looks less often, so that together they leave this gap.
const POLL_GAP: Duration = Duration::from_millis(1);
/// A cluster's store that takes this long was out of reach.
const STALL: Duration = Duration::from_secs(1);
/// How many letters may wait. When that many do, agents wait for the runner.
const MAILBOX: usize = 1024;

/// Follows a run as it goes.
pub trait Observer: Send {
    /// Called after each commit with its lines, and about ten times a second with none.
    fn observe(&mut self, run: &Run, lines: &[Line]);

    /// Whether to stay when only a person can move the run on. If not, it is left `waiting`.
    fn attends(&self) -> bool;
}

/// Shows nothing, and leaves a run that needs a person waiting.
pub struct Unattended;

impl Observer for Unattended {
    fn observe(&mut self, _: &Run, _: &[Line]) {}

    fn attends(&self) -> bool {
        false
    }
}

/// A run that this process owns.
pub struct Session {
    run: Run,
    store: Arc<dyn Store>,
    lease: Arc<Lease>,
    host: Arc<Host>,
    /// Set if it shares one, and else made when it is needed.
    roster: OnceLock<Arc<Roster>>,
    owns_roster: bool,
    siblings: Arc<()>,
    /// The wall clock is read once, so that setting it moves no timeout.
    epoch: (Timestamp, Instant),
    attempts: HashMap<AttemptId, AbortOnDropHandle<()>>,
    /// The attempts that have been stopped, and may not have been dropped yet.
    stopped: Vec<AbortOnDropHandle<()>>,
    tickets: HashMap<Ticket, oneshot::Sender<Result<Response, Refusal>>>,
    issued: u64,
    mailbox: (mpsc::Sender<Letter>, mpsc::Receiver<Letter>),
    /// The number of the last note that was heard.
    heard: u64,
    log: Option<RedactedLog>,
}

impl Session {
    pub(crate) fn new(run: Run, runs: &Runs, lease: Lease, host: Arc<Host>) -> Self {
        Self {
            log: RedactedLog::new(&run, &host),
            host,
            roster: OnceLock::new(),
            owns_roster: true,
            siblings: runs.sessions.clone(),
            run,
            store: runs.shared_store(),
            lease: lease.into(),
            epoch: (Timestamp::now(), Instant::now()),
            attempts: HashMap::new(),
            stopped: Vec::new(),
            tickets: HashMap::new(),
            issued: 0,
            mailbox: mpsc::channel(MAILBOX),
            heard: 0,
        }
    }

    /// Has the run use agents that outlive it. Their roster must have every agent of its bundle.
    pub fn sharing(self, roster: Arc<Roster>) -> Self {
        Self { roster: roster.into(), owns_roster: false, ..self }
    }

    fn roster(&self) -> &Arc<Roster> {
        self.roster.get_or_init(|| Roster::new(self.host.clone(), self.run.bundle().clone()).into())
    }

    /// On a tick that all runs share, so that a store can answer them together.
    fn next_poll(&self) -> Instant {
        let late = (POLL_GAP * Arc::strong_count(&self.siblings) as u32).saturating_sub(POLL);
        let past_tick = (self.now() + late).as_duration().as_nanos() as u128 % POLL.as_nanos();
        Instant::now() + late + POLL - Duration::from_nanos(past_tick as u64)
    }

    /// Lets go of the run, for another process to drive.
    pub async fn leave(self) -> Result<(), Error> {
        Ok(self.store.release(&self.lease, 0).await?)
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    /// Goes on until the run ends, waits unattended, or `interrupt` comes. Then it ends the run's
    /// agents and lets go of the run. After an error, what was committed can be resumed.
    pub async fn drive(
        mut self,
        observer: &mut dyn Observer,
        interrupt: impl Future<Output = ()>,
    ) -> Result<Run, Error> {
        let driven = self.work(observer, interrupt).await;
        for attempt in std::mem::take(&mut self.stopped) {
            let _ = attempt.await;
        }
        // This tells the attempts, as they are dropped, that their tasks will start again.
        if !self.run.status().is_final() {
            self.mailbox.1.close();
        }
        self.attempts.values().for_each(AbortOnDropHandle::abort);
        for attempt in std::mem::take(&mut self.attempts).into_values() {
            let _ = attempt.await;
        }
        self.mailbox.1.close();
        if self.owns_roster {
            self.roster().dismiss().await;
        }
        let heard = if driven.is_ok() { self.heard } else { 0 };
        let released = self.store.release(&self.lease, heard).await;
        driven.and(released.map_err(Error::from)).map(|()| self.run)
    }

    async fn work(
        &mut self,
        observer: &mut dyn Observer,
        interrupt: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        tokio::pin!(interrupt);
        let mut poll = std::pin::pin!(sleep_until(self.next_poll()));
        let mut letters = Vec::new();
        if self.lease.is_takeover() {
            self.hear_notes().await?;
        }
        let mut turn = self.await_turn();
        loop {
            self.run.advance(self.now());
            let asked = Instant::now();
            self.flush(observer).await?;
            self.allow_for_outage(asked);
            let status = self.run.status();
            let parks = status == Status::Waiting && !observer.attends() && !self.run.must_stay();
            if status.is_final() || (parks && !self.hear_notes().await?) {
                return Ok(());
            }
            let deadline = if parks { Some(self.now()) } else { self.run.deadline() };
            let alarm = deadline.map(|deadline| self.instant(deadline));
            tokio::select! {
                biased;
                () = &mut interrupt => {
                    self.run.handle(Event::Interrupted, self.now());
                    return self.flush(observer).await;
                }
                () = &mut poll => {
                    let asked = Instant::now();
                    self.store.verify(&self.lease).await?;
                    self.hear_notes().await?;
                    self.allow_for_outage(asked);
                    observer.observe(&self.run, &[]);
                    poll.as_mut().reset(self.next_poll());
                }
                Some(said) = OptionFuture::from(turn.as_mut()) => {
                    turn = None;
                    let said = said.unwrap_or_else(|why| Err(Failure::lasting(why)));
                    self.run.handle(Event::Turn(said), self.now());
                }
                _ = self.mailbox.1.recv_many(&mut letters, MAILBOX) => {
                    letters.drain(..).for_each(|letter| self.hear(letter));
                }
                () = wake_at(alarm) => {
                    if self.store.cluster().is_some_and(|it| it.outage().is_some()) {
                        let asked = Instant::now();
                        self.store.verify(&self.lease).await?;
                        self.allow_for_outage(asked);
                    }
                }
            }
        }
    }

    /// Starts to wait for the earlier turns of the run's thread, if it has to.
    fn await_turn(&self) -> Option<AbortOnDropHandle<thread::Said>> {
        let name =
            self.run.opening().thread.as_ref().filter(|_| self.run.is_queued())?.name.clone();
        let (runs, roster, id) =
            (Runs::new(self.store.clone()), self.roster().clone(), self.run.id().clone());
        let wait = async move { thread::await_turn(&runs, &roster, &id, &name).await };
        Some(AbortOnDropHandle::new(tokio::spawn(wait)))
    }

    /// No result is heard while the database is away, so that time counts towards no timeout.
    fn allow_for_outage(&mut self, asked: Instant) {
        if self.store.cluster().is_some() && asked.elapsed() >= STALL {
            self.run.postpone_timeouts(asked.elapsed() + STALL);
        }
    }

    fn now(&self) -> Timestamp {
        self.epoch.0 + self.epoch.1.elapsed()
    }

    fn instant(&self, time: Timestamp) -> Instant {
        self.epoch.1 + time.duration_since(self.epoch.0).try_into().unwrap_or(Duration::ZERO)
    }

    /// Whether there were any.
    async fn hear_notes(&mut self) -> Result<bool, Error> {
        let notes = self.store.notes(self.run.id(), self.heard).await?;
        for note in &notes {
            self.heard = note.number;
            let note = crate::runs::read_note(self.run.id(), note)?;
            self.run.handle(Event::Note(note), self.now());
        }
        Ok(!notes.is_empty())
    }

    fn hear(&mut self, Letter { from, mut signal }: Letter) {
        self.roster().mask().signal(&mut signal);
        let from = from.into();
        let event = match signal {
            Signal::Progress(progress) => Event::Progress { from, progress },
            Signal::Finished(outcome) => Event::Finished { from, outcome },
            Signal::Lost(why) => Event::Lost { from, why },
            Signal::Query(query, answer) => {
                self.issued += 1;
                self.tickets.insert(Ticket(self.issued), answer);
                Event::Query { from, ticket: Ticket(self.issued), query }
            }
        };
        self.run.handle(event, self.now());
    }

    /// Commits what the run has decided, and then carries it out.
    async fn flush(&mut self, observer: &mut dyn Observer) -> Result<(), Error> {
        let Output { lines, effects } = self.run.take_output();
        if !lines.is_empty() {
            // Before the last commit: after it, nothing would make up for a crash.
            if self.run.status().is_final() {
                crate::recall::learn(self.roster(), &self.run).await.map_err(Error::Memory)?;
            }
            let records = lines.iter().map(Line::to_json).collect();
            self.store.commit(&self.lease, self.run.commit_of(records)).await?;
            observer.observe(&self.run, &lines);
        }
        if let Some(log) = &self.log {
            log.catch_up(&self.run);
        }
        self.stopped.retain(|attempt| !attempt.is_finished());
        for effect in effects {
            match effect {
                Effect::Start(attempt, assignment) => self.start(attempt, assignment),
                Effect::Stop(attempt) => {
                    self.stopped
                        .extend(self.attempts.remove(&attempt).inspect(AbortOnDropHandle::abort));
                }
                Effect::Answer(ticket, answer) => self.answer(ticket, answer),
                Effect::Forward { from, ticket, space, request } => {
                    let answer =
                        errands::forward(&*self.store, &self.lease, &space, request).await?;
                    self.run.handle(Event::Forwarded { from, ticket, answer }, self.now());
                }
                Effect::Errand { id, space, errand } => {
                    let receipt = errands::run(&*self.store, &self.lease, &space, errand).await?;
                    self.run.handle(Event::Receipt { errand: id, receipt }, self.now());
                }
                Effect::Keep { space, name, value, private } => {
                    self.store.keep(&space, &name, value, private).await?;
                }
            }
        }
        Ok(())
    }

    fn answer(&mut self, ticket: Ticket, answer: Result<Response, Refusal>) {
        let _ = self.tickets.remove(&ticket).map(|asker| asker.send(answer));
    }

    fn start(&mut self, attempt: AttemptId, assignment: Box<Assignment>) {
        let link = Link::new(attempt.into(), self.mailbox.0.clone()).under(self.lease.clone());
        let roster = self.roster().clone();
        let work = async move {
            let performing = async {
                match &*assignment {
                    Assignment::Agent(task) => roster.perform(task, &link).await,
                    Assignment::Planner(brief) => {
                        Box::pin(planner::think(&roster, brief, &link)).await
                    }
                }
            };
            // A panic in a library must fail its task, not leave it to time out.
            let outcome = std::panic::AssertUnwindSafe(performing).catch_unwind().await;
            let outcome = outcome
                .unwrap_or_else(|_| Err(Failure::passing("skep panicked while it ran this task")));
            link.send(Signal::Finished(outcome)).await;
        };
        self.attempts.insert(attempt, AbortOnDropHandle::new(tokio::spawn(work)));
    }
}

/// A time that has come is not left to the timer, which would round it up to a millisecond.
async fn wake_at(alarm: Option<Instant>) {
    match alarm {
        Some(alarm) if alarm > Instant::now() => sleep_until(alarm).await,
        Some(_) => tokio::task::yield_now().await,
        None => std::future::pending().await,
    }
}
