//! The conversation with one worker process, from its start to its end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use serde_json::json;
use skep_protocol::{Failure, Kind, Message, MessageId, PROTOCOL};
use skep_swarm::Period;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio::net::unix::pipe;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use crate::process::{Handle, Lines, Process};
use crate::{Link, Mask, Output, Signal, socket};

/// How long a new process may take to send `AGENT_READY`.
const STARTUP: Duration = Duration::from_secs(120);
/// How long a worker may take to answer the `PING` that follows a cancelled task.
const PROBE: Duration = Duration::from_secs(1);
/// The silence allowed to a worker that sends heartbeats though its manifest names no period.
const HEARTBEAT: Duration = Duration::from_secs(30);
const PING_PERIOD: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_millis(100);
/// The worker's output is not read while this many of its requests are unanswered.
const MAX_REQUESTS: usize = 1024;

pub(super) enum Order {
    /// With the line of its `TASK_REQUEST`.
    Start(MessageId, Vec<u8>, Assignment),
    Cancel(MessageId),
}

pub(super) struct Assignment {
    pub(super) link: Link,
    /// Dropped unanswered only if the worker never saw the task.
    pub(super) done: oneshot::Sender<Result<Output, Failure>>,
}

#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) idle: Duration,
    pub(super) heartbeat: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Starting,
    Ready,
    /// A task was cancelled at this time. The worker may be stuck on it, so new tasks wait for a `PONG`.
    Probing(Instant),
    /// It did not answer. It takes no new task, and ends when those that it has are over.
    Retired,
}

/// A line for the worker. An answer holds its request's permit until it has been written.
type Outgoing = (Vec<u8>, Option<OwnedSemaphorePermit>);

pub(super) struct Session {
    name: String,
    handle: Handle,
    lines: Lines,
    outbox: mpsc::UnboundedSender<Outgoing>,
    requests: Arc<Semaphore>,
    mask: Arc<Mask>,
    patience: Patience,
    state: State,
    held: Vec<(MessageId, Vec<u8>, Assignment)>,
    running: HashMap<MessageId, Assignment>,
    /// When it last spoke, or was last given work after having none.
    heard: Instant,
    pinged: Instant,
    busy: Instant,
}

impl Session {
    pub(super) fn new(name: String, process: Process, patience: Patience, mask: Arc<Mask>) -> Self {
        let Process { stdin, stdout, handle } = process;
        let (outbox, outgoing) = mpsc::unbounded_channel();
        tokio::spawn(write(stdin, outgoing));
        let now = Instant::now();
        Self {
            name,
            lines: handle.lines(stdout),
            handle,
            outbox,
            requests: Semaphore::new(MAX_REQUESTS).into(),
            mask,
            patience,
            state: State::Starting,
            held: Vec::new(),
            running: HashMap::new(),
            heard: now,
            pinged: now,
            busy: now,
        }
    }

    pub(super) async fn run(mut self, mut orders: mpsc::UnboundedReceiver<Order>) {
        let ending = self.converse(&mut orders).await;
        orders.close();
        let Err(failure) = ending else {
            drop(orders);
            self.send(Kind::Terminate, None);
            drop(self.outbox);
            self.handle.ended_soon().await;
            return;
        };
        // Tasks that a worker never saw go to the next one, unless it would fail in the same way.
        let mut lost: Vec<_> = self.running.into_values().collect();
        if self.state == State::Starting {
            lost.extend(self.held.into_iter().map(|(.., assignment)| assignment));
            while let Ok(order) = orders.try_recv() {
                if let Order::Start(.., assignment) = order {
                    lost.push(assignment);
                }
            }
        }
        lost.into_iter().for_each(|assignment| _ = assignment.done.send(Err(failure.clone())));
    }

    /// Returns when the worker is no longer needed, or with what it did wrong.
    async fn converse(
        &mut self,
        orders: &mut mpsc::UnboundedReceiver<Order>,
    ) -> Result<(), Failure> {
        let mut ticks = interval_at(Instant::now() + TICK, TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let has_room = self.requests.available_permits() > 0;
            tokio::select! {
                biased;
                order = orders.recv() => match order {
                    Some(order) => self.obey(order),
                    None => return Ok(()),
                },
                _ = ticks.tick() => if !self.is_needed()? {
                    return Ok(());
                },
                line = self.lines.next(), if has_room => match line {
                    Some(line) => self.hear(&line.map_err(|why| self.fault(why))?).await?,
                    None => return Err(match self.handle.ended_soon().await {
                        Some(ended) => ended.failure(&self.name, &self.mask),
                        None => self.fault("closed its standard output"),
                    }),
                },
                _ = self.requests.clone().acquire_owned(), if !has_room => self.heard = Instant::now(),
            }
        }
    }

    fn fault(&self, what: impl std::fmt::Display) -> Failure {
        Failure::passing(format!("{} {what}", self.name))
    }

    fn send(&self, kind: Kind, about: Option<MessageId>) {
        let message_id = (kind == Kind::Ping).then(|| "ping".to_owned().into());
        let message =
            Message { message_id, task_id: about.clone(), ..Message::new(kind, json!({})) };
        let _ = self.outbox.send((message.answering(about).to_line(), None));
    }

    fn obey(&mut self, order: Order) {
        self.busy = Instant::now();
        match (order, self.state) {
            (Order::Start(id, line, assignment), State::Ready) => {
                if self.running.is_empty() {
                    (self.heard, self.pinged) = (self.busy, self.busy);
                }
                self.running.insert(id, assignment);
                let _ = self.outbox.send((line, None));
            }
            (Order::Start(..), State::Retired) => {}
            (Order::Start(id, line, assignment), _) => self.held.push((id, line, assignment)),
            (Order::Cancel(id), state) => {
                self.held.retain(|(held, ..)| *held != id);
                if self.running.remove(&id).is_some() {
                    self.send(Kind::TaskCancel, Some(id));
                    if state == State::Ready {
                        self.send(Kind::Ping, None);
                        self.state = State::Probing(self.busy);
                    }
                }
            }
        }
    }

    fn become_ready(&mut self) {
        self.state = State::Ready;
        for (id, line, assignment) in std::mem::take(&mut self.held) {
            self.obey(Order::Start(id, line, assignment));
        }
    }

    /// Looks at the clock. It is an error for the worker to have been silent too long.
    fn is_needed(&mut self) -> Result<bool, Failure> {
        match self.state {
            State::Starting if self.heard.elapsed() > STARTUP => {
                return Err(self.fault(format!("sent no AGENT_READY in {}", Period(STARTUP))));
            }
            State::Probing(since) if since.elapsed() > PROBE => {
                self.state = State::Retired;
                self.held.clear();
            }
            _ => {}
        }
        if self.running.is_empty() {
            let idle = self.held.is_empty() && self.busy.elapsed() > self.patience.idle;
            return Ok(!idle && self.state != State::Retired);
        }
        let heartbeat = self.patience.heartbeat;
        if let Some(limit) = heartbeat.filter(|limit| self.heard.elapsed() > *limit) {
            return Err(
                self.fault(format!("sent no heartbeat for {}, and was ended", Period(limit)))
            );
        }
        // One at a time, so that they do not pile up for a worker that is not reading.
        if self.heard >= self.pinged
            && self.heard.elapsed() > heartbeat.map_or(PING_PERIOD, |h| h / 3)
        {
            self.pinged = Instant::now();
            self.send(Kind::Ping, None);
        }
        Ok(true)
    }

    async fn hear(&mut self, line: &[u8]) -> Result<(), Failure> {
        self.heard = Instant::now();
        let message: Message = serde_json::from_slice(line).map_err(|why| {
            let start = self.mask.excerpt(line);
            self.fault(format!(
                "wrote a line that is no message ({why}); logs belong on standard error: {start}"
            ))
        })?;
        let about = message.correlation_id.as_ref().or(message.task_id.as_ref());
        match (message.kind, self.state) {
            (Kind::AgentReady, State::Starting) if message.payload["protocol"] == PROTOCOL => {
                self.become_ready();
            }
            (_, State::Starting) => {
                let expected =
                    json!({ "type": Kind::AgentReady, "payload": { "protocol": PROTOCOL } });
                let start = self.mask.excerpt(line);
                return Err(self.fault(format!("must first write {expected}, but wrote {start}")));
            }
            (Kind::TaskResult | Kind::Error, _) => {
                let id = about.ok_or_else(|| {
                    self.fault(format!("gave no `correlation_id` in {}", self.mask.excerpt(line)))
                })?;
                let outcome = match message.kind {
                    Kind::Error => Err(Failure::from_payload(&message.payload)),
                    _ => Ok(Output::new(message.payload.clone())),
                };
                let _ = self.running.remove(id).map(|assignment| assignment.done.send(outcome));
            }
            (Kind::TaskProgress, _) => {
                if let Some(assignment) = about.and_then(|id| self.running.get(id)) {
                    assignment.link.send(Signal::Progress(message.payload.clone())).await;
                }
            }
            (Kind::Pong, State::Probing(_)) => self.become_ready(),
            (Kind::Heartbeat, _) => _ = self.patience.heartbeat.get_or_insert(HEARTBEAT),
            (Kind::Pong | Kind::Status | Kind::AgentReady, _) => {}
            (Kind::Unknown, _) if message.message_id.is_none() => {}
            _ => self.pass_on(&message).await,
        }
        Ok(())
    }

    async fn pass_on(&mut self, request: &Message) {
        let permit = self.requests.clone().try_acquire_owned().ok();
        let link = request.task_id.as_ref().and_then(|id| self.running.get(id)).map(|a| &a.link);
        let answer = socket::submit(link, request).await;
        let outbox = self.outbox.clone();
        tokio::spawn(async move { _ = outbox.send((answer.await.to_line(), permit)) });
    }
}

/// Writes apart from the reading, so that a worker which is itself blocked on writing cannot
/// deadlock with its runner. Lines that are ready together go out together.
async fn write(
    stdin: pipe::Sender,
    mut outgoing: mpsc::UnboundedReceiver<Outgoing>,
) -> std::io::Result<()> {
    let mut stdin = BufWriter::new(stdin);
    while let Some((line, _permit)) = outgoing.recv().await {
        stdin.write_all(&line).await?;
        if outgoing.is_empty() {
            stdin.flush().await?;
        }
    }
    Ok(())
}
