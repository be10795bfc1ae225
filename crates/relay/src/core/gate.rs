//! Where a send meets the judge (15.1, 15.5, 15.6).

use serde_json::{Value, json};
use skep_protocol::scp::{Code, Held, Redacted};
use skep_protocol::value::sha256;

use super::registry::Registry;
use super::route::Route;
use super::{Caller, Core, Leg, Purpose, Step, addresses, too_often};
use crate::broker::io::Ticket;
use crate::judge::{Boundary, Fail, Mode, Ruling, Side, Verdict};
use crate::model::{Draft, Endpoint};
use crate::{Answered, Effect, JudgeModel, Question, Result, judge};

pub(super) const UNAVAILABLE: &str = "judge_unavailable";

/// What the gate makes of a send.
pub(crate) enum Gated {
    /// It holds the body to deliver instead, if something was redacted.
    Pass(Option<(String, Redacted)>),
    Held(Held),
    /// The model has to be asked first.
    Refer(Referral),
}

/// How one send is to be judged.
pub(crate) struct Review {
    pub(super) mode: Mode,
    pub(super) model: Option<JudgeModel>,
    pub(super) timeout_s: u64,
    pub(super) boundaries: Vec<String>,
    pub(super) budgets: Vec<SharedBudget>,
    /// What a reason ends with if the pre-filter decides alone.
    pub(super) remark: &'static str,
}

/// What it is counted under, its name, and how many calls it has in a minute and in an hour.
pub(crate) type SharedBudget = (String, &'static str, [u64; 2]);

pub(crate) struct Referral {
    question: Question,
    filtered: Ruling,
}

/// A send that waits for the model.
pub(crate) struct PendingSend {
    referral: Referral,
    caller: Caller,
    draft: Draft,
    purpose: Purpose,
}

/// A message that is with the model.
pub(crate) enum Case {
    Enforced(Ticket, Box<PendingSend>),
    /// It has been delivered, and the verdict is only for the log.
    Shadow {
        caller: Caller,
        body: String,
        filtered: Ruling,
    },
}

impl Case {
    fn body(&self) -> &str {
        match self {
            Self::Enforced(_, pending) => &pending.draft.body,
            Self::Shadow { body, .. } => body,
        }
    }

    pub(super) fn into_ticket(self) -> Option<Ticket> {
        if let Self::Enforced(ticket, _) = self { Some(ticket) } else { None }
    }
}

impl Referral {
    pub(super) fn pending(self, caller: &Caller, draft: Draft, purpose: Purpose) -> Step {
        Step::Judge(PendingSend { referral: self, caller: caller.clone(), draft, purpose }.into())
    }
}

impl Core {
    /// `ruling` is the model's, or the human's for a message that they release.
    pub(super) fn gate(
        &mut self,
        caller: &Caller,
        draft: &Draft,
        route: &Route,
        ruling: Option<Ruling>,
    ) -> Result<Gated> {
        let side = match route.leg {
            Leg::Home | Leg::Bridge => Side::Local,
            Leg::Egress(_) => Side::Egress,
            Leg::Ingress(_) => Side::Ingress,
        };
        if let Some(ruling) = ruling {
            return self.enforce(caller, draft, ruling, side);
        }
        let review = match &route.leg {
            Leg::Home | Leg::Bridge => self.local_review(&caller.me, route),
            Leg::Egress(contact) | Leg::Ingress(contact) => {
                self.hosted_review(&caller.me, contact, side)?
            }
        };
        let Some(review) = review.filter(|review| review.mode != Mode::Off) else {
            return Ok(Gated::Pass(None));
        };
        let mut filtered = judge::prefilter(&draft.body);
        filtered.reason += review.remark;
        let question = review.model.map(|model| -> Result<_> {
            self.spend_budget(&review.budgets)?;
            let to = addresses(&route.recipients);
            let facts = json!({ "side": side, "boundary": review.boundaries, "from": caller.me.address(), "to": to, "flags": filtered.categories });
            Ok(Question { model, timeout_s: review.timeout_s, user: Question::ask(&facts, &draft.body, &self.random_hex::<12>()) })
        });
        match (review.mode, question) {
            (Mode::Enforce, Some(question)) => {
                return Ok(Gated::Refer(Referral { question: question?, filtered }));
            }
            (Mode::Enforce, None) => return self.enforce(caller, draft, filtered, side),
            (_, Some(Ok(question))) => self.open_case(
                Case::Shadow { caller: caller.clone(), body: draft.body.clone(), filtered },
                question,
            ),
            (_, Some(Err(_))) => {
                self.audit_sparingly("judge_skipped", &[&caller.me], json!({ "budget": "spent" }));
            }
            (_, None) => self.audit_ruling("judge_shadow", &caller.me, &draft.body, &filtered),
        }
        Ok(Gated::Pass(None))
    }

    fn enforce(
        &mut self,
        caller: &Caller,
        draft: &Draft,
        ruling: Ruling,
        side: Side,
    ) -> Result<Gated> {
        let gated = match ruling.verdict {
            Verdict::Pass => return Ok(Gated::Pass(None)),
            Verdict::Redact => Ok(Gated::Pass(Some(ruling.redact(&draft.body)))),
            Verdict::Hold => Ok(Gated::Held(self.hold(caller, draft, &ruling, side)?)),
            Verdict::Refuse => {
                let why = format!("the judge refused it ({})", ruling.category_names().join(", "));
                let mut refusal = Code::JudgeRefused.because(why);
                let data = [
                    ("side", json!(side)),
                    ("categories", json!(ruling.categories)),
                    ("reason", json!((side == Side::Local).then_some(&ruling.reason))),
                ];
                refusal.detail.ruling.extend(data.map(|(name, value)| (name.to_owned(), value)));
                Err(refusal)
            }
        };
        self.audit_ruling(&format!("judge_{}", ruling.verdict), &caller.me, &draft.body, &ruling);
        gated
    }

    pub(super) fn refer(&mut self, ticket: Ticket, pending: PendingSend) {
        let question = pending.referral.question.clone();
        self.open_case(Case::Enforced(ticket, pending.into()), question);
    }

    fn open_case(&mut self, case: Case, question: Question) {
        self.effects.push(Effect::Judge { case: self.cases.begin(case), question });
    }

    pub(super) fn on_judge(&mut self, case: u64, answer: Answered) {
        let Some(case) = self.cases.end(case) else { return };
        if self.is_hub() {
            self.breaker.hear(&answer, case.body(), self.now);
        }
        match case {
            Case::Shadow { caller, body, filtered } => {
                let ruling = self.ruling(answer, &body, filtered);
                self.audit_ruling("judge_shadow", &caller.me, &body, &ruling);
            }
            Case::Enforced(ticket, pending) => {
                let PendingSend { referral, caller, draft, purpose } = *pending;
                let ruling = self.ruling(answer, &draft.body, referral.filtered);
                if ruling.reason == UNAVAILABLE && ruling.verdict == Verdict::Pass {
                    self.audit_ruling("judge_skipped", &caller.me, &draft.body, &ruling);
                }
                let step = self.same_sender(&caller.me.id, caller.me.life).and_then(|me| {
                    self.submit(&Caller { me, ..caller }, draft, purpose, Some(ruling))
                });
                self.conclude(ticket, step);
            }
        }
    }
}

impl Registry {
    fn local_review(&self, sender: &Endpoint, route: &Route) -> Option<Review> {
        let judge = self.policy.judge.as_ref()?;
        if judge.mode == Mode::Enforce && route.recipients.iter().any(|to| to.is_contact()) {
            self.audit_sparingly("judge_skipped", &[sender], json!({ "side": Side::Egress }));
        }
        let crossed = route.recipients.iter().filter_map(|to| {
            judge.boundaries.iter().find(|boundary| self.crosses(boundary, sender, to))
        });
        let boundaries = Vec::from_iter(
            crossed.map(|boundary| format!("{} to {}", boundary.from.sel, boundary.to.sel)),
        );
        let most = [judge.budget.per_minute, judge.budget.per_hour];
        (!boundaries.is_empty()).then(|| Review {
            mode: judge.mode,
            model: judge.model.clone(),
            timeout_s: judge.timeout_s,
            boundaries,
            budgets: vec![
                ("judge".into(), "`judge.budget` of the policy", most),
                (format!("judge {}", sender.id), "budget for one sender", [30, 300]),
                (format!("judge tree {}", sender.tree), "budget for one tree", [60, 600]),
            ],
            remark: "",
        })
    }

    fn crosses(&self, boundary: &Boundary, from: &Endpoint, to: &Endpoint) -> bool {
        let reach = self.reach();
        !to.is_contact()
            && (!boundary.across || from.tree != to.tree)
            && reach.matches(&boundary.from, from, from)
            && reach.matches(&boundary.to, from, to)
    }

    fn spend_budget(&self, budgets: &[SharedBudget]) -> Result<()> {
        for (key, name, most) in budgets {
            let excess = |(most, window): (&u64, u64)| self.excess(key, *most, window, 1);
            if let Some(seconds) = most.iter().zip([60, 3600]).filter_map(excess).max() {
                return Err(too_often(format_args!("the judge's {name} is spent"), seconds));
            }
        }
        for (key, ..) in budgets {
            self.store.tick(key, self.now, 3600, "");
        }
        Ok(())
    }

    fn audit_ruling(&self, event: &str, sender: &Endpoint, body: &str, ruling: &Ruling) {
        let Ruling { verdict, categories, reason, .. } = ruling;
        let detail: Value = json!({ "verdict": verdict, "categories": categories, "reason": reason, "sha256": sha256(body) });
        self.audit(event, &[sender], detail);
    }

    fn ruling(&self, answer: Answered, body: &str, filtered: Ruling) -> Ruling {
        let malformed =
            |why: &_| self.audit_sparingly("judge_malformed", &[], json!({ "why": why }));
        let read = match answer {
            Answered::NoKey => return filtered,
            Answered::Text(json) => {
                judge::read_answer(&json, body, &filtered).inspect_err(malformed).ok()
            }
            Answered::Nothing | Answered::Rejected => None,
        };
        read.unwrap_or_else(|| {
            let unjudged = Ruling { reason: UNAVAILABLE.into(), ..filtered.leniently() };
            let closed = self.is_hub()
                || self.policy.judge.as_ref().is_some_and(|judge| judge.fail == Fail::Closed);
            if closed { Ruling { verdict: Verdict::Hold, ..unjudged } } else { unjudged }
        })
    }
}
