//! What a bridge tells its hub unasked: mirrors, acknowledgements and local traffic (14.2). Each is
//! gathered for a moment, to stay within the hub's rates.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde_json::{Value, json};
use skep_protocol::scp::{Code, Refusal};
use skep_protocol::value;
use skep_protocol::value::sha256;

use super::{BridgeState, Call, OnAnswer};
use crate::broker::{Broker, Effect, ToHub};
use crate::model::{Endpoint, Message, Mirror, Time};
use crate::parse;

const PART_BYTES: usize = 261_120;
const ACKS: usize = 100;
const EVENTS: usize = 200;
const EVENTS_KEPT: usize = 1000;
const ACK_GAP_MS: u64 = 60;

#[derive(Default)]
pub(super) struct Reports {
    pub(super) acks: Vec<u64>,
    /// One may be waiting in the store.
    pub(super) has_parcel: bool,
    mirrors: Vec<Mirror>,
    /// The hub has missed a delta.
    owes_everything: bool,
    events: Vec<Value>,
    /// When the next of each may go.
    next_ack: Time,
    next_mirror: Time,
    next_events: Time,
}

impl Reports {
    pub(super) fn deadline(&self) -> Option<Time> {
        let due = [
            (!self.acks.is_empty(), self.next_ack),
            (!self.mirrors.is_empty() || self.owes_everything, self.next_mirror),
            (!self.events.is_empty(), self.next_events),
        ];
        due.into_iter().filter_map(|(waits, at)| waits.then_some(at)).min()
    }

    pub(super) fn times(&mut self) -> [&mut Time; 3] {
        [&mut self.next_ack, &mut self.next_mirror, &mut self.next_events]
    }
}

/// Splits the mirrors into at least one part, so that each fits a frame.
fn parts(mirrors: Vec<Mirror>) -> Vec<Vec<Value>> {
    let (mut parts, mut last, mut bytes) = (Vec::new(), Vec::new(), 0);
    for view in mirrors.iter().map(value::json) {
        let size = view.to_string().len() + 1;
        if bytes + size > PART_BYTES - 256 {
            parts.push(std::mem::take(&mut last));
            bytes = 0;
        }
        bytes += size;
        last.push(view);
    }
    parts.push(last);
    parts
}

impl Broker {
    pub(super) fn report(&mut self, method: &'static str, params: Value) {
        self.call_hub(None, Call { method, params, on_answer: OnAnswer::Report });
    }

    pub(super) fn send_reports(&mut self) {
        if self.bridge.state != BridgeState::Connected {
            self.bridge.reports = Reports::default();
            return drop(self.store.take_changes());
        }
        while std::mem::take(&mut self.bridge.reports.has_parcel) {
            self.store.begin();
            self.send_parcel();
        }
        self.report_mirrors(false);
        let now = self.now;
        while self.bridge.reports.acks.len()
            >= if self.bridge.reports.next_ack <= now { 1 } else { ACKS }
        {
            let reports = &mut self.bridge.reports;
            let seqs = Vec::from_iter(reports.acks.drain(..reports.acks.len().min(ACKS)));
            reports.next_ack = now.plus_ms(ACK_GAP_MS);
            self.report("ack", json!({ "seqs": seqs }));
        }
        let reports = &mut self.bridge.reports;
        if !reports.events.is_empty() && reports.next_events <= now {
            let events = Vec::from_iter(reports.events.drain(..reports.events.len().min(EVENTS)));
            reports.next_events = now.plus(1);
            let frame = json!({ "jsonrpc": "2.0", "method": "local_events", "params": { "events": events } });
            self.effects.push(Effect::Hub(ToHub::Frame(frame)));
        }
    }

    /// An endpoint that is new goes at once, and so does everything when it `is_needed`.
    pub(super) fn report_mirrors(&mut self, is_needed: bool) {
        let known = self.mirrors.len();
        let fresh = self.fresh_mirrors(BTreeSet::new());
        let is_urgent = is_needed
            || self.mirrors.len() > known
            || fresh.iter().any(|mirror| mirror.was.is_some());
        let reports = &mut self.bridge.reports;
        for mirror in fresh {
            reports.mirrors.retain(|old| old.address != mirror.address || old.was.is_some());
            reports.mirrors.push(mirror);
        }
        let is_due = reports.next_mirror <= self.now;
        if reports.owes_everything && is_due {
            self.report_everything();
        } else if !reports.mirrors.is_empty() && (is_urgent || is_due) {
            reports.next_mirror = reports.next_mirror.max(self.now.plus(1));
            for part in parts(std::mem::take(&mut reports.mirrors)) {
                self.report("mirror", json!({ "endpoints": part, "full": false }));
            }
        }
    }

    pub(super) fn report_everything(&mut self) {
        let (wanted, told) = (self.worth_mirroring(), std::mem::take(&mut self.mirrors));
        let mut mirrors = Vec::new();
        for row in wanted.iter().filter_map(|id| self.store.endpoint(id)) {
            let mirror = self.mirror_of(&row);
            let was = told
                .get(&row.id)
                .filter(|told| told.address != mirror.address)
                .map(|told| told.name().into());
            mirrors.push(Mirror { was, ..mirror.clone() });
            self.mirrors.insert(row.id.clone(), mirror);
        }
        // If the hub has no room for them all, those who were active last get it.
        mirrors.sort_by_key(|mirror| {
            std::cmp::Reverse(mirror.active_at.unwrap_or(jiff::Timestamp::MAX))
        });
        let reports = &mut self.bridge.reports;
        (reports.mirrors, reports.owes_everything) = (Vec::new(), false);
        let (id, parts) = (self.random_hex::<8>(), parts(mirrors));
        let count = parts.len();
        for (at, part) in parts.into_iter().enumerate() {
            let mut params = json!({ "endpoints": part, "full": true });
            if count > 1 {
                params["sync"] = json!({ "id": id, "part": at, "parts": count });
            }
            self.report("mirror", params);
        }
    }

    pub(super) fn on_refused_report(&mut self, method: &str, why: &Refusal) {
        let (reports, retry_at) = (
            &mut self.bridge.reports,
            why.detail.retry_after.map(|seconds| self.now.plus(seconds)),
        );
        match (method, retry_at.filter(|_| why.code() == Code::RateLimited)) {
            ("mirror", Some(at)) => (reports.owes_everything, reports.next_mirror) = (true, at),
            ("mirror", None) if why.code() != Code::Unavailable => {
                self.bridge.trouble =
                    Some(format!("the hub refused an endpoint: {}", parse::quote(&why.message)));
            }
            // The next handshake makes up for it.
            _ => self.hang_up(why, false),
        }
    }

    /// Tells the hub only who wrote to whom, and when.
    pub(in crate::broker) fn report_locally_sent(
        &mut self,
        message: &Message,
        recipients: &[Rc<Endpoint>],
    ) {
        if !self.login().is_some_and(|login| login.mirror_local)
            || self.bridge.reports.events.len() >= EVENTS_KEPT
        {
            return;
        }
        let name =
            |row: &Endpoint| self.mirrors.get(&row.id).map(|mirror| mirror.name().to_owned());
        let to = Vec::from_iter(recipients.iter().filter_map(|row| name(row)).take(64));
        let from = self.store.endpoint(&message.sender).and_then(|row| name(&row));
        if let Some(from) = from.filter(|_| !to.is_empty()) {
            let hash = |text: &str| sha256(text)[..32].to_owned();
            let kind = if message.handback.is_some() {
                "handback".into()
            } else {
                message.kind.to_string()
            };
            let (id, thread) = (hash(&message.id.to_string()), hash(&message.thread));
            self.bridge.reports.events.push(json!({ "from": from, "to": to, "kind": kind, "at": self.now, "id": id, "thread": thread }));
        }
    }
}
