//! When and where a task may begin.
//!
//! A task is admitted before its start is journaled, so no wait here counts towards its timeout, and
//! a `once` task that only waited can still run after a crash. Every line goes by priority. The
//! limits are always taken in the same order, so two tasks never hold each other up:
//!
//! 1. its agent's declared `concurrency` in the whole cluster;
//! 2. its agent's `concurrency` in this process;
//! 3. its bridge's `rate`;
//! 4. a slot of this server, or else one of another node in place of 2 and 4;
//! 5. whatever its kind of agent [reserves](Reservation): a remote worker, or a turn at an MCP server.

mod gate;
mod pace;
mod slots;

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use skep_protocol::{Failure, Target};
use skep_store::Store;
use skep_swarm::{Agent, AgentKind, Server};

pub(crate) use self::gate::Gate;
use self::gate::Pass;
pub(crate) use self::pace::Pace;
pub(crate) use self::slots::Slot;
pub use self::slots::Slots;
use crate::cluster::{ClusterPass, Need};
use crate::performer::{Declaration, Performer, Reservation};
use crate::{Link, Output, Roster, Task};

/// A task that has lost so many processes may be what ends them.
const SUSPICIOUS_LOSSES: u32 = 2;

/// What has to be known of a task in order to admit it.
#[derive(Debug, Clone)]
pub struct Application {
    /// The position, in the bundle, of the swarm that declares the agent.
    pub swarm: usize,
    pub target: Target,
    pub priority: i32,
    pub has_files: bool,
    /// How many workers or servers have gone while they had it.
    pub losses: u32,
    pub timeout: Option<Duration>,
}

/// Leave for one attempt to begin. Dropping it passes its room on.
pub struct Admission {
    application: Application,
    _passes: (Option<Pass>, Option<ClusterPass>),
    place: Placement,
}

/// Where an attempt is carried out.
#[derive(Default)]
struct Placement {
    _concurrency: Option<Pass>,
    slot: Option<Arc<Slot>>,
    reservation: Option<Box<dyn Reservation>>,
}

/// The limits of one agent, which hold across all the runs that share it.
pub(crate) struct Limits {
    concurrency: Gate,
    rate: Option<Pace>,
    /// Suspects run one at a time, so that the one which ends a shared process spares the others.
    suspects: Gate,
}

impl Limits {
    pub(crate) fn new(space: &str, agent: &Agent, store: &Arc<dyn Store>) -> Self {
        let gap = match &agent.kind {
            AgentKind::Bridge(bridge) => bridge.service().map(|service| service.gap),
            _ => None,
        };
        let pace =
            |gap| Pace::new(gap, store.clone(), format!("admission to {} of {space}", agent.name));
        Self {
            concurrency: Gate::new(agent.concurrency as usize),
            rate: gap.filter(|gap| !gap.is_zero()).map(pace),
            suspects: Gate::new(1),
        }
    }
}

impl Roster {
    /// Waits until every limit lets a task through. `link` is told what it waits for, if that may be long.
    pub async fn admit(&self, application: Application, link: &Link) -> Result<Admission, Failure> {
        let declaration = self.declaration(application.swarm, &application.target.agent)?;
        let (agent, store, priority) =
            (declaration.agent, &self.host.stores.store, application.priority);
        let suspects = (application.losses >= SUSPICIOUS_LOSSES)
            .then(|| &self.limits_of(declaration).suspects);
        let suspect = OptionFuture::from(suspects.map(|gate| gate.enter(priority))).await;
        let shared = (agent.declares_concurrency && store.cluster().is_some()).then(|| {
            let name = format!("{} of {}", agent.name, declaration.space());
            Box::pin(self.host.cluster_gates.enter(store, name, agent.concurrency, priority))
        });
        let shared = OptionFuture::from(shared).await.transpose()?;
        let place = self.find_place(declaration, &application, link).await?;
        Ok(Admission { application, _passes: (suspect, shared), place })
    }

    async fn find_place(
        &self,
        declaration: Declaration<'_>,
        application: &Application,
        link: &Link,
    ) -> Result<Placement, Failure> {
        let (limits, priority) = (self.limits_of(declaration), application.priority);
        let here = async {
            let concurrency = limits.concurrency.enter(priority).await;
            if let Some(rate) = &limits.rate {
                rate.turn(priority, async {}).await?;
            }
            let is_remote = matches!(declaration.agent.kind, AgentKind::Remote { .. });
            let slots = self.host.slots.as_ref().filter(|_| !is_remote);
            let slot = OptionFuture::from(slots.map(|slots| slots.take(priority))).await;
            Ok::<_, Failure>(Placement { _concurrency: Some(concurrency), slot, reservation: None })
        };
        // A rate holds for all nodes, so no other could send the request sooner.
        let may_lend = limits.rate.is_none() && may_travel(declaration, application);
        let peers = self.host.fabric.peers.as_ref().filter(|_| may_lend);
        let elsewhere = peers.map(|peers| {
            Box::pin(peers.loan(self.need(declaration.swarm, &declaration.agent.name)))
        });
        let place = tokio::select! {
            biased;
            place = here => place?,
            Some(loan) = OptionFuture::from(elsewhere) => {
                return Ok(Placement { reservation: Some(Box::new(loan)), ..Placement::default() });
            }
        };
        let reserving = self.performer(declaration)?.reserve(declaration, application, link);
        let reservation = Slot::lend_during(place.slot.as_deref(), reserving).await?;
        Ok(Placement { reservation, ..place })
    }

    /// Makes one attempt at a task.
    pub async fn perform(
        &self,
        admission: Admission,
        task: &Task,
        link: &Link,
    ) -> Result<Output, Failure> {
        let Admission { application, _passes, mut place } = admission;
        let declaration = self.declaration(task.swarm, &task.call.agent.agent)?;
        loop {
            link.confirm(&*self.host.stores.store).await;
            if let Some(outcome) = self.perform_at(place, declaration, task, link).await {
                return outcome;
            }
            place = link
                .off_the_clock(Box::pin(self.find_place(declaration, &application, link)))
                .await?;
        }
    }

    /// Carries a task out for another node, which sees to a declared concurrency. `None` if there
    /// is no room here now.
    pub(crate) async fn perform_if_free(
        &self,
        task: &Task,
        link: &Link,
    ) -> Option<Result<Output, Failure>> {
        let declaration = self.declaration(task.swarm, &task.call.agent.agent).ok()?;
        let concurrency = self.limits_of(declaration).concurrency.try_enter()?;
        let slot = self.host.slots.as_ref()?.try_take(task.priority)?;
        let application = Application {
            swarm: task.swarm,
            target: task.call.agent.clone(),
            priority: task.priority,
            has_files: false,
            losses: 0,
            timeout: task.capsule.constraints.timeout_ms.map(Duration::from_millis),
        };
        let reserving = self.performer(declaration).ok()?.reserve(declaration, &application, link);
        match link.off_the_clock(Slot::lend_during(Some(&slot), reserving)).await {
            Ok(reservation) => {
                let place =
                    Placement { _concurrency: Some(concurrency), slot: Some(slot), reservation };
                self.perform_at(place, declaration, task, link).await
            }
            Err(failure) => Some(Err(failure)),
        }
    }

    /// `None` if the worker or the node that was reserved never saw the task.
    async fn perform_at(
        &self,
        place: Placement,
        declaration: Declaration<'_>,
        task: &Task,
        link: &Link,
    ) -> Option<Result<Output, Failure>> {
        let Placement { _concurrency, slot, reservation } = place;
        let link = &link.holding(slot.as_ref());
        match (reservation, self.performer(declaration)) {
            (Some(reservation), _) => reservation.perform(declaration, task, link).await,
            (None, Ok(performer)) => Some(performer.perform(declaration, task, link).await),
            (None, Err(failure)) => Some(Err(failure)),
        }
    }

    fn performer(&self, declaration: Declaration<'_>) -> Result<&dyn Performer, Failure> {
        let performer = self.performers[declaration.swarm].get(&declaration.agent.name);
        performer
            .map(Box::as_ref)
            .ok_or_else(|| Failure::lasting("only a run can start a child swarm"))
    }

    fn limits_of(&self, declaration: Declaration<'_>) -> &Limits {
        &self.limits[declaration.swarm][&declaration.agent.name]
    }

    fn need(&self, swarm: usize, agent: &str) -> Need {
        Need::Slot { digest: self.bundle().stored().0.clone(), swarm, agent: agent.into() }
    }

    /// How many more tasks each agent may start here, for those that have any.
    pub(crate) fn room(&self) -> impl Iterator<Item = (Need, usize)> {
        self.bundle().swarms().iter().enumerate().flat_map(move |(at, swarm)| {
            swarm.agents.values().filter_map(move |agent| {
                let free = self.limits[at][&agent.name].concurrency.free();
                (free < agent.concurrency as usize).then(|| (self.need(at, &agent.name), free))
            })
        })
    }
}

/// Files, a repository and an `mcpServers` file are this machine's. A remote agent finds its own way,
/// and memory is written by the run's owner.
fn may_travel(declaration: Declaration<'_>, application: &Application) -> bool {
    let stays = matches!(
        declaration.agent.kind,
        AgentKind::Remote { .. }
            | AgentKind::Harness(_)
            | AgentKind::Mcp(Server::Listed { .. })
            | AgentKind::Memory
    );
    !stays && !application.has_files
}
