//! The runs of one store: starting, reading, taking over and leaving word for them.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use skep_agents::{Environment, Host};
use skep_protocol::{Answer, Data, Failure, Taint, value};
use skep_store::{Commit, Common, RunId, Status, Store};
use skep_swarm::{Bundle, Source};

use crate::journal::{FORMAT, Line, Opening, Record, Thread};
use crate::scheduler::{Event, ForkError, Note, QuestionId};
use crate::view::Question;
use crate::{Run, Session};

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
pub struct Order {
    pub bundle: Arc<Bundle>,
    /// Checked, and with the defaults filled in.
    pub inputs: Data,
    pub goal: Option<String>,
    pub thread: Option<Thread>,
    pub cause: Cause,
}

/// The queued events that a run is for, if any.
#[derive(Clone, Default)]
pub struct Cause {
    pub events: Vec<i64>,
    /// Set if the inputs were made of private data.
    pub private: Option<Taint>,
    /// Why no inputs could be made of them. The run then fails at once, which keeps them in sight.
    pub fault: Option<String>,
}

impl Order {
    /// For the file's own steps, and in no thread.
    pub fn new(bundle: Arc<Bundle>, inputs: Data) -> Self {
        Self { bundle, inputs, goal: None, thread: None, cause: Cause::default() }
    }

    /// The part in which this order differs from the one that started the run, if any does.
    pub fn difference(&self, run: &Run) -> Option<&'static str> {
        let (opening, source) = (run.opening(), self.bundle.source());
        let parts = [
            ("model", opening.source.model == source.model),
            ("file", opening.source == *source),
            ("input", opening.inputs == self.inputs),
            ("goal", opening.goal == self.goal),
            (
                "thread",
                opening.thread.as_ref().map(|it| &it.name)
                    == self.thread.as_ref().map(|it| &it.name),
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
        let Opening { goal, thread, .. } = old.opening();
        Self { goal: goal.clone(), thread: thread.clone(), ..Self::new(bundle, inputs) }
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
        let Self { bundle, inputs, goal, thread, cause } = self;
        let needed = bundle.swarms().iter().flat_map(|swarm| &swarm.variables);
        let variables = needed.filter(|name| environment.get(name).is_some()).cloned().collect();
        let opening = Opening {
            format: FORMAT,
            nonce,
            source: bundle.source().clone(),
            inputs,
            goal,
            thread,
            forked_from,
            variables,
        };
        let mut run = Run::begin(id, bundle, opening.into(), now);
        run.admit(cause.private, cause.fault);
        run
    }
}

/// A stored run that is read as its journal grows.
pub struct Reader {
    pub run: Run,
    /// How many records it has taken in.
    read: u64,
}

/// The way to the runs of a store.
#[derive(Clone)]
pub struct Runs {
    store: Arc<dyn Store>,
    /// Each session holds it, so that they know how many they are.
    pub(crate) sessions: Arc<()>,
}

fn nonce() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl Runs {
    pub fn new(store: Arc<dyn Store>) -> Self {
        Self { store, sessions: Arc::default() }
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    pub fn shared_store(&self) -> Arc<dyn Store> {
        self.store.clone()
    }

    /// Stores a new run, which this process then owns.
    pub async fn start(&self, id: RunId, order: Order, host: Arc<Host>) -> Result<Session, Error> {
        let events = order.cause.events.clone();
        self.create(
            order.begin(id, None, nonce(), &host.environment, Timestamp::now()),
            events,
            host,
        )
        .await
    }

    /// Like [`Self::start`], but the new run keeps what `old` finished before the step `from`.
    pub async fn fork(
        &self,
        id: RunId,
        order: Order,
        old: &Run,
        from: Option<&str>,
        host: Arc<Host>,
    ) -> Result<Session, Error> {
        let mut run =
            order.begin(id, Some(old.id().clone()), nonce(), &host.environment, Timestamp::now());
        run.inherit(old, from)?;
        let session = self.create(run, Vec::new(), host).await?;
        self.store.lend(session.run().id(), self.store.lent(old.id()).await?).await?;
        Ok(session)
    }

    async fn create(
        &self,
        mut run: Run,
        events: Vec<i64>,
        host: Arc<Host>,
    ) -> Result<Session, Error> {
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
        let records = run.take_output().lines.iter().map(stand_in).collect();
        let (first, common) =
            (Commit { records, status: run.status() }, Some(Common { digest, json }));
        let lease =
            self.store.create(run.id(), &run.bundle().main().name, first, common, events).await?;
        if let Some(thread) = &run.opening().thread {
            self.store.lend(run.id(), thread.sources.clone()).await?;
        }
        Ok(Session::new(run, self, lease, host))
    }

    /// Takes a run over, unless a live process owns it.
    pub async fn resume(&self, id: &RunId, host: Arc<Host>) -> Result<Session, Error> {
        let lease = self.store.claim(id).await?;
        match self.revive(id, &host.environment).await {
            Ok(run) => Ok(Session::new(run, self, lease, host)),
            Err(why) => {
                self.store.release(&lease, 0).await.map_or_else(|it| Err(it.into()), |()| Err(why))
            }
        }
    }

    async fn revive(&self, id: &RunId, environment: &Environment) -> Result<Run, Error> {
        let mut run = self.read(id, |_, _| {}).await?.run;
        // Going on without a key would fail the run for good, and its undos with it.
        if let Some(name) =
            run.opening().variables.iter().find(|name| environment.get(name).is_none())
        {
            return Err(Error::Unset { run: id.clone(), name: name.clone() });
        }
        run.handle(Event::Resumed, Timestamp::now());
        Ok(run)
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
        let (first, rest) =
            page.split_first().ok_or_else(|| Error::unreadable(id, "its journal is empty"))?;
        let line = read_opening(id, first)?;
        let Line(at, Record::Begun(opening)) = &line else {
            return Err(Error::unreadable(id, "its journal has no beginning"));
        };
        let run = Run::restore(id.clone(), opening.clone(), *at)
            .map_err(|why| Error::unreadable(id, why))?;
        visit(&run, &line);
        let mut reader = Reader { run, read: 1 };
        reader.take(rest, &mut visit)?;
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
            reader.take(&page, &mut visit)?;
        }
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
    fn take(&mut self, page: &[String], visit: &mut impl FnMut(&Run, &Line)) -> Result<(), Error> {
        for text in page {
            let line =
                serde_json::from_str(text).map_err(|why| Error::unreadable(self.run.id(), why))?;
            self.run.replay(&line).map_err(|why| Error::unreadable(self.run.id(), why))?;
            self.read += 1;
            visit(&self.run, &line);
        }
        Ok(())
    }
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
