//! A broker's side of its link to a hub (14.2): the handshake, and the calls that are under way.

mod forward;
mod inbound;
mod report;

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};
use skep_protocol::scp::methods::{
    BridgeState, BridgeStatus, GetHubLink, Hibernated, HubLink, Method, Relink, SetMachineWaker,
};
use skep_protocol::scp::{Code, PROTOCOL, Refusal, Request, RpcError};
use skep_protocol::{refuse, require};

use self::report::Reports;
use super::caller::Caller;
use super::dispatch::Step;
use super::io::Ticket;
use super::send::Cleared;
use super::{Broker, ConnectionId, Effect, FromHub, ToHub};
use crate::model::Time;
use crate::{Result, parse};

/// How long a call waits for a link that has dropped, or a hub that is unavailable.
const PATIENCE_SECONDS: u64 = 30;
/// How long `hibernate` waits to have been mirrored (19.1).
const BARRIER_SECONDS: u64 = 10;
/// How long what needs the hub waits for a new broker's first try at it.
const FIRST_TRY_SECONDS: u64 = 3;

/// A request to the hub.
pub(super) struct Call {
    method: &'static str,
    params: Value,
    on_answer: OnAnswer,
}

/// What is done with the answer.
enum OnAnswer {
    Hello,
    Forward(Box<Cleared>),
    /// It is the caller's.
    Pass,
    /// The caller gets this, and whether the hub has taken the mirror in.
    Barrier(Box<Hibernated>),
    /// Nobody waits for it. It is lost with the link, since the next handshake makes up for it.
    Report,
}

struct PendingCall {
    call: Call,
    ticket: Option<Ticket>,
    until: Time,
    /// When to send it again, and how often that has been.
    again: Option<Time>,
    tries: u32,
}

pub(super) struct Bridge {
    state: BridgeState,
    /// The last thing that went wrong.
    trouble: Option<String>,
    /// The keys are the calls' ids, which rise.
    calls: BTreeMap<u64, PendingCall>,
    serial: u64,
    /// These requests wait for the first try at connecting, until this time.
    early: Option<(Time, Vec<(ConnectionId, Request)>)>,
    reports: Reports,
    /// A parcel is on its way.
    is_posting: bool,
    /// The recipients whose parcels wait for the next sweep.
    stalled: BTreeSet<Vec<String>>,
}

impl Bridge {
    pub(super) fn new(now: Time) -> Self {
        let (trouble, calls, serial, reports, is_posting, stalled) = Default::default();
        let early = Some((now.plus(FIRST_TRY_SECONDS), Vec::new()));
        Self {
            state: BridgeState::Connecting,
            trouble,
            calls,
            serial,
            early,
            reports,
            is_posting,
            stalled,
        }
    }

    pub(super) fn deadline(&self) -> Option<Time> {
        let calls = self.calls.values().map(|pending_call| {
            pending_call.again.map_or(pending_call.until, |again| again.min(pending_call.until))
        });
        let early =
            self.early.iter().filter(|(_, waiting)| !waiting.is_empty()).map(|(until, _)| *until);
        calls.chain(early).chain(self.reports.deadline()).min()
    }

    pub(super) fn shift(&mut self, milliseconds: i64) {
        let times = self.calls.values_mut().flat_map(|pending_call| {
            pending_call.again.iter_mut().chain([&mut pending_call.until])
        });
        let times =
            times.chain(self.early.iter_mut().map(|(until, _)| until)).chain(self.reports.times());
        for time in times {
            time.0 += milliseconds;
        }
    }
}

#[derive(Deserialize)]
struct Frame {
    id: Option<u64>,
    method: Option<String>,
    #[serde(default)]
    params: Value,
    #[serde(default)]
    result: Value,
    error: Option<RpcError>,
}

impl Broker {
    pub(super) fn require_hub(&self) -> Result<()> {
        let Some(login) = self.login() else {
            refuse!(Unavailable, "this machine is not linked to a hub; `skep login URL` links it")
        };
        let why = self.bridge.trouble.as_deref().unwrap_or("it has not answered yet");
        match self.bridge.state {
            BridgeState::Connected => Ok(()),
            BridgeState::Stopped => refuse!(
                Unavailable,
                "the link to the hub has stopped: {why}. Run `skep login {}`",
                login.url
            ),
            BridgeState::Connecting => Err(Code::Unavailable
                .because(format_args!("the hub is out of reach: {why}"))
                .retry_after(5)),
        }
    }

    /// A broker starts on demand, and the command that started it may be about another machine.
    pub(super) fn unless_early(
        &mut self,
        connection: ConnectionId,
        request: Request,
    ) -> Option<Request> {
        const METHODS: [&str; 9] = [
            "send",
            "ask",
            "list",
            "snapshot",
            "peers",
            "why",
            "grant",
            "machine_wake",
            "cloud_status",
        ];
        let waits = self.bridge.early.is_some()
            && self.login().is_some()
            && METHODS.contains(&&*request.method);
        let Some((_, waiting)) = self.bridge.early.as_mut().filter(|_| waits) else {
            return Some(request);
        };
        waiting.push((connection, request));
        None
    }

    fn serve_early(&mut self) {
        for (connection, request) in
            self.bridge.early.take().into_iter().flat_map(|(_, waiting)| waiting)
        {
            self.serve(connection, request);
        }
    }

    pub(super) fn pass_on<M: Method>(&self, method: M) -> Result<Step> {
        let params = skep_protocol::scp::methods::params(method);
        self.require_hub()
            .map(|()| Step::Hub(Call { method: M::NAME, params, on_answer: OnAnswer::Pass }))
    }

    /// A result that says whether the hub has heard of what was just done.
    pub(super) fn once_mirrored(&self, result: Hibernated) -> Step {
        let params = json!({ "endpoints": [], "full": false });
        match self.require_hub() {
            Ok(()) => Step::Hub(Call {
                method: "mirror",
                params,
                on_answer: OnAnswer::Barrier(result.into()),
            }),
            Err(_) => result.into(),
        }
    }

    pub(super) fn call_hub(&mut self, ticket: Option<Ticket>, call: Call) {
        // The hub decides by its mirror, so that is brought up to date first.
        if ticket.is_some() {
            self.report_mirrors(true);
        }
        let seconds = if matches!(call.on_answer, OnAnswer::Barrier(_)) {
            BARRIER_SECONDS
        } else {
            PATIENCE_SECONDS
        };
        self.transmit(PendingCall {
            call,
            ticket,
            until: self.now.plus(seconds),
            again: None,
            tries: 0,
        });
    }

    fn transmit(&mut self, pending_call: PendingCall) {
        self.bridge.serial += 1;
        let (id, Call { method, params, .. }) = (self.bridge.serial, &pending_call.call);
        let frame = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        self.effects.push(Effect::Hub(ToHub::Frame(frame)));
        self.bridge.calls.insert(id, PendingCall { again: None, ..pending_call });
    }

    pub(super) fn on_hub(&mut self, event: FromHub) {
        match event {
            FromHub::Connected => {
                // A link that was replaced as it came up has left its `hello` behind.
                self.bridge.calls.retain(|_, pending_call| pending_call.ticket.is_some());
                let machine = self.login().map(|login| &login.machine);
                let params = json!({ "protocol": PROTOCOL, "bridge": true, "machine": machine });
                self.call_hub(None, Call { method: "hello", params, on_answer: OnAnswer::Hello });
            }
            FromHub::Lost { why, for_good } => self.lose_hub(why, for_good),
            FromHub::Frame(frame) => match parse::typed(frame) {
                Ok(Frame { method: Some(method), params, .. }) => self.on_push(&method, params),
                Ok(Frame { id, result, error, .. }) => {
                    if let Some(pending_call) = id.and_then(|id| self.bridge.calls.remove(&id)) {
                        self.on_answer(
                            pending_call,
                            error.map_or(Ok(result), |error| Err(error.into())),
                        );
                    }
                }
                Err(why) => {
                    self.bridge.trouble = Some(format!("the hub does not speak {PROTOCOL}: {why}"));
                }
            },
        }
    }

    fn lose_hub(&mut self, why: String, for_good: bool) {
        let bridge = &mut self.bridge;
        bridge.calls.retain(|_, pending_call| pending_call.ticket.is_some());
        for pending_call in bridge.calls.values_mut() {
            pending_call.again = None;
        }
        (bridge.trouble, bridge.reports) = (Some(why), Reports::default());
        let was = std::mem::replace(
            &mut bridge.state,
            if for_good { BridgeState::Stopped } else { BridgeState::Connecting },
        );
        if was == BridgeState::Connected {
            self.mark_unreachable(None);
        }
        self.serve_early();
    }

    /// Hangs up on the hub after a commit that failed.
    pub(super) fn abandon_bridge(&mut self) -> Vec<Effect> {
        self.bridge.reports = Reports::default();
        let why = "this broker's store failed".into();
        Vec::from_iter(self.login().map(|_| Effect::Hub(ToHub::HangUp { why, for_good: false })))
    }

    fn on_answer(&mut self, mut pending_call: PendingCall, answer: Result<Value>) {
        let pause = answer.as_ref().err().and_then(|why| {
            match (&pending_call.call.on_answer, why.code()) {
                (OnAnswer::Forward(_), Code::Unavailable) => Some(250 << pending_call.tries.min(8)),
                _ => None,
            }
        });
        if let Some(again) =
            pause.map(|ms| self.now.plus_ms(ms)).filter(|again| *again < pending_call.until)
        {
            (pending_call.again, pending_call.tries) = (Some(again), pending_call.tries + 1);
            self.bridge.serial += 1;
            self.bridge.calls.insert(self.bridge.serial, pending_call);
            return;
        }
        self.end_call(pending_call, answer);
    }

    fn end_call(&mut self, PendingCall { call, ticket, .. }: PendingCall, answer: Result<Value>) {
        let step = match (call.on_answer, answer) {
            (OnAnswer::Hello, Ok(greeting)) => return self.join_hub(greeting),
            (OnAnswer::Hello, Err(why)) => {
                let for_good = matches!(why.code(), Code::Unauthorized | Code::InvalidParams);
                return self.hang_up(&why, for_good);
            }
            (OnAnswer::Report, Ok(_)) => return,
            (OnAnswer::Report, Err(why)) => return self.on_refused_report(call.method, &why),
            (OnAnswer::Barrier(result), answer) => {
                Ok(Hibernated { mirrored: answer.is_ok(), ..*result }.into())
            }
            (OnAnswer::Forward(cleared), answer) => {
                answer.and_then(parse::typed).map(|sent| self.record_remote_send(*cleared, sent))
            }
            (OnAnswer::Pass, answer) => {
                answer.map(|result| self.within_reach(ticket.as_ref(), result).into())
            }
        };
        if let Some(ticket) = ticket {
            self.conclude(ticket, step);
        }
    }

    fn hang_up(&mut self, why: &Refusal, for_good: bool) {
        self.effects.push(Effect::Hub(ToHub::HangUp { why: parse::quote(&why.message), for_good }));
    }

    /// What was under way goes out again, in its order, before anything new can.
    fn join_hub(&mut self, mut greeting: Value) {
        (self.bridge.state, self.bridge.trouble) = (BridgeState::Connected, None);
        self.on_all_endpoints(greeting["endpoints"].take());
        let waiting = std::mem::take(&mut self.bridge.calls);
        self.report_everything();
        for pending_call in waiting.into_values() {
            self.transmit(pending_call);
        }
        // Without a cursor the hub sends all that is unacknowledged, and `deliver` knows what it has.
        self.report("subscribe", json!({ "after": 0 }));
        self.send_parcels();
        self.serve_early();
    }

    /// Does what is due, before each commit.
    pub(super) fn update_bridge(&mut self) {
        let now = self.now;
        if self.bridge.deadline().is_some_and(|due| due <= now) {
            self.store.begin();
            if self.bridge.early.as_ref().is_some_and(|(until, _)| *until <= now) {
                self.serve_early();
            }
            let is_due = |_: &u64, pending_call: &mut PendingCall| {
                pending_call.until <= now || pending_call.again.is_some_and(|at| at <= now)
            };
            for (_, pending_call) in Vec::from_iter(self.bridge.calls.extract_if(.., is_due)) {
                match now < pending_call.until {
                    true => self.transmit(pending_call),
                    false => self.end_call(pending_call, Err(silence())),
                }
            }
            self.poll_waits();
        }
        self.send_reports();
    }

    pub(super) fn cloud_status(&mut self, _: &Caller, _: GetHubLink) -> Result<HubLink> {
        let bridge = self.login().map(|login| BridgeStatus {
            url: login.url.clone(),
            account: login.account.clone(),
            machine: login.machine.clone(),
            state: self.bridge.state,
            error: self.bridge.trouble.clone(),
        });
        Ok(HubLink { enabled: bridge.is_some(), bridge, restarting: false })
    }

    pub(super) fn bridge_relink(&mut self, caller: &Caller, _: Relink) -> Result<HubLink> {
        let login = self.host.login().map_err(|why| Code::InvalidParams.because(why))?;
        match (self.login(), login) {
            (None, None) => {}
            (Some(old), Some(new)) if old.differs_only_in_credential(&new) => {
                self.lose_hub("it is being linked again".into(), false);
                self.bridge.early = Some((self.now.plus(FIRST_TRY_SECONDS), Vec::new()));
                self.effects.push(Effect::Hub(ToHub::Relink));
            }
            _ => {
                self.effects.push(Effect::Restart);
                return Ok(HubLink { restarting: true, ..HubLink::default() });
            }
        }
        self.cloud_status(caller, GetHubLink {})
    }

    pub(super) fn machine_wake(&mut self, caller: &Caller, waker: SetMachineWaker) -> Result<Step> {
        require!(caller.me.id.is_human(), Unauthorized, "only the human sets a machine's waker");
        self.pass_on(waker)
    }
}

fn silence() -> Refusal {
    let why = "the hub has not answered; it may have taken this, so try again with the same `client_id` (`--once`)";
    Code::Unavailable.because(why).retry_after(5)
}
