//! A run's task for a coding agent: this process supervises it, on the relay below the run.

use std::io;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use skep_agents::{Assignment, Delivery, read_answer};
use skep_protocol::redact;
use skep_protocol::scp::{Code, Hello, clean};
use skep_swarm::Schema;

use super::job::{Job, Program, Ran, Stay};
use super::order::{Order, open_worktree, own_key};
use super::process::Signals;
use super::supervisor::Brief;
use crate::print;
use crate::relay::{Session, is_refusal};
use crate::trust::Guard;

/// How often an answer that does not fit its schema is sent back.
const REPAIRS: usize = 2;

/// Takes an [`Assignment`] on standard input, and prints a [`Delivery`].
pub(crate) async fn perform() -> Result<()> {
    let mut signals = Signals::listen()?;
    let assignment: Assignment = serde_json::from_reader(io::stdin().lock())?;
    let schema =
        assignment.schema.clone().map(Schema::new).transpose().map_err(anyhow::Error::msg)?;
    let Brief { mut job, hello, input } = brief(assignment)?;
    let (process, _) = job.begin(&hello, true, false)?;
    let ran = job.finish(process, input.as_deref(), false, &mut signals).await?;
    let code = ran.code;
    let delivery = settle(&mut job, ran, schema.as_ref(), &mut signals).await;
    job.tidy();
    // The run takes the result from here, and the relay only learns that the worker is done.
    job.report(&hello, json!({ "code": code.max(delivery.is_err().into()) }))?;
    print::json(&delivery?)
}

fn brief(assignment: Assignment) -> Result<Brief> {
    let Assignment { parent, worker, mut task, title, name, mut folder, worktree, .. } = assignment;
    let mut relay = Session::saying(Hello { resume: Some(parent.token), ..Hello::default() })?;
    let worktree = worktree.then(|| open_worktree(&mut folder, &name)).transpose()?;
    if worktree.as_ref().is_some_and(|it| it.has_work()) {
        task +=
            "\n\nAn earlier attempt at this task has left work in this folder. Look at that first.";
    }
    let order = |name: String| Order {
        program: Program::Harness(worker.clone()),
        task: Some(task.clone()),
        name: Some(name),
        folder: folder.clone(),
        worktree: false,
        stay: Stay::Task,
        guard: parent.is_guarded.then(Guard::default),
        terms: json!({ "title": clean::summary(&redact(clean::head(&title, 4096)), 64) }),
    };
    let mut brief = match order(name.clone()).brief(&mut relay, own_key()?) {
        // The attempt before was cut off a moment ago, and still has the name.
        Err(why) if is_refusal(&why, Code::InvalidParams) => {
            let name = format!("{name}-{}", &uuid::Uuid::new_v4().simple().to_string()[..4]);
            order(name).brief(&mut relay, own_key()?)
        }
        brief => brief,
    }?;
    brief.job.worktree = worktree;
    Ok(brief)
}

/// Where the schema lists `worktree` or `branch`, skep says where the work is, if there is any.
fn with_place(mut answer: Value, schema: &Schema, job: &Job) -> Value {
    let Some((worktree, fields)) = job.worktree.as_ref().zip(answer.as_object_mut()) else {
        return answer;
    };
    let has_work = worktree.has_work();
    for (name, place) in
        [("worktree", worktree.path.display().to_string()), ("branch", worktree.branch.clone())]
    {
        match schema.json()["properties"].get(name) {
            Some(_) if has_work => fields.insert(name.into(), place.into()),
            Some(_) => fields.shift_remove(name),
            None => None,
        };
    }
    answer
}

/// Has the agent mend its answer, in the same conversation, until it can be used.
async fn settle(
    job: &mut Job,
    mut ran: Ran,
    schema: Option<&Schema>,
    signals: &mut Signals,
) -> Result<Delivery> {
    let (mut delivery, mut repairs) = (Delivery::default(), 0);
    loop {
        let Ran { code, outcome, stderr } = &ran;
        delivery.tokens.input += outcome.input_tokens;
        delivery.tokens.output += outcome.output_tokens;
        if *code != 0 {
            // A harness may say only on standard output that it is not logged in.
            let said = format!("{}\n{}", stderr.trim(), outcome.text.trim());
            bail!("{} exited with code {code}: {}", job.name, said.trim());
        }
        for note in job.notes(outcome) {
            delivery.notes.extend((!delivery.notes.contains(&note)).then_some(note));
        }
        let answer = match schema {
            Some(schema) => {
                read_answer(&outcome.text, schema).map(|it| with_place(it, schema, job))
            }
            None => Ok(job.answer(outcome).into()),
        };
        ran = match answer {
            Ok(result) => return Ok(Delivery { result, ..delivery }),
            Err(why) if repairs == REPAIRS || job.session.is_none() => {
                bail!("the answer of {} cannot be used: {why}", job.name)
            }
            Err(why) => {
                job.go_on(&format!("That reply cannot be used: {why}\nReply again."), signals, drop)
                    .await?
            }
        };
        repairs += 1;
    }
}
