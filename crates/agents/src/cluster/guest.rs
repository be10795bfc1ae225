//! A task of another node's run, as the node that carries it out sees it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use skep_protocol::{Failure, Refusal, Response};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::mail::{Life, Mail, Report};
use super::{Need, Peers};
use crate::fabric::QueueKey;
use crate::worker::{TaskEnd, assign};
use crate::{Host, Link, Roster, Signal, Task, lock};

/// How many signals of one task may wait to be reported.
const SIGNALS: usize = 16;
/// How often a task that waits for a worker looks whether there still is one.
const RECHECK: Duration = Duration::from_millis(200);

/// Its run's node, and the number that the loan has there.
type Id = (Life, u64);

pub(super) struct Guest {
    _work: AbortOnDropHandle<()>,
    tickets: HashMap<u64, oneshot::Sender<Result<Response, Refusal>>>,
}

impl Peers {
    pub(super) fn take(
        self: &Arc<Self>,
        host: &Arc<Host>,
        id: Id,
        me: Life,
        need: &Need,
        task: Task,
    ) {
        let mut state = lock(&self.state);
        let is_current = state.peers.get(&id.0.node).is_some_and(|owner| owner.life == id.0);
        let fits = |roster: &&Arc<Roster>| match need {
            Need::Worker { space, .. } => {
                roster.bundle().swarms().iter().any(|swarm| swarm.name == *space)
            }
            Need::Slot { digest, .. } => roster.bundle().stored().0 == *digest,
        };
        let roster = state.rosters.iter().find(fits).cloned();
        let Some(roster) =
            roster.filter(|_| is_current && !state.is_draining && me.number == state.life)
        else {
            return self.post(
                &state,
                &id.0,
                Mail::Report { loan: id.1, report: Report::Declined },
                None,
            );
        };
        let (this, host, own, need) = (self.clone(), host.clone(), id.clone(), need.clone());
        let work = self.guests.spawn(async move {
            let (sender, mut letters) = mpsc::channel(SIGNALS);
            let link = Link::new(0, sender);
            let perform = async {
                // A panic in a library must fail its task, not leave it to time out.
                let work = std::panic::AssertUnwindSafe(
                    this.host(&host, &roster, &me, &need, &task, &link),
                );
                let panicked = |_| {
                    Some(Signal::Finished(Err(Failure::passing(
                        "skep panicked while it ran this task",
                    ))))
                };
                match work.catch_unwind().await.unwrap_or_else(panicked) {
                    Some(last) => link.send(last).await,
                    None => return this.report(&own, Report::Declined).await,
                }
                std::future::pending::<()>().await;
            };
            let relay = async {
                for ticket in 1.. {
                    let Some(mut letter) = letters.recv().await else { break };
                    roster.mask().signal(&mut letter.signal);
                    if !this.relay(&own, ticket, letter.signal).await {
                        break;
                    }
                }
            };
            tokio::select! {
                () = perform => {}
                () = relay => {}
            }
            lock(&this.state).guests.remove(&own);
        });
        state
            .guests
            .insert(id, Guest { _work: AbortOnDropHandle::new(work), tickets: HashMap::new() });
    }

    /// Gives the task's last signal, or `None` if it cannot begin here.
    async fn host(
        &self,
        host: &Host,
        roster: &Roster,
        me: &Life,
        need: &Need,
        task: &Task,
        link: &Link,
    ) -> Option<Signal> {
        // After a freeze, its run may long have given the task to another.
        let is_steady = async || (self.cluster().steady().await == Ok(me.number)).then_some(());
        let Need::Worker { space, .. } = need else {
            is_steady().await?;
            return roster.perform_if_free(task, link).await.map(Signal::Finished);
        };
        let (router, line) = (
            &host.fabric.router,
            QueueKey { space: space.clone(), target: task.call.agent.clone() },
        );
        let vacancy = async {
            while router.has_worker(&line) && !lock(&self.state).is_draining {
                tokio::time::sleep(RECHECK).await;
            }
        };
        let slot = tokio::select! {
            slot = router.claim(&line, task.priority) => slot,
            () = vacancy => return None,
        };
        is_steady().await?;
        match assign(&slot.orders, task, link).await {
            TaskEnd::Answered(outcome) => Some(Signal::Finished(outcome)),
            TaskEnd::Lost { why, .. } => Some(Signal::Lost(why.message)),
            TaskEnd::Declined => None,
        }
    }

    /// Says whether more may follow.
    async fn relay(&self, id: &Id, ticket: u64, signal: Signal) -> bool {
        let report = match signal {
            Signal::Query(query, asker) => {
                lock(&self.state)
                    .guests
                    .get_mut(id)
                    .map(|guest| guest.tickets.insert(ticket, asker));
                Report::Query { ticket, query }
            }
            Signal::Progress(progress) => Report::Progress(progress),
            Signal::Finished(outcome) => Report::Finished(outcome),
            Signal::Lost(why) => Report::Lost(why),
        };
        let goes_on = matches!(report, Report::Query { .. } | Report::Progress(_));
        self.report(id, report).await;
        goes_on
    }

    async fn report(&self, (owner, loan): &Id, report: Report) {
        let permit = self.permits.clone().acquire_owned().await.ok();
        self.post(&lock(&self.state), owner, Mail::Report { loan: *loan, report }, permit);
    }

    pub(super) fn answer(&self, id: &Id, ticket: u64, answer: Result<Response, Refusal>) {
        let asker =
            lock(&self.state).guests.get_mut(id).and_then(|guest| guest.tickets.remove(&ticket));
        let _ = asker.map(|asker| asker.send(answer));
    }
}
