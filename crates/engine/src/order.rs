//! What a new run is to do, and the run that begins with that.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Map, Value};
use skep_agents::{Environment, Host};
use skep_protocol::{Data, Taint, value};
use skep_store::RunId;
use skep_swarm::Bundle;

use crate::journal::{FORMAT, Opening, Thread};
use crate::scheduler::{Event, ForkError};
use crate::{Error, FailedRun, Run, fingerprint};

/// What a new run is to do.
#[derive(Clone)]
pub struct RunOrder {
    pub bundle: Arc<Bundle>,
    /// They have been checked, and have their defaults filled in.
    pub inputs: Data,
    pub goal: Option<String>,
    pub thread: Option<Thread>,
    pub cause: Cause,
    /// Whether an agent that may be in a sandbox asks for the run.
    pub is_guarded: bool,
    /// These replace some of the file's `limits`, and have been checked.
    pub limits: Map<String, Value>,
    /// The token that asks for the run, if one does.
    pub started_by: Option<String>,
}

/// The queued events that a run is for, if any.
#[derive(Clone, Default)]
pub struct Cause {
    pub events: Vec<i64>,
    /// Set if the inputs were made of private data.
    pub private: Option<Taint>,
    /// The values in the events that `redact` covers, which the inputs may have under other names.
    pub concealed: Vec<String>,
    /// How many runs set each other off on the way to the events.
    pub hops: u32,
    /// The ids of the events, if their trigger makes batches.
    pub batch: Vec<String>,
    /// The run in which its one event has failed, alone or along with others.
    pub failed_batch: Option<Arc<FailedRun>>,
    /// Why no inputs could be made of them. The run then fails at once, which keeps them in sight.
    pub fault: Option<String>,
}

impl RunOrder {
    /// Orders a run of the file's own steps, in no thread.
    pub fn new(bundle: Arc<Bundle>, inputs: Data) -> Self {
        let cause = Cause::default();
        Self {
            bundle,
            inputs,
            goal: None,
            thread: None,
            cause,
            is_guarded: false,
            limits: Map::new(),
            started_by: None,
        }
    }

    /// The part in which this order differs from the one that started the run, if any does.
    pub fn difference(&self, run: &Run) -> Option<&'static str> {
        let (opening, source) = (run.opening(), self.bundle.source());
        let name = |thread: &Option<Thread>| thread.as_ref().map(|thread| thread.name.clone());
        let parts = [
            ("model", opening.source.model == source.model),
            ("file", opening.source == *source),
            ("input", opening.inputs == self.inputs),
            ("guard", opening.is_guarded || !self.is_guarded),
            ("goal", opening.goal == self.goal),
            ("thread", name(&opening.thread) == name(&self.thread)),
        ];
        parts.into_iter().find_map(|(part, same)| (!same).then_some(part))
    }

    /// Whether it is the same request, though the file may have been edited since.
    pub fn asks_the_same(&self, run: &Run) -> bool {
        Self { bundle: run.bundle().clone(), ..self.clone() }.difference(run).is_none()
    }

    /// The inputs that a fork of `old` is given. One that it left at its default takes the default
    /// that `bundle` has now.
    pub fn inherited_inputs(old: &Run, bundle: &Bundle) -> Map<String, Value> {
        let mut given = old.opening().inputs.as_object().cloned().unwrap_or_default();
        given.retain(|name, value| {
            bundle.main().inputs.names().any(|known| known == name)
                && old.bundle().document()["inputs"][name].get("default") != Some(value)
        });
        given
    }

    /// What a fork of `old` is to do.
    pub fn after(old: &Run, bundle: Arc<Bundle>, inputs: Data) -> Self {
        let Opening { goal, thread, is_guarded, .. } = old.opening();
        let (said, is_queued) = (old.said.clone(), old.awaits_turn);
        let thread =
            thread.as_ref().map(|thread| Thread { name: thread.name.clone(), said, is_queued });
        Self {
            goal: goal.clone(),
            thread,
            is_guarded: *is_guarded,
            limits: old.given_limits.clone(),
            started_by: old.opening().started_by.clone(),
            ..Self::new(bundle, inputs)
        }
    }

    /// The run, before anything has been decided in it.
    pub fn begin(
        self,
        id: RunId,
        forked_from: Option<RunId>,
        nonce: String,
        environment: &Environment,
        now: Timestamp,
    ) -> Run {
        let Self { bundle, inputs, goal, thread, cause, is_guarded, limits, started_by } = self;
        let needed = bundle.swarms().iter().flat_map(|swarm| &swarm.variables);
        let variables = needed.filter(|name| environment.get(name).is_some()).cloned().collect();
        // Only `env` is digested, and never `secrets`: a digest lets a guess be checked.
        let digest = |name: &String| {
            (name.clone(), value::digest((name, environment.get(name)))[..8].to_owned())
        };
        let opening = Opening {
            variable_digests: bundle
                .agents()
                .flat_map(|agent| &agent.variables)
                .map(digest)
                .collect(),
            hops: cause.hops,
            batch: cause.batch.clone(),
            format: FORMAT,
            nonce,
            source: bundle.source().clone(),
            inputs,
            goal,
            thread,
            forked_from,
            variables,
            is_guarded,
            started_by,
        };
        let mut run = Run::begin(id, bundle, opening.into(), now);
        run.handle(Event::Limited(limits), now);
        if let Some(batch) = cause.failed_batch.as_ref().filter(|_| cause.fault.is_none()) {
            run.inherit_from_batch(batch);
        }
        run.admit(cause);
        run
    }

    /// Refuses a cap in dollars over something that has no price.
    pub fn check_prices(&self, host: &Host) -> Result<(), Error> {
        let is_capped = self.limits.get("usd").is_some_and(|usd| !usd.is_null());
        skep_agents::check_prices(&self.bundle, is_capped, &host.environment)
            .map_err(Error::Unpriced)
    }

    /// Begins the run at this moment, with a fresh nonce.
    pub(crate) fn begin_now(self, id: RunId, forked_from: Option<RunId>, host: &Host) -> Run {
        let nonce = uuid::Uuid::new_v4().simple().to_string();
        self.begin(id, forked_from, nonce, &host.environment, Timestamp::now())
    }

    /// The run once it has taken over from `old`, but for the steps and tasks in `from`.
    pub(crate) async fn fork(
        self,
        id: RunId,
        old: &Run,
        from: &[String],
        host: &Host,
    ) -> Result<Run, ForkError> {
        let mut run = self.begin_now(id, Some(old.id().clone()), host);
        let paths = old.recorded_files().into_iter();
        let read = || {
            paths.filter_map(|path| fingerprint::of(&path).map(|digest| (path, digest))).collect()
        };
        let digests: HashMap<_, _> =
            tokio::task::spawn_blocking(read).await.expect("reading files does not panic");
        // A file that has gone was most likely a temporary one, and its task could not run again.
        let mut has_changed =
            |path: &PathBuf, before: &str| digests.get(path).is_some_and(|now| now != before);
        run.inherit(old, from.iter().map(String::as_str), &mut has_changed)?;
        Ok(run)
    }
}
