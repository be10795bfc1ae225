//! When and where a task is carried out: within its agent's concurrency, in a slot here or on another node.

use std::sync::Arc;

use skep_protocol::Failure;
use skep_swarm::{AgentKind, Server};

use crate::cluster::Need;
use crate::roster::Seat;
use crate::slots::Slot;
use crate::{Link, Output, Roster, Task};

impl Roster {
    /// Makes one attempt at a task.
    pub async fn perform(&self, task: &Task, link: &Link) -> Result<Output, Failure> {
        let seat = self.seat(task.swarm, &task.call.agent.agent)?;
        let (agent, host, store) = (seat.agent, &self.host, &self.host.stores.store);
        let _shared = match agent.declares_concurrency && store.cluster().is_some() {
            true => {
                let name = format!("{} of {}", agent.name, seat.space());
                Some(Box::pin(host.seats.take(store, name, agent.concurrency)).await?)
            }
            false => None,
        };
        let room = || async {
            let permit = self.seats[task.swarm][&agent.name].acquire().await;
            // The journal has a `once` task as started, so a crash while it waited would fail it.
            let needs_slot = !task.once && !matches!(agent.kind, AgentKind::Remote { .. });
            let slots = host.slots.get().filter(|_| needs_slot);
            (permit, futures::future::OptionFuture::from(slots.map(|it| it.take())).await)
        };
        let (_permit, slot) = match host.fabric.peers.get().filter(|_| may_travel(seat, task)) {
            None => room().await,
            Some(peers) => loop {
                let need = self.need(task.swarm, &agent.name);
                let loan = tokio::select! {
                    biased;
                    room = room() => break room,
                    loan = Box::pin(peers.loan(&need)) => loan,
                };
                link.confirm(&**store).await;
                if let Some(outcome) = Box::pin(loan.perform(task, link)).await {
                    return outcome;
                }
            },
        };
        link.confirm(&**store).await;
        self.perform_in(slot.as_ref(), seat, task, link).await
    }

    /// For another node, which sees to a declared concurrency. `None` if there is no room here now.
    pub(crate) async fn perform_if_free(
        &self,
        task: &Task,
        link: &Link,
    ) -> Option<Result<Output, Failure>> {
        let seat = self.seat(task.swarm, &task.call.agent.agent).ok()?;
        let _permit = self.seats[task.swarm][&seat.agent.name].try_acquire().ok()?;
        let slot = self.host.slots.get()?.try_take()?;
        Some(self.perform_in(Some(&slot), seat, task, link).await)
    }

    async fn perform_in(
        &self,
        slot: Option<&Arc<Slot>>,
        seat: Seat<'_>,
        task: &Task,
        link: &Link,
    ) -> Result<Output, Failure> {
        let performer = self.performers[task.swarm].get(&seat.agent.name);
        let performer =
            performer.ok_or_else(|| Failure::lasting("only a run can start a child swarm"))?;
        performer.perform(seat, task, &link.holding(slot)).await
    }

    fn need(&self, swarm: usize, agent: &str) -> Need {
        Need::Slot { digest: self.bundle().stored().0.clone(), swarm, agent: agent.into() }
    }

    /// How many more tasks each agent may start here, for those that have any.
    pub(crate) fn room(&self) -> impl Iterator<Item = (Need, usize)> {
        self.bundle().swarms().iter().enumerate().flat_map(move |(at, swarm)| {
            swarm.agents.values().filter_map(move |agent| {
                let free = self.seats[at][&agent.name].available_permits();
                (free < agent.concurrency as usize).then(|| (self.need(at, &agent.name), free))
            })
        })
    }
}

/// Files, a repository and an `mcpServers` file are this machine's. A remote agent finds its own way,
/// and memory is written by the run's owner.
fn may_travel(seat: Seat<'_>, task: &Task) -> bool {
    let stays = matches!(
        seat.agent.kind,
        AgentKind::Remote { .. }
            | AgentKind::Harness(_)
            | AgentKind::Mcp(Server::Listed { .. })
            | AgentKind::Memory
    );
    !stays && task.call.files.is_empty()
}
