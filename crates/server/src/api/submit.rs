//! Starting a run for a caller and waiting for it, whichever protocol they speak.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use skep_engine::journal::Thread;
use skep_engine::view::Report;
use skep_engine::{Run, RunOrder, RunSession};
use skep_protocol::value;
use skep_store::{Role, RunId, Status};
use tokio::time::timeout;

use super::error::{Code, Problem};
use super::guard::Caller;
use crate::{Served, Server};

/// How the id of a run starts that its submitter may follow.
pub(super) const OWNED_MARK: &str = "by:";

pub(super) struct Submission {
    pub(super) id: RunId,
    pub(super) inputs: Value,
    pub(super) goal: Option<String>,
    pub(super) thread: Option<String>,
}

impl Caller {
    pub(super) fn mark(&self) -> String {
        format!("{OWNED_MARK}{}:", &value::hash(&self.name)[..16])
    }

    /// The id of its run for a request. The same `request` gives the same id.
    pub(super) fn run_id(&self, request: &str) -> RunId {
        format!("{}{}", self.mark(), &value::hash(request)[..16])
            .parse()
            .expect("it is short and plain")
    }

    pub(super) fn owns(&self, id: &RunId) -> bool {
        id.as_str().starts_with(&self.mark())
    }
}

impl Served {
    /// Whether it has a model plan its steps.
    pub(super) fn takes_goal(&self) -> bool {
        self.swarm().check_goal(None).is_err()
    }

    pub(super) fn description(&self) -> String {
        let plain = || format!("Runs the swarm {}.", self.handle);
        self.swarm().description.clone().unwrap_or_else(plain)
    }
}

fn missing(id: &str) -> Problem {
    Code::NotFound.because(format!("there is no run `{id}`"))
}

impl Server {
    /// A run of another swarm in the same store is not a server's to show.
    pub(super) async fn own_run(&self, id: &str) -> Result<RunId, Problem> {
        let info = self.runs().store().run(&id.parse().map_err(|_| missing(id))?).await?;
        let is_served =
            !self.serves() || self.swarms().iter().any(|served| served.swarm().name == info.swarm);
        is_served.then_some(info.id).ok_or_else(|| missing(id))
    }

    /// One that the caller started, or any for the role read.
    pub(super) async fn visible_run(&self, caller: &Caller, id: &str) -> Result<RunId, Problem> {
        let is_visible = |id: &RunId| caller.owns(id) || caller.require(&[Role::Read]).is_ok();
        Some(self.own_run(id).await?).filter(is_visible).ok_or_else(|| missing(id))
    }

    /// Makes the run durable and drives it. False if the same request has done that before.
    pub(super) async fn submit(
        &self,
        caller: &Caller,
        served: &Arc<Served>,
        Submission { id, inputs, goal, thread }: Submission,
    ) -> Result<bool, Problem> {
        caller.require(&[Role::Submit])?;
        let swarm = served.swarm();
        // A goal has a model call the agents as it likes, in the place of steps that a person wrote.
        if goal.is_some() && !swarm.plan.steps.is_empty() {
            caller.require(&[Role::Admin])?;
        }
        swarm.check_goal(goal.as_deref()).map_err(|why| Code::Invalid.because(why))?;
        let inputs = swarm.inputs.resolve(&inputs).map_err(|why| Code::Invalid.because(why))?;
        let thread = thread.map(Thread::next);
        let order =
            RunOrder { goal, thread, ..RunOrder::new(served.bundle().clone(), inputs.into()) };
        self.check_open()?;
        if let Some(what) = self
            .lacks(served)
            .filter(|_| !self.peers().is_some_and(|peers| peers.serves(&swarm.name)))
        {
            return Err(
                Code::Unavailable.because(format!("no node can run it; this one lacks {what}"))
            );
        }
        let (runtime, own, new) = (self.runtime(), id.clone(), order.clone());
        match self.carry(served, &id, async move { runtime.start(own, new).await }).await {
            Ok(true) => return Ok(true),
            Ok(false) | Err(skep_engine::Error::Store(skep_store::Error::RunExists(_))) => {}
            Err(why) => return Err(why.into()),
        }
        let limit = self.dispatcher.limit;
        match self.runs().load(&id).await {
            Ok(run) if run.bundle().main().name == swarm.name && order.asks_the_same(&run) => {
                Ok(false)
            }
            Ok(_) => {
                Err(Code::Conflict
                    .because(format!("the run `{id}` was started with another request")))
            }
            Err(skep_engine::Error::Store(skep_store::Error::NoSuchRun(_))) => {
                Err(Code::Busy.because(format!("the server drives up to {limit} runs at once")))
            }
            Err(why) => Err(why.into()),
        }
    }

    /// Whether this only shows the dashboard, and a server would take the swarm's runs over.
    pub(super) async fn defers(&self, swarm: &str) -> Result<bool, skep_store::Error> {
        Ok(!self.serves() && self.runs().store().is_served(swarm).await?)
    }

    /// Drives the run that `open` stores, or leaves it to its server. False if there is no room.
    pub(super) async fn carry(
        &self,
        served: &Arc<Served>,
        id: &RunId,
        open: impl Future<Output = Result<RunSession, skep_engine::Error>> + Send + 'static,
    ) -> Result<bool, skep_engine::Error> {
        match self.lacks(served).is_some() || self.defers(&served.swarm().name).await? {
            true => open.await?.leave().await.map(|()| true),
            false => self.dispatcher.take(served, id, None, open).await,
        }
    }

    /// The run once it has ended or needs a person, or as it stands when `patience` is over.
    pub(super) async fn settled(
        &self,
        id: &RunId,
        patience: Duration,
    ) -> Result<(Run, Report), Problem> {
        let report = async |run: Run| {
            let questions = match run.status().is_final() {
                true => Vec::new(),
                false => self.runs().unanswered(&run).await?,
            };
            let report = Report { questions, ..run.report() };
            Ok((run, report))
        };
        let settling = async {
            let mut follower = self.runs().follow(id, |_, _| {}).await?;
            loop {
                let run = follower.run();
                // One that has been answered is about to go on.
                let needs_person = run.status() == Status::Waiting
                    && !self.runs().unanswered(run).await?.is_empty();
                if run.status().is_final() || needs_person {
                    return Ok::<_, Problem>(follower.into_run());
                }
                follower.next(|_, _| {}).await?;
            }
        };
        if !patience.is_zero()
            && let Ok(Some(run)) =
                timeout(patience, self.stopping.run_until_cancelled(settling)).await
        {
            return report(run?).await;
        }
        report(self.runs().load(id).await?).await
    }

    pub(super) async fn cancel(&self, id: &RunId) -> Result<(), Problem> {
        match self.runs().store().run(id).await?.status {
            ended if ended.is_final() && ended != Status::Cancelled => {
                Err(Code::Conflict.because(format!("the run has ended as {ended}")))
            }
            _ => Ok(self.runs().cancel(id).await?),
        }
    }
}
