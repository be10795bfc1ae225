//! `skep hook HARNESS [EVENT]`: what happens at a turn boundary (8.2).
//!
//! A hook is on a session's critical path. Whatever goes wrong, it says nothing and exits 0, within
//! its deadline. It confirms only what it has printed, so one that dies loses no message.

mod bulletin;
mod deadline;
mod delegation;
mod deliver;
mod payload;
mod stop;
mod waiter;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use skep_protocol::scp::{Claim, EndpointView, Greeting, Subagent, clean, frame};
use skep_relay_client::{CallError, Connection, start_broker, without_nulls};
use skep_relay_client::{RelayDir, variable};
use skep_store::Store;

use self::deadline::Deadline;
use self::delegation::Delegation;
use self::payload::Payload;
use crate::harness::Point;
use crate::{Harness, Seat};

/// The event under which a hook is a waiter, which wakes its session.
pub(crate) const WAIT: &str = "wait";
/// Keeps a harness, and all below it, off the relay.
pub const OFF_VARIABLE: &str = "SKEP_OFF_RELAY";
/// Has a hook say on standard error why it did nothing.
const DEBUG_VARIABLE: &str = "SKEP_HOOK_DEBUG";
/// How much of a prompt or an answer goes into a digest (13.2).
const TURN_CHARS: usize = 16_000;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What a hook needs of the program around it.
pub struct Surroundings {
    /// The folder of skep's own state.
    pub state: PathBuf,
    pub open_store: fn() -> Option<Box<dyn Store>>,
}

/// A hook that has reached the broker.
struct Hook<'a> {
    around: &'a Surroundings,
    dir: RelayDir,
    harness: &'static Harness,
    seat: Seat,
    claim: Claim,
    event: &'a str,
    payload: Payload,
    deadline: Deadline,
    client: Connection,
    greeting: Greeting,
    me: EndpointView,
}

impl Point {
    /// How long a harness is to let the hook run.
    pub(crate) fn timeout_seconds(self) -> u64 {
        match self {
            Self::Stop => stop::LONGEST_WAIT.as_secs() + 100,
            Self::End => 3,
            _ => 10,
        }
    }
}

/// Runs a hook, given the words after `hook`, and returns its exit code.
pub fn run(args: &[String], around: &Surroundings) -> u8 {
    std::panic::set_hook(Box::new(|_| std::process::exit(0)));
    attempt(args, around).unwrap_or_else(|why| {
        if variable(DEBUG_VARIABLE).is_some() {
            let _ = writeln!(io::stderr(), "skep hook: {why}");
        }
        0
    })
}

fn attempt(args: &[String], around: &Surroundings) -> Result<u8> {
    let deadline = Deadline::start()?;
    let harness = args.first().and_then(|name| Harness::named(name)).ok_or("no such harness")?;
    if let [_, event, pid, session] = args
        && event == WAIT
    {
        return waiter::left_behind(harness, pid, session, &deadline);
    }
    let (payload, process) = (Payload::read()?, Seat::starter().ok_or("no harness is above")?);
    let seat = Seat { harness: Some(harness), process };
    let named = args.get(1).or(payload.event.as_ref()).cloned().ok_or("no event is named")?;
    // A shared server forks threads for its own use, and keeps no transcript of them (6.9).
    if variable(OFF_VARIABLE).is_some() || (payload.transcript.is_none() && seat.is_shared()) {
        return Ok(0);
    }
    if named == WAIT {
        return waiter::wait(&seat, &payload.session, &deadline);
    }
    let known = harness.hooks.events.iter().find(|(event, _)| *event == named);
    let &(event, point) = known.ok_or("no such event")?;
    let dir = RelayDir::from_environment()?;
    if Delegation::of(&dir, harness, seat.process.pid).hides(point, &payload)?
        || is_idle_talk(point, &payload)
    {
        return Ok(0);
    }
    let claim = seat.claim(&dir, Some(&payload.session), payload.cwd.clone());
    let stop = matches!(point, Point::Stop | Point::SubagentStop | Point::End);
    let subagent = payload.subagent.clone().map(|it| Subagent { stop, ..it });
    let claim = Claim { subagent, ..claim.ok_or("this session has left the relay")? };
    let mut client = connect(&dir)?;
    let mut greeting = seat.greet(&mut client, claim.clone())?;
    let me = greeting.endpoint.take().ok_or("the broker named no endpoint")?;
    Hook { around, dir, harness, seat, claim, event, payload, deadline, client, greeting, me }
        .act(point)?;
    Ok(0)
}

/// A hook has no time to wait for a broker that is being replaced, so it makes one try.
fn connect(dir: &RelayDir) -> Result<Connection> {
    match Connection::connect(dir) {
        Err(CallError::Absent) if start_broker().is_ok() => Ok(Connection::connect(dir)?),
        connected => Ok(connected?),
    }
}

/// Whether an event is not what its name says.
fn is_idle_talk(point: Point, payload: &Payload) -> bool {
    let prompt = payload.prompt.as_deref().unwrap_or_default().trim_start();
    match point {
        // Some harnesses prompt after a tool call, and with the reason of a stop that was held.
        Point::Prompt => {
            prompt.is_empty() || prompt.starts_with("[relay") || prompt.starts_with(frame::PREAMBLE)
        }
        Point::Start => payload.subagent.is_some(),
        Point::SubagentStop => payload.subagent.is_none(),
        // The same agent goes on under a new session id.
        Point::End => matches!(payload.reason.as_deref(), Some("clear" | "resume")),
        Point::Tool | Point::Delegate | Point::Stop => false,
    }
}

impl Hook<'_> {
    fn act(&mut self, point: Point) -> Result {
        match (point, self.payload.subagent.is_some()) {
            (Point::Stop | Point::SubagentStop | Point::End, true) => {
                self.tell("status", json!({ "state": "done" }))
            }
            (Point::Start, _) => {
                self.record("session_start", json!({ "source": self.payload.reason }))?;
                self.leave_waiter()
            }
            (Point::Prompt, _) => {
                let prompt = self.payload.prompt.take().unwrap_or_default();
                self.post("prompted", json!({}))?;
                if !prompt.contains(waiter::NUDGE) {
                    let text = clean::head(&prompt, TURN_CHARS);
                    self.post("title_infer", json!({ "from": "prompt", "text": text }))?;
                    self.post("peek_turn", json!({ "role": "user", "text": text }))?;
                }
                self.deliver()
            }
            (Point::Tool, _) => {
                let call = self.payload.calls.last();
                let tool = call.map(|call| clean::head(&call.tool, 64));
                let fields = json!({ "tool": tool, "summary": call.map(|it| it.summary()) });
                self.post("event", self.activity("tool", fields))?;
                self.deliver()
            }
            (Point::Stop, false) => self.stop(),
            (Point::End, false) => self.record("session_end", json!({})),
            (Point::Delegate | Point::SubagentStop, _) => Ok(()),
        }
    }

    /// After the broker has stopped. It takes a moment to let go of its socket.
    fn reconnect(&mut self) -> Result {
        std::thread::sleep(Duration::from_millis(500));
        self.client = connect(&self.dir)?;
        Ok(self.seat.greet(&mut self.client, self.claim.clone()).map(drop)?)
    }

    fn call<T: DeserializeOwned>(&mut self, method: &str, params: Value) -> Result<T> {
        Ok(self.client.call(method, without_nulls(params))?)
    }

    /// Goes out with the next call. Its refusal costs the session no mail.
    fn post(&mut self, method: &str, params: Value) -> Result {
        Ok(self.client.post(method, without_nulls(params))?)
    }

    fn tell(&mut self, method: &str, params: Value) -> Result {
        self.call::<serde::de::IgnoredAny>(method, params).map(drop)
    }

    fn record(&mut self, kind: &str, params: Value) -> Result {
        self.tell("event", self.activity(kind, params))
    }

    /// One of the session, or of its subagent.
    fn activity(&self, kind: &str, mut params: Value) -> Value {
        params["kind"] = kind.into();
        if self.payload.subagent.is_none() {
            params["session_id"] = json!(self.payload.session);
            params["transcript_path"] = json!(self.payload.transcript);
        }
        params
    }
}

fn print(output: &Value) -> Result {
    let mut stdout = io::stdout().lock();
    Ok(stdout.write_all(format!("{output}\n").as_bytes()).and_then(|()| stdout.flush())?)
}
