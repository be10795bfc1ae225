//! A broker on a made-up clock and a made-up machine.
//!
//! Parameters and expectations are written as the inside of a YAML mapping: `"to: b, body: hi"`.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use skep_protocol::scp::{Code, Instance, Refusal, Request, RpcError};
use skep_relay::{
    Broker, ConnectionId, Descent, Door, Effect, Event, Host, PolicyFile, Rejection, Role,
    Settings, Store, Time,
};
use tempfile::TempDir;

/// 2026-01-01, at midnight.
const START: Time = Time(1_767_225_600_000);

pub(crate) const NO_GUARDS: &str = "pairBurst: null, pairPerMinute: null, pairPerHour: null, treePerMinute: null, \
    treePerHour: null, hopMax: null, pingPongAlternations: null, userPerDay: null";

pub(crate) fn yaml(inside: &str) -> Value {
    skep_swarm::parse_document(&format!("{{{inside}}}"))
        .unwrap_or_else(|why| panic!("{why}: {inside}"))
}

/// Asserts the fields that `expected` names, at any depth. Lists are compared element by element.
#[track_caller]
pub(crate) fn has(actual: &Value, expected: &str) {
    fn pick(actual: &Value, like: &Value) -> Value {
        match (actual, like) {
            (Value::Object(_), Value::Object(like)) => {
                like.iter().map(|(name, like)| (name, pick(&actual[name], like))).collect()
            }
            (Value::Array(all), Value::Array(like)) if all.len() == like.len() => {
                all.iter().zip(like).map(|(a, b)| pick(a, b)).collect()
            }
            _ => actual.clone(),
        }
    }
    let expected = yaml(expected);
    assert_eq!(pick(actual, &expected), expected, "in {actual:#}");
}

/// One field of each element of a list, as text.
pub(crate) fn column(list: &Value, pointer: &str) -> Vec<String> {
    let rows = list.as_array().unwrap_or_else(|| panic!("no list: {list}"));
    rows.iter()
        .map(|row| skep_protocol::value::as_text(row.pointer(pointer).unwrap_or(&Value::Null)))
        .collect()
}

pub(crate) fn key(pid: u64) -> String {
    format!("pid:{pid}:Thu-Jan-1-00:00:00-2026")
}

#[derive(Default)]
struct Machine {
    dice: Option<fastrand::Rng>,
    dead: HashSet<u32>,
    descents: HashMap<u32, Descent>,
}

#[derive(Clone, Default)]
struct Shared(Rc<RefCell<Machine>>);

impl Host for Shared {
    fn random(&self, bytes: &mut [u8]) {
        self.0.borrow_mut().dice.get_or_insert(fastrand::Rng::with_seed(1)).fill(bytes);
    }

    fn is_running(&self, pid: u32) -> bool {
        !self.0.borrow().dead.contains(&pid)
    }

    fn descent(&self, pid: u32) -> Descent {
        self.0.borrow().descents.get(&pid).cloned().unwrap_or_default()
    }

    /// `/w/link` leads out of `/w`, and `/w/absent` does not exist.
    fn real_path(&self, path: &str) -> Option<PathBuf> {
        (path != "/w/absent")
            .then(|| path.replace("/w/link", "/etc/passwd").replace("/./", "/").into())
    }

    fn time_zone(&self) -> TimeZone {
        TimeZone::UTC
    }
}

struct World {
    broker: Option<Broker>,
    settings: Settings,
    machine: Shared,
    folder: Option<TempDir>,
    now: Time,
    counter: u64,
    answers: HashMap<u64, Result<Value, RpcError>>,
    closed: HashSet<ConnectionId>,
    /// The effects that are neither answers nor closes.
    effects: Vec<Effect>,
}

#[derive(Clone)]
pub(crate) struct Sim(Rc<RefCell<World>>);

/// One connection.
#[derive(Clone)]
pub(crate) struct Peer {
    sim: Sim,
    pub(crate) id: ConnectionId,
    pub(crate) claim: Value,
    pub(crate) greeting: Value,
}

/// A request that may not have been answered yet.
pub(crate) struct Call(Sim, u64);

impl Sim {
    pub(crate) fn new() -> Self {
        Self::with("")
    }

    pub(crate) fn with(limits: &str) -> Self {
        Self::build(limits, None, Role::Alone)
    }

    /// One that can be restarted.
    pub(crate) fn on_disk() -> Self {
        Self::build("", TempDir::new().ok(), Role::Alone)
    }

    pub(crate) fn in_role(role: Role, limits: &str) -> Self {
        Self::build(limits, TempDir::new().ok(), role)
    }

    /// On a copy of a store.
    pub(crate) fn opening(file: &Path, role: Role) -> Self {
        let folder = TempDir::new().expect("a scratch folder");
        fs::copy(file, folder.path().join("db")).expect("the store is there");
        let sim = Self::build("", Some(folder), role);
        // The same dice would give the ids and secrets that it has already.
        sim.0.borrow().machine.0.borrow_mut().dice = Some(fastrand::Rng::with_seed(2));
        sim
    }

    /// Stops the broker, and copies its store.
    pub(crate) fn keep_as(self, file: &Path) {
        let world = &mut *self.0.borrow_mut();
        world.broker = None;
        let folder = world.folder.as_ref().expect("it is on disk");
        fs::copy(folder.path().join("db"), file).expect("the folder is writable");
    }

    fn build(limits: &str, folder: Option<TempDir>, role: Role) -> Self {
        let settings = Settings {
            limits: skep_relay::limits(&yaml(limits)).expect("the limits are valid"),
            wakers: ["vm", "spawn", "codex-queue"].map(Into::into).into(),
            role,
            ..Settings::default()
        };
        let (machine, answers, closed, effects) = Default::default();
        let sim = Self(
            RefCell::new(World {
                broker: None,
                settings,
                machine,
                folder,
                now: START,
                counter: 100,
                answers,
                closed,
                effects,
            })
            .into(),
        );
        sim.restart();
        sim
    }

    /// As after a crash: every connection is gone without a word.
    pub(crate) fn restart(&self) {
        let world = &mut *self.0.borrow_mut();
        world.broker = None;
        let store = world
            .folder
            .as_ref()
            .map_or_else(Store::in_memory, |folder| Store::open(&folder.path().join("db")));
        world.broker = Some(Broker::start(
            store.expect("the store opens"),
            Box::new(world.machine.clone()),
            world.settings.clone(),
            world.now,
        ));
    }

    pub(crate) fn policy(self, policy: &str) -> Self {
        self.event(Event::Policy(PolicyFile {
            path: "policy.json".into(),
            document: Some(Ok(yaml(policy))),
        }));
        self
    }

    pub(crate) fn event(&self, event: Event) {
        let world = &mut *self.0.borrow_mut();
        let (broker, mut events) = (world.broker.as_mut().expect("it runs"), vec![event]);
        while let Some(event) = events.pop() {
            broker.handle(event, world.now);
            let (effects, stored) = broker.commit();
            stored.expect("the store works");
            for effect in effects {
                match effect {
                    Effect::Respond(_, response) => drop(
                        world
                            .answers
                            .insert(response.id.as_u64().expect("our id"), response.outcome),
                    ),
                    Effect::Close(id) => {
                        events.extend(world.closed.insert(id).then_some(Event::Closed(id)));
                    }
                    // Simulated processes keep their keys.
                    Effect::RememberKey(_) => {}
                    other => world.effects.push(other),
                }
            }
        }
    }

    pub(crate) fn effects(&self) -> Vec<Effect> {
        std::mem::take(&mut self.0.borrow_mut().effects)
    }

    /// Lets time pass, waking the broker at each of its deadlines.
    pub(crate) fn pass(&self, seconds: u64) {
        let end = self.0.borrow().now.plus(seconds);
        loop {
            let deadline = self.0.borrow().broker.as_ref().expect("it runs").deadline();
            self.0.borrow_mut().now = deadline.min(end);
            self.event(Event::Timer);
            if deadline >= end {
                return;
            }
        }
    }

    /// Moves the clock in one step.
    pub(crate) fn jump(&self, seconds: i64) {
        self.0.borrow_mut().now.0 += seconds * 1000;
        self.event(Event::Timer);
    }

    pub(crate) fn next(&self) -> u64 {
        self.0.borrow_mut().counter += 1;
        self.0.borrow().counter
    }

    pub(crate) fn kill(&self, key: &Value) {
        let pid = Instance(key.as_str().expect("a key").into()).pid().expect("a key");
        self.0.borrow().machine.0.borrow_mut().dead.insert(pid);
    }

    pub(crate) fn connect(&self) -> Peer {
        self.connect_from(Descent::default())
    }

    pub(crate) fn connect_from(&self, descent: Descent) -> Peer {
        let number = self.next();
        self.0.borrow().machine.0.borrow_mut().descents.insert(number as u32, descent);
        self.event(Event::Opened { connection: ConnectionId(number), pid: Some(number as u32) });
        Peer {
            sim: self.clone(),
            id: ConnectionId(number),
            claim: Value::Null,
            greeting: Value::Null,
        }
    }

    /// A connection to a hub.
    pub(crate) fn enter(&self, door: Door) -> Result<Peer, Rejection> {
        let (id, now) = (ConnectionId(self.next()), self.now());
        self.0.borrow_mut().broker.as_mut().expect("it runs").admit(id, door, now)?;
        Ok(Peer { sim: self.clone(), id, claim: Value::Null, greeting: Value::Null })
    }

    pub(crate) fn now(&self) -> Time {
        self.0.borrow().now
    }

    pub(crate) fn hello(&self, params: &str) -> Result<Peer, Refusal> {
        self.connect().hello(params)
    }

    /// A claim from a new harness instance, with `more` fields.
    pub(crate) fn claim(&self, handle: &str, more: &str) -> Value {
        let key = key(self.next());
        let mut claim =
            json!({ "handle": handle, "harness": "test", "process": key, "session": key });
        yaml(more)
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(name, value)| claim[name] = value.clone());
        claim
    }

    pub(crate) fn try_agent(&self, handle: &str, more: &str) -> Result<Peer, Refusal> {
        self.hello(&format!("claim: {}", self.claim(handle, more)))
    }

    #[track_caller]
    pub(crate) fn agent_with(&self, handle: &str, more: &str) -> Peer {
        self.try_agent(handle, more).expect("the claim is taken")
    }

    pub(crate) fn agent(&self, handle: &str) -> Peer {
        self.agent_with(handle, "")
    }

    pub(crate) fn agents<const N: usize>(&self, handles: [&str; N]) -> [Peer; N] {
        handles.map(|handle| self.agent(handle))
    }

    /// An agent that only its hooks keep present.
    pub(crate) fn hooked(&self, handle: &str, more: &str) -> Peer {
        self.hello(&format!("transient: true, claim: {}", self.claim(handle, more)))
            .expect("the claim is taken")
    }

    pub(crate) fn human(&self) -> Peer {
        self.hello("human: true, tty: true").expect("the human is let in")
    }

    /// An endpoint as the human sees it, or null.
    pub(crate) fn view(&self, handle: &str) -> Value {
        let listed = self.human().ok("list", "all: true");
        let mut rows = listed["endpoints"].as_array().into_iter().flatten();
        rows.find(|row| row["address"] == format!("me/{handle}")).cloned().unwrap_or_default()
    }

    /// The audit log's rows of one event.
    pub(crate) fn logged(&self, event: &str) -> Value {
        let log = self.human().ok("log", "limit: 1000");
        log["rows"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|row| row["event"] == event)
            .cloned()
            .collect()
    }
}

impl Call {
    pub(crate) fn poll(&self) -> Option<Result<Value, Refusal>> {
        let answer = self.0.0.borrow_mut().answers.remove(&self.1)?;
        Some(answer.map_err(|error| Refusal {
            message: error.message,
            detail: error.data.expect("a refusal"),
        }))
    }

    pub(crate) fn waits(&self) -> bool {
        !self.0.0.borrow().answers.contains_key(&self.1)
    }

    #[track_caller]
    pub(crate) fn result(&self) -> Value {
        self.poll().expect("it has been answered").expect("it is not refused")
    }
}

impl Peer {
    pub(crate) fn hello(self, params: &str) -> Result<Self, Refusal> {
        let greeting = self.call("hello", &format!("protocol: scp/1, {params}"))?;
        Ok(Self { greeting, claim: yaml(params)["claim"].clone(), ..self })
    }

    pub(crate) fn start(&self, method: &str, params: &str) -> Call {
        self.request(method, &yaml(params))
    }

    pub(crate) fn request(&self, method: &str, params: &Value) -> Call {
        let (id, params) = (self.sim.next(), params.as_object().cloned().unwrap_or_default());
        self.sim.event(Event::Request(
            self.id,
            Request { id: Some(id.into()), method: method.into(), params },
        ));
        Call(self.sim.clone(), id)
    }

    #[track_caller]
    pub(crate) fn call(&self, method: &str, params: &str) -> Result<Value, Refusal> {
        self.start(method, params).poll().expect("it is answered at once")
    }

    #[track_caller]
    pub(crate) fn ok(&self, method: &str, params: &str) -> Value {
        self.start(method, params).result()
    }

    #[track_caller]
    pub(crate) fn refused(&self, code: Code, method: &str, params: &str) -> Refusal {
        let refusal = self.call(method, params).expect_err("it is refused");
        assert_eq!(refusal.code(), code, "{refusal} for {params:.200}");
        refusal
    }

    #[track_caller]
    pub(crate) fn send(&self, to: &str, body: &str) -> Value {
        self.ok("send", &format!("to: '{to}', body: {}", json!(body)))
    }

    pub(crate) fn reaches(&self, to: &str) -> bool {
        self.call("send", &format!("to: '{to}', body: probe")).is_ok()
    }

    pub(crate) fn mail(&self) -> Value {
        self.ok("inbox", "")["messages"].clone()
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        column(&self.mail(), "/body/text")
    }

    pub(crate) fn sees(&self) -> Vec<String> {
        column(&self.ok("list", "all: true")["endpoints"], "/address")
    }

    pub(crate) fn address(&self) -> &str {
        self.greeting["endpoint"]["address"].as_str().expect("it is bound")
    }

    /// Its harness-instance key.
    pub(crate) fn key(&self) -> &Value {
        &self.claim["process"]
    }

    pub(crate) fn child(&self, handle: &str) -> Self {
        self.sim.agent_with(handle, &format!("lineage: [{}]", self.key()))
    }

    /// A worker that has joined, and the result of its grant.
    pub(crate) fn spawn(&self, name: &str, more: &str) -> (Self, Value) {
        let grant = self.ok("grant", &format!("spawn: true, name: {name}, {more}"));
        (
            self.sim
                .agent_with(name, &format!("grant: {}, lineage: [{}]", grant["token"], self.key())),
            grant,
        )
    }

    pub(crate) fn hook(&self) -> Self {
        self.sim
            .hello(&format!("transient: true, claim: {}", self.claim))
            .expect("the hook is let in")
    }

    /// A command that runs below this agent, and is not known to be its own.
    pub(crate) fn tool(&self) -> Self {
        self.sim.hello(&format!("human: true, lineage: [{}]", self.key())).expect("it is let in")
    }

    pub(crate) fn close(&self) {
        self.sim.event(Event::Closed(self.id));
    }

    /// Its harness exits.
    pub(crate) fn exit(&self) {
        self.sim.kill(self.key());
        self.close();
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.sim.0.borrow().closed.contains(&self.id)
    }

    /// Shows what an injection or a push offered, and confirms it with `more`.
    pub(crate) fn confirm(&self, offer: &Value, more: &str) -> Value {
        let read = column(&offer["messages"], "/seq").join(",");
        self.ok(
            "injected",
            &format!("seqs: {}, hold: {}, read: [{read}], {more}", offer["offered"], offer["hold"]),
        )
    }
}

pub(crate) fn code<T>(result: Result<T, Refusal>) -> Option<Code> {
    result.err().map(|refusal| refusal.code())
}

pub(crate) fn fake_key() -> String {
    format!("ghp_{}", "x9".repeat(18))
}
