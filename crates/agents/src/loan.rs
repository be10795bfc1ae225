//! A task on another node, as its run's node sees it.

use std::sync::Arc;

use async_trait::async_trait;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use skep_protocol::Failure;
use tokio::sync::mpsc;

use crate::cluster::{ClusterState, Lent, Life, Mail, Need, Peer, Peers, Report};
use crate::performer::{Reservation, TaskContext};
use crate::{Output, Signal, lock};

impl Peer {
    fn room(&self, need: &Need, line: &str, lent: &Lent) -> usize {
        let (standing, said) = (&self.advert.standing, self.advert.room.get(line).copied());
        match need {
            _ if standing.is_draining => 0,
            // These wait their turn there. If they went only to an idle worker, its own node's
            // tasks would always be first.
            Need::Worker { .. } => {
                let out = lent.out.get(&(self.life.node.clone(), line.into()));
                said.unwrap_or(0).saturating_sub(out.copied().unwrap_or(0))
            }
            Need::Slot { digest, .. } => {
                let is_able = standing
                    .swarms
                    .iter()
                    .any(|served| served.digest == *digest && served.lacks.is_none());
                if is_able { standing.free.min(said.unwrap_or(usize::MAX)) } else { 0 }
            }
        }
    }

    /// Keeps its advert up with what this node has done since.
    fn adjust(&mut self, need: &Need, line: &str, by: isize) {
        if let Need::Slot { .. } = need {
            let counts = [Some(&mut self.advert.standing.free), self.advert.room.get_mut(line)];
            for count in counts.into_iter().flatten() {
                *count = count.saturating_add_signed(by);
            }
        }
    }
}

/// Room for one task at another node.
pub(crate) struct Loan {
    peers: Arc<Peers>,
    number: u64,
    taker: Life,
    need: Need,
    reports: mpsc::UnboundedReceiver<Report>,
    stage: Stage,
}

#[derive(PartialEq)]
enum Stage {
    Idle,
    Out,
    Declined,
}

impl Peers {
    /// Waits until another node seems to have room.
    pub(crate) async fn loan(self: &Arc<Self>, need: Need) -> Loan {
        let line = need.line();
        let turnstile = lock(&self.state).lent.turnstiles.entry(line.clone()).or_default().clone();
        let (_first, mut changes) = (turnstile.lock().await, self.room.subscribe());
        loop {
            if let Some(loan) = self.reserve(&need, &line) {
                return loan;
            }
            let _ = changes.changed().await;
        }
    }

    fn reserve(self: &Arc<Self>, need: &Need, line: &str) -> Option<Loan> {
        let ClusterState { peers, lent, .. } = &mut *lock(&self.state);
        let rooms = peers.values_mut().map(|peer| (peer.room(need, line, lent), peer));
        let (_, peer) = rooms.filter(|(room, _)| *room > 0).max_by_key(|(room, _)| *room)?;
        peer.adjust(need, line, -1);
        *lent.out.entry((peer.life.node.clone(), line.into())).or_default() += 1;
        lent.count += 1;
        let ((tell, reports), taker) = (mpsc::unbounded_channel(), peer.life.clone());
        lent.reports.insert(lent.count, (taker.clone(), tell));
        let (peers, need) = (self.clone(), need.clone());
        Some(Loan { peers, number: lent.count, taker, need, reports, stage: Stage::Idle })
    }
}

impl Loan {
    fn post(&self, mail: Mail) {
        self.peers.post(&lock(&self.peers.state), &self.taker, mail, None);
    }
}

#[async_trait]
impl Reservation for Loan {
    async fn perform(
        mut self: Box<Self>,
        context: TaskContext<'_>,
    ) -> Option<Result<Output, Failure>> {
        let TaskContext { task, link, .. } = context;
        let (loan, mut answers) = (self.number, FuturesUnordered::new());
        self.post(Mail::Take { loan, need: self.need.clone(), task: task.clone().into() });
        self.stage = Stage::Out;
        let why = loop {
            let report = tokio::select! {
                report = self.reports.recv() => report,
                Some(answer) = answers.next() => {
                    self.post(answer);
                    continue;
                }
            };
            match report {
                Some(Report::Declined) => {
                    self.stage = Stage::Declined;
                    return None;
                }
                Some(Report::Query { ticket, query }) => {
                    let answer = link.submit(query).await;
                    answers
                        .push(async move { Mail::Answer { loan, ticket, answer: answer.await } });
                }
                Some(Report::Progress(progress)) => link.send(Signal::Progress(progress)).await,
                Some(Report::Text(text)) => link.send(Signal::Text(text)).await,
                Some(Report::TextVoid) => link.send(Signal::TextVoid).await,
                Some(Report::Finished(outcome)) => {
                    self.stage = Stage::Idle;
                    return Some(outcome);
                }
                Some(Report::Lost(why)) => break why,
                None => break self.taker.loss(),
            }
        };
        Some(link.lose(why).await)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.stage == Stage::Out {
            self.post(Mail::Stop { loan: self.number });
        }
        let (ClusterState { peers, lent, .. }, line) =
            (&mut *lock(&self.peers.state), self.need.line());
        lent.reports.remove(&self.number);
        match peers.get_mut(&self.taker.node) {
            Some(peer) if self.stage == Stage::Declined => {
                peer.advert.room.insert(line.clone(), 0);
            }
            Some(peer) => peer.adjust(&self.need, &line, 1),
            None => {}
        }
        lent.out.entry((self.taker.node.clone(), line)).and_modify(|count| *count -= 1);
        self.peers.room.send_replace(());
    }
}
