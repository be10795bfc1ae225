//! Where a send meets the judge (15.1, 15.5, 15.6).

use serde_json::{Value, json};
use skep_protocol::scp::{Code, Held, Redacted};
use skep_protocol::value::sha256;

use super::caller::Caller;
use super::dispatch::Step;
use super::io::Ticket;
use super::route::{Leg, Route};
use super::send::Purpose;
use super::{Broker, Effect};
use crate::judge::{self, Boundary, Fail, Mode, Ruling, Side, Verdict};
use crate::model::{Draft, Endpoint};
use crate::{Answered, JudgeModel, Question, Result};

pub(super) const UNAVAILABLE: &str = "judge_unavailable";

/// What the gate makes of a send.
pub(super) enum Gated {
    /// It holds the body to deliver instead, if something was redacted.
    Pass(Option<(String, Redacted)>),
    Held(Held),
    /// The model has to be asked first.
    Refer(Referral),
}

/// How one send is to be judged.
pub(super) struct Review {
    pub(super) mode: Mode,
    pub(super) model: Option<JudgeModel>,
    pub(super) timeout_s: u64,
    pub(super) boundaries: Vec<String>,
    pub(super) budgets: Vec<Budget>,
    /// What a reason ends with if the pre-filter decides alone.
    pub(super) remark: &'static str,
}

/// What it is counted under, its name, and how many calls it has in a minute and in an hour.
pub(super) type Budget = (String, &'static str, [u64; 2]);

pub(super) struct Referral {
    question: Question,
    filtered: Ruling,
}

/// A send that waits for the model.
pub(super) struct Pending {
    referral: Referral,
    caller: Caller,
    draft: Draft,
    purpose: Purpose,
}

/// A message that is with the model.
pub(super) enum Case {
    Enforced(Ticket, Box<Pending>),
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
        Step::Judge(Pending { referral: self, caller: caller.clone(), draft, purpose }.into())
    }
}

impl Broker {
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
            let to = Vec::from_iter(route.recipients.iter().map(|recipient| recipient.address()));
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
        (!boundaries.is_empty()).then(|| Review {
            mode: judge.mode,
            model: judge.model.clone(),
            timeout_s: judge.timeout_s,
            boundaries,
            budgets: vec![
                (
                    "judge".into(),
                    "`judge.budget` of the policy",
                    [judge.budget.per_minute, judge.budget.per_hour],
                ),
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

    fn spend_budget(&self, budgets: &[Budget]) -> Result<()> {
        for (key, name, most) in budgets {
            if let Some(seconds) = most
                .iter()
                .zip([60, 3600])
                .filter_map(|(most, window)| self.excess(key, *most, window, 1))
                .max()
            {
                return Err(Code::RateLimited
                    .because(format_args!("the judge's {name} is spent"))
                    .retry_after(seconds));
            }
        }
        for (key, ..) in budgets {
            self.store.tick(key, self.now, 3600, "");
        }
        Ok(())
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
                let mut refusal = Code::JudgeRefused.because(format_args!(
                    "the judge refused it ({})",
                    ruling.category_names().join(", ")
                ));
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

    fn audit_ruling(&self, event: &str, sender: &Endpoint, body: &str, ruling: &Ruling) {
        let Ruling { verdict, categories, reason, .. } = ruling;
        let detail: Value = json!({ "verdict": verdict, "categories": categories, "reason": reason, "sha256": sha256(body) });
        self.audit(event, &[sender], None, detail);
    }

    pub(super) fn refer(&mut self, ticket: Ticket, pending: Pending) {
        let question = pending.referral.question.clone();
        self.open_case(Case::Enforced(ticket, pending.into()), question);
    }

    fn open_case(&mut self, case: Case, question: Question) {
        self.last_call_id += 1;
        self.cases.insert(self.last_call_id, case);
        self.effects.push(Effect::Judge { case: self.last_call_id, question });
    }

    pub(super) fn on_judge(&mut self, case: u64, answer: Answered) {
        let case = self.cases.remove(&case);
        if let Some(case) = case.as_ref().filter(|_| self.is_hub()) {
            self.hub.breaker.hear(&answer, case.body(), self.now);
        }
        match case {
            None => {}
            Some(Case::Shadow { caller, body, filtered }) => {
                self.audit_ruling(
                    "judge_shadow",
                    &caller.me,
                    &body,
                    &self.ruling(answer, &body, filtered),
                );
            }
            Some(Case::Enforced(ticket, pending)) => {
                let Pending { referral, caller, draft, purpose } = *pending;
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

    fn ruling(&self, answer: Answered, body: &str, filtered: Ruling) -> Ruling {
        let read = match answer {
            Answered::NoKey => return filtered,
            Answered::Text(json) => judge::read_answer(&json, body, &filtered)
                .inspect_err(|why| {
                    self.audit_sparingly("judge_malformed", &[], json!({ "why": why }));
                })
                .ok(),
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
