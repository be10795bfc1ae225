//! The runs of one store: starting, reading, taking over and leaving word for them.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use skep_agents::{Environment, Host};
use skep_protocol::{Answer, Data, Failure, Taint, value};
use skep_store::{Commit, Common, NewRun, RunFilter, RunId, Status, Store, Topic};
use skep_swarm::{Bundle, Source};

use crate::journal::{FORMAT, Line, Opening, Record, Thread};
use crate::live::LiveRuns;
use crate::scheduler::{Event, ForkError, Note, QuestionId};
use crate::view::Question;
use crate::{FailedRun, Redactor, Run, RunSession, fingerprint};

/// Why something could not be done with a run.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] skep_store::Error),
    #[error(
        "the run `{run}` was stored by a newer skep (format {found}; this one reads up to {FORMAT}). Upgrade skep"
    )]
    Newer { run: RunId, found: u64 },
    #[error("cannot read the run `{run}`: {why}")]
    Unreadable { run: RunId, why: String },
    #[error(transparent)]
    Fork(#[from] ForkError),
    #[error("the run `{run}` began with the variable {name} set, and needs it; set it again")]
    Unset { run: RunId, name: String },
    #[error("that question has already been answered")]
    AlreadyAnswered,
    #[error("its coding agents need the relay: {0}")]
    Relay(String),
    #[error("cannot use long-term memory: {0}")]
    Memory(Failure),
}

impl Error {
    pub(crate) fn unreadable(run: &RunId, why: impl ToString) -> Self {
        Self::Unreadable { run: run.clone(), why: why.to_string() }
    }
}

/// What a new run is to do.
#[derive(Clone)]
pub struct RunOrder {
    pub bundle: Arc<Bundle>,
    /// Checked, and with the defaults filled in.
    pub inputs: Data,
    pub goal: Option<String>,
    pub thread: Option<Thread>,
    pub cause: Cause,
    /// Whether an agent that may be in a sandbox asks for the run.
    pub is_guarded: bool,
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
        Self {
            bundle,
            inputs,
            goal: None,
            thread: None,
            cause: Cause::default(),
            is_guarded: false,
        }
    }

    /// The part in which this order differs from the one that started the run, if any does.
    pub fn difference(&self, run: &Run) -> Option<&'static str> {
        let (opening, source) = (run.opening(), self.bundle.source());
        let parts = [
            ("model", opening.source.model == source.model),
            ("file", opening.source == *source),
            ("input", opening.inputs == self.inputs),
            ("guard", opening.is_guarded || !self.is_guarded),
            ("goal", opening.goal == self.goal),
            (
                "thread",
                opening.thread.as_ref().map(|thread| &thread.name)
                    == self.thread.as_ref().map(|thread| &thread.name),
            ),
        ];
        parts.into_iter().find_map(|(part, same)| (!same).then_some(part))
    }

    /// Whether it is the same request, though the file may have been edited since.
    pub fn asks_the_same(&self, run: &Run) -> bool {
        Self { bundle: run.bundle().clone(), ..self.clone() }.difference(run).is_none()
    }

    /// The inputs that a fork of `old` is given. One that it left at its default takes the default
    /// that `bundle` has now.
    pub fn inherited_inputs(
        old: &Run,
        bundle: &Bundle,
    ) -> serde_json::Map<String, serde_json::Value> {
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
        Self { goal: goal.clone(), thread, is_guarded: *is_guarded, ..Self::new(bundle, inputs) }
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
        let Self { bundle, inputs, goal, thread, cause, is_guarded } = self;
        let needed = bundle.swarms().iter().flat_map(|swarm| &swarm.variables);
        let variables = needed.filter(|name| environment.get(name).is_some()).cloned().collect();
        let agents = bundle.agents();
        // Only `env` is digested, and never `secrets`: a digest lets a guess be checked.
        let digest = |name: &String| {
            (name.clone(), value::digest((name, environment.get(name)))[..8].to_owned())
        };
        let opening = Opening {
            variable_digests: agents.flat_map(|agent| &agent.variables).map(digest).collect(),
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
        };
        let mut run = Run::begin(id, bundle, opening.into(), now);
        if let Some(batch) = cause.failed_batch.as_ref().filter(|_| cause.fault.is_none()) {
            run.inherit_from_batch(batch);
        }
        run.admit(cause);
        run
    }
}

/// A stored run that is read as its journal grows.
pub struct Reader {
    pub run: Run,
    /// How many records it has taken in.
    pub(crate) read: u64,
}

/// The way to the runs of a store.
#[derive(Clone)]
pub struct Runs {
    store: Arc<dyn Store>,
    pub(crate) live: LiveRuns,
}

/// A run that has taken over from `old`, and is not stored yet.
async fn forked(
    id: RunId,
    order: RunOrder,
    old: &Run,
    from: &[String],
    host: &Host,
) -> Result<Run, ForkError> {
    let mut run =
        order.begin(id, Some(old.id().clone()), nonce(), &host.environment, Timestamp::now());
    let paths = old.recorded_files().into_iter();
    let read =
        || paths.filter_map(|path| fingerprint::of(&path).map(|digest| (path, digest))).collect();
    let digests: HashMap<_, _> =
        tokio::task::spawn_blocking(read).await.expect("reading files does not panic");
    // A file that has gone was most likely a temporary one, and its task could not run again.
    let mut has_changed =
        |path: &PathBuf, before: &str| digests.get(path).is_some_and(|now| now != before);
    run.inherit(old, from.iter().map(String::as_str), &mut has_changed)?;
    Ok(run)
}

fn nonce() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl Runs {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, live: LiveRuns::default() }
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn shared_store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    /// Stores a new run, which this process then owns.
    pub async fn start(
        &self,
        id: RunId,
        mut order: RunOrder,
        host: Arc<Host>,
    ) -> Result<RunSession, Error> {
        let events = order.cause.events.clone();
        let earlier = order.cause.failed_batch.as_ref().map(|batch| batch.id().clone());
        // An event that failed alone is tried again as a fork of that run.
        if let Some(failed) = order.cause.failed_batch.take_if(|failed| !failed.can_split()) {
            let forked = match failed.run.opening.batch.len() {
                0 | 1 => forked(id.clone(), order.clone(), &failed.run, &[], &host).await,
                _ => Err(ForkError::WholeBatch(failed.id().clone())),
            };
            match forked {
                Ok(run) => return self.create(run, events, host).await,
                Err(why) => order.cause.fault = Some(format!("after `{}`: {why}", failed.id())),
            }
        }
        let run = order.begin(id, earlier, nonce(), &host.environment, Timestamp::now());
        self.create(run, events, host).await
    }

    /// The run from which the events of a failed one go on. If that was refused before it had done
    /// anything, it is the one before it. There is none if it has been pruned.
    pub async fn load_failed(&self, id: &RunId) -> Result<Option<FailedRun>, Error> {
        let mut id = id.clone();
        loop {
            let run = match self.load(&id).await {
                Err(Error::Store(skep_store::Error::NoSuchRun(_))) => return Ok(None),
                loaded => loaded?,
            };
            match run.opening.forked_from.clone().filter(|_| run.tasks.is_empty()) {
                Some(earlier) => id = earlier,
                None => return Ok(Some(FailedRun::new(run))),
            }
        }
    }

    /// Like [`Self::start`], but the new run keeps the results of `old` that still hold, except those
    /// of the steps and tasks in `from`.
    pub async fn fork(
        &self,
        id: RunId,
        order: RunOrder,
        old: &Run,
        from: impl IntoIterator<Item = impl AsRef<str>>,
        host: Arc<Host>,
    ) -> Result<RunSession, Error> {
        let from = Vec::from_iter(from.into_iter().map(|address| address.as_ref().to_owned()));
        let run = forked(id, order, old, &from, &host).await?;
        if old.batch_retry().is_some()
            && !self.store().close_batch(old.id(), old.opening.batch.len()).await?
        {
            return Err(ForkError::SplitBatch.into());
        }
        self.create(run, Vec::new(), host).await
    }

    async fn create(
        &self,
        mut run: Run,
        events: Vec<i64>,
        host: Arc<Host>,
    ) -> Result<RunSession, Error> {
        let (digest, json) = run.bundle().stored().clone();
        let stand_in = |line: &Line| match &line.1 {
            Record::Begun(opening) => {
                let source = Arc::<Source>::default();
                let (blank, opening) = (
                    value::json(&source).to_string(),
                    Opening { source, ..Opening::clone(opening) },
                );
                Line(line.0, Record::Begun(opening.into())).to_json().replacen(
                    &blank,
                    &format!("\"{digest}\""),
                    1,
                )
            }
            _ => line.to_json(),
        };
        let records = Vec::from_iter(run.take_output().lines.iter().map(stand_in));
        let length = records.len() as u64;
        let new = NewRun {
            id: run.id().clone(),
            swarm: run.bundle().main().name.clone(),
            thread: run.opening().thread.as_ref().map(|thread| thread.name.clone()),
            first: run.commit_of(records),
            common: Some(Common { digest, json }),
            events,
        };
        let notes = self.store.watch(Topic::Notes(new.id.clone()));
        let lease = self.store.create(new).await?;
        if let Some(old) = &run.opening().forked_from {
            self.store.lend(run.id(), self.store.lent(old).await?).await?;
        }
        Ok(RunSession::new(run, length, self, (lease, notes), host))
    }

    /// Takes a run over, unless a live process owns it.
    pub async fn resume(&self, id: &RunId, host: Arc<Host>) -> Result<RunSession, Error> {
        let notes = self.store.watch(Topic::Notes(id.clone()));
        let lease = self.store.claim(id).await?;
        match self.revive(id, &host.environment).await {
            Ok(Reader { run, read }) => Ok(RunSession::new(run, read, self, (lease, notes), host)),
            Err(why) => self
                .store
                .release(&lease, 0)
                .await
                .map_or_else(|why| Err(why.into()), |()| Err(why)),
        }
    }

    async fn revive(&self, id: &RunId, environment: &Environment) -> Result<Reader, Error> {
        let Reader { mut run, read } = self.read(id, |_, _| {}).await?;
        // Going on without a key would fail the run for good, and its undos with it.
        if let Some(name) =
            run.opening().variables.iter().find(|name| environment.get(name).is_none())
        {
            return Err(Error::Unset { run: id.clone(), name: name.clone() });
        }
        run.handle(Event::Resumed, Timestamp::now());
        Ok(Reader { run, read })
    }

    /// Journals why a run without an owner cannot go on, so that whoever looks at it is told.
    pub async fn note_stall(&self, id: &RunId, why: String) -> Result<(), Error> {
        let lease = self.store.claim(id).await?;
        let noted = async {
            let mut run = self.read(id, |_, _| {}).await?.run;
            run.handle(Event::Stalled(why), Timestamp::now());
            let records = Vec::from_iter(run.take_output().lines.iter().map(Line::to_json));
            if !records.is_empty() {
                self.store.commit(&lease, run.commit_of(records)).await?;
            }
            Ok(())
        };
        noted.await.and(self.store.release(&lease, 0).await.map_err(Error::from))
    }

    /// The run as it stands, to be looked at.
    pub async fn load(&self, id: &RunId) -> Result<Run, Error> {
        let orphaned = self.store.run(id).await?.status == Status::Interrupted;
        let mut run = self.read(id, |_, _| {}).await?.run;
        if orphaned && run.status() == Status::Running {
            // A process that is killed does not get to say so.
            run.handle(Event::Interrupted, run.clock.last);
        }
        Ok(run)
    }

    /// Replays a run. `visit` sees each line, and the run just after it.
    pub async fn read(
        &self,
        id: &RunId,
        mut visit: impl FnMut(&Run, &Line),
    ) -> Result<Reader, Error> {
        let page = self.store.journal(id, 0).await?;
        let (run, line) = restore(id, &page)?;
        visit(&run, &line);
        let mut reader = Reader { run, read: 1 };
        reader.take_page(&page[1..], &mut visit)?;
        self.catch_up(&mut reader, visit).await?;
        Ok(reader)
    }

    /// Reads what has been committed since.
    pub async fn catch_up(
        &self,
        reader: &mut Reader,
        mut visit: impl FnMut(&Run, &Line),
    ) -> Result<(), Error> {
        loop {
            let page = self.store.journal(reader.run.id(), reader.read).await?;
            if page.is_empty() {
                return Ok(());
            }
            reader.take_page(&page, &mut visit)?;
        }
    }

    /// What masks the views of a shared space whose swarm is not at hand: the file of its newest run.
    pub async fn redactor_of(&self, space: &str) -> Result<Redactor, Error> {
        let newest = RunFilter { swarms: vec![space.to_owned()], limit: 1, ..RunFilter::default() };
        let Some(info) = self.store.runs(newest).await?.pop() else {
            return Ok(Redactor::default());
        };
        let first = self.store.journal(&info.id, 0).await?;
        Ok(Redactor::new(restore(&info.id, &first)?.0.bundle()))
    }

    /// The run's open questions, less those whose answer waits in the store for its owner.
    pub async fn unanswered(&self, run: &Run) -> Result<Vec<Question>, Error> {
        self.still_open(run.id(), run.questions().collect()).await
    }

    /// Those of a run's questions whose answer does not wait in the store.
    pub async fn still_open(
        &self,
        id: &RunId,
        mut questions: Vec<Question>,
    ) -> Result<Vec<Question>, Error> {
        let mut answered = HashSet::new();
        for note in self.store.notes(id, 0).await? {
            if let Note::Answer { question, .. } = read_note(id, &note)? {
                answered.insert(question);
            }
        }
        questions.retain(|question| !answered.contains(&question.id));
        Ok(questions)
    }

    /// Leaves an answer for the run's owner, now or later. A question takes only one.
    pub async fn answer(
        &self,
        id: &RunId,
        question: QuestionId,
        answer: Answer,
    ) -> Result<(), Error> {
        match self.post(id, &question.to_string(), &Note::Answer { question, answer }).await {
            Err(skep_store::Error::AlreadyPosted) => Err(Error::AlreadyAnswered),
            posted => Ok(posted?),
        }
    }

    /// Asks the run's owner, now or later, to cancel it.
    pub async fn cancel(&self, id: &RunId) -> Result<(), Error> {
        match self.post(id, "cancel", &Note::Cancel).await {
            Err(skep_store::Error::AlreadyPosted) => Ok(()),
            posted => Ok(posted?),
        }
    }

    async fn post(&self, id: &RunId, topic: &str, note: &Note) -> skep_store::Result<()> {
        self.store.post(id, topic, value::json(note).to_string()).await
    }
}

impl Reader {
    fn take_page(
        &mut self,
        page: &[String],
        visit: &mut impl FnMut(&Run, &Line),
    ) -> Result<(), Error> {
        for text in page {
            let line =
                serde_json::from_str(text).map_err(|why| Error::unreadable(self.run.id(), why))?;
            self.take(&line, visit)?;
        }
        Ok(())
    }

    pub(crate) fn take(
        &mut self,
        line: &Line,
        visit: &mut impl FnMut(&Run, &Line),
    ) -> Result<(), Error> {
        self.run.replay(line).map_err(|why| Error::unreadable(self.run.id(), why))?;
        self.read += 1;
        visit(&self.run, line);
        Ok(())
    }
}

impl Run {
    /// The commit that adds these records, the last of which the run has just made.
    pub(crate) fn commit_of(&self, records: Vec<String>) -> Commit {
        let is_asking = !self.asking.is_empty();
        Commit { records, status: self.status(), is_asking, batch_retry: self.batch_retry() }
    }
}

/// The run as it began, and its first line, from the first page of its journal.
fn restore(id: &RunId, page: &[String]) -> Result<(Run, Line), Error> {
    let first = page.first().ok_or_else(|| Error::unreadable(id, "its journal is empty"))?;
    let line = read_opening(id, first)?;
    let Line(at, Record::Begun(opening)) = &line else {
        return Err(Error::unreadable(id, "its journal has no beginning"));
    };
    let run =
        Run::restore(id.clone(), opening.clone(), *at).map_err(|why| Error::unreadable(id, why))?;
    Ok((run, line))
}

/// The format is looked at first, because the rest of a newer record may not parse.
fn read_opening(id: &RunId, text: &str) -> Result<Line, Error> {
    let json: serde_json::Value =
        serde_json::from_str(text).map_err(|why| Error::unreadable(id, why))?;
    match json[1]["begun"]["format"].as_u64() {
        Some(found) if found > FORMAT.into() => Err(Error::Newer { run: id.clone(), found }),
        _ => serde_json::from_value(json).map_err(|why| Error::unreadable(id, why)),
    }
}

pub(crate) fn read_note(id: &RunId, note: &skep_store::Note) -> Result<Note, Error> {
    serde_json::from_str(&note.body).map_err(|why| Error::unreadable(id, why))
}
