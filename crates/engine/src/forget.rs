//! Forgets entries of memory, and erases their text from the runs that wrote or recalled them.

use std::collections::HashSet;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;
use skep_memory::Scope;
use skep_models::Part;
use skep_protocol::{Data, Failure, Update};
use skep_store::{Memory, RunId, Store};

use crate::journal::{Ending, Job, Line, Origin, Record, Work};

const FORGOTTEN: &str = "[forgotten]";
/// A shorter passage may stand in another text by chance, so it is erased only where it is all of one.
const DISTINCT_BYTES: usize = 12;

/// Takes every version of the entries. Returns the runs that were edited. The entries go last, so
/// that a second try finishes what a crash has left.
pub async fn forget(store: &dyn Store, versions: &[Memory]) -> Result<Vec<RunId>, Failure> {
    let ids =
        Vec::from_iter(HashSet::<_>::from_iter(versions.iter().map(|it| it.label.id.clone())));
    let holders = store.holders(ids.clone()).await?;
    if !holders.is_empty() {
        let eraser = Eraser::of(versions)?;
        let edit = Arc::new(move |text: String| match serde_json::from_str::<Line>(&text) {
            Ok(mut line) => {
                eraser.record(&mut line.1);
                line.to_json()
            }
            Err(_) => text,
        });
        for run in &holders {
            store.rewrite(run, edit.clone()).await?;
        }
    }
    store.forget(ids).await?;
    store.purge().await?;
    Ok(holders)
}

/// Edits users' values and words, and nothing that the run's structure rests on.
struct Eraser {
    whole: HashSet<String>,
    within: AhoCorasick,
    /// Whether a part of a thread is being forgotten.
    has_turns: bool,
}

impl Eraser {
    fn of(versions: &[Memory]) -> Result<Self, Failure> {
        let whole = HashSet::<_>::from_iter(versions.iter().flat_map(|it| it.passages.clone()));
        let has_turns = versions.iter().any(|it| Scope::summary_beside(&it.label.scope).is_some());
        // A value that is put into a longer text is spelled as JSON there.
        let spellings = whole.iter().filter(|it| it.len() >= DISTINCT_BYTES).flat_map(|text| {
            let quoted = Value::from(text.as_str()).to_string();
            [quoted[1..quoted.len() - 1].to_owned(), text.replace('\n', "\r\n"), text.clone()]
        });
        let within = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings);
        Ok(Self { within: within.map_err(Failure::lasting)?, whole, has_turns })
    }

    fn text(&self, text: &mut String) {
        if self.whole.contains(text.trim()) {
            *text = FORGOTTEN.into();
        } else if self.within.is_match(text.as_str()) {
            let mut erased = String::new();
            self.within.replace_all_with(text, &mut erased, |_, _, erased| {
                erased.push_str(FORGOTTEN);
                true
            });
            *text = erased;
        }
    }

    fn texts<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| self.text(text));
    }

    fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.value(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.value(it)),
            _ => {}
        }
    }

    fn data(&self, data: &mut Data) {
        self.value(Arc::make_mut(data));
    }

    fn job(&self, job: &mut Job) {
        self.texts(&mut job.question);
        match &mut job.work {
            Work::Call(call) => {
                self.data(&mut call.args);
                self.texts(&mut call.task);
            }
            Work::Value(value) => self.data(value),
            Work::Ask | Work::Think => {}
        }
    }

    fn ending(&self, ending: &mut Ending) {
        if let Ending::Failed(error) = ending {
            self.text(error);
        }
    }

    /// A plan is edited only where it holds values, and not inside an expression.
    fn plan(&self, plan: &mut Data) {
        fn literals(eraser: &Eraser, part: &mut Value) {
            match part {
                Value::String(text) if !text.contains("${{") => eraser.text(text),
                Value::Array(items) => items.iter_mut().for_each(|it| literals(eraser, it)),
                Value::Object(fields) => fields.values_mut().for_each(|it| literals(eraser, it)),
                _ => {}
            }
        }
        let steps = Arc::make_mut(plan).get_mut("steps").and_then(Value::as_object_mut);
        let fields = steps
            .into_iter()
            .flat_map(|it| it.values_mut())
            .filter_map(Value::as_object_mut)
            .flatten();
        let values = fields.filter(|(name, _)| ["args", "task", "value"].contains(&name.as_str()));
        values.for_each(|(_, value)| literals(self, value));
    }

    fn record(&self, record: &mut Record) {
        let update = |update: &mut Update| self.data(update.change.operand_mut());
        match record {
            Record::Begun(opening) => {
                let opening = Arc::make_mut(opening);
                self.data(&mut opening.inputs);
                self.texts(&mut opening.goal);
                // Turns stand there cut short or summed up, where no search would find them.
                if let Some(thread) = opening.thread.as_mut().filter(|_| self.has_turns) {
                    thread.said = thread.said.take().map(|_| FORGOTTEN.into());
                }
            }
            Record::Planned { plan } => self.plan(plan),
            Record::Kept { ending, value, error, .. } => {
                self.ending(ending);
                self.data(value);
                self.texts(error);
            }
            Record::Seeded { change, .. } => self.data(change.operand_mut()),
            Record::Opened { items, .. } => items.iter_mut().for_each(|it| self.data(it)),
            Record::Closed { ending, .. } | Record::Ended { ending, .. } => self.ending(ending),
            Record::Created { origin, job } => {
                if let Origin::Plan { fault: text } | Origin::Summary { instructions: text } =
                    origin
                {
                    self.texts(text);
                }
                job.iter_mut().for_each(|job| self.job(job));
            }
            Record::Prepared { job, .. } => self.job(job),
            Record::Answered { answer, .. } => self.texts(&mut answer.note),
            Record::Entered { inputs: data, .. }
            | Record::Progress { progress: data, .. }
            | Record::Concluded { result: data, .. } => self.data(data),
            Record::Wrote { update: write, .. } => update(write),
            Record::Refused { refusal, .. } => self.text(&mut refusal.message),
            Record::Replied { reply, .. } => {
                for part in &mut Arc::make_mut(reply).parts {
                    match part {
                        Part::Text(text) | Part::Reasoning(text) => self.text(text),
                        Part::Call(call) => self.value(&mut call.args),
                        Part::Signature(_) => {}
                    }
                }
            }
            Record::Failed { error, .. } => self.text(error),
            Record::Succeeded { value, writes, .. } => {
                self.data(value);
                writes.iter_mut().for_each(update);
            }
            Record::Stopping { error, .. } => self.texts(error),
            Record::Resumed
            | Record::Interrupted
            | Record::Parked
            | Record::Started { .. }
            | Record::Tainted { .. }
            | Record::Charged { .. }
            | Record::Published { .. }
            | Record::Finished { .. } => {}
        }
    }
}
