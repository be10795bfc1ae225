//! A coding agent's questions for a person. No answer travels on the relay, where a message is never an approval.

use anyhow::{Context, Result, anyhow, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use skep_agents::TaskClient;
use skep_os::Process;
use skep_protocol::scp::Instance;
use skep_protocol::{Answer, Inquiry, Kind, value};
use skep_relay_client::RelayDir;
use skep_store::MachineState;

use super::{Changes, SupervisedAgent};

/// A longer question could not be read by a person, and none is ever shown in part.
const MAX_QUESTION_BYTES: usize = 256 << 10;
/// So many of one worker's questions may be open.
const MAX_OPEN: usize = 20;

/// A question of a spawned worker's.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct WorkerQuestion {
    pub worker: String,
    pub id: String,
    pub question: String,
    /// What a yes with `--always` would allow.
    pub always: Option<String>,
    pub since: Timestamp,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Asked {
    question: WorkerQuestion,
    /// The process that waits for the answer. The question lapses with it.
    asker: Instance,
    answer: Option<(Answer, String)>,
}

fn all() -> Result<MachineState<Vec<Asked>>> {
    Ok(MachineState::new(&skep_home::folder()?, "worker-questions"))
}

impl Asked {
    fn is_awaited(&self) -> bool {
        RelayDir::from_environment()
            .is_ok_and(|dir| dir.process(&self.asker).is_some_and(|process| !process.has_exited()))
    }
}

/// The questions of spawned workers that can be answered, oldest first.
pub fn open_questions() -> Result<Vec<WorkerQuestion>> {
    let open =
        all()?.read()?.into_iter().filter(|asked| asked.answer.is_none() && asked.is_awaited());
    Ok(open.map(|asked| asked.question).collect())
}

/// Takes a question away, however the wait for its answer ends.
struct Withdrawal<'a>(&'a SupervisedAgent, String);

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        if let Ok(all) = all() {
            let _ = all
                .update(|all| all.retain(|asked| asked.question.id != self.1))
                .and_then(|()| self.0.poke());
        }
    }
}

impl SupervisedAgent {
    /// Waits for a person's answer. It also says who gave that, unless a run's journal has it.
    pub async fn ask(
        &self,
        question: String,
        always: Option<&str>,
    ) -> Result<(Answer, Option<String>)> {
        if question.len() > MAX_QUESTION_BYTES {
            bail!("it is over 256 KiB, and too long to show to a person; ask for it in parts");
        }
        match self.known()?.task {
            Some(_) => Ok((ask_in_run(question, always).await?, None)),
            None => self.ask_here(question, always).await.map(|(answer, by)| (answer, Some(by))),
        }
    }

    async fn ask_here(&self, question: String, always: Option<&str>) -> Result<(Answer, String)> {
        let (mut changes, id) = (
            Changes::of(Some(self))?,
            format!("q{}", &uuid::Uuid::new_v4().simple().to_string()[..6]),
        );
        let own = Process::read(std::process::id()).context("cannot read the process table")?;
        let question = WorkerQuestion {
            worker: self.name.clone(),
            id: id.clone(),
            question,
            always: always.map(Into::into),
            since: Timestamp::now(),
        };
        let asked =
            Asked { question, asker: RelayDir::from_environment()?.key(&own), answer: None };
        let _withdrawal = Withdrawal(self, id.clone());
        all()?.update(|all| {
            all.retain(Asked::is_awaited);
            let has_room =
                all.iter().filter(|asked| asked.question.worker == self.name).count() < MAX_OPEN;
            has_room
                .then(|| all.push(asked))
                .with_context(|| format!("it has {MAX_OPEN} open questions"))
        })??;
        self.poke()?;
        loop {
            changes.next().await;
            let asked = all()?.read()?.into_iter().find(|asked| asked.question.id == id);
            if let Some(answer) = asked.context("its question has been lost")?.answer {
                return Ok(answer);
            }
        }
    }

    /// Whoever calls this has made sure that a person gives the answer.
    pub fn answer(&self, id: &str, answer: Answer, by: String) -> Result<()> {
        all()?.update(|all| {
            let is_it =
                |asked: &&mut Asked| asked.question.id == id && asked.question.worker == self.name;
            let open = all
                .iter_mut()
                .find(is_it)
                .filter(|asked| asked.answer.is_none() && asked.is_awaited());
            open.map(|asked| asked.answer = Some((answer, by)))
                .context("that question is no longer open")
        })??;
        Ok(self.poke()?)
    }
}

async fn ask_in_run(question: String, always: Option<&str>) -> Result<Answer> {
    let schema = always.map(|what| {
        let always = json!({ "type": "boolean", "default": false, "description": what });
        json!({ "type": "object", "properties": { Answer::ALWAYS: always }, "additionalProperties": false }).into()
    });
    let client = TaskClient::from_environment().context("it cannot reach its run")?;
    let inquiry = value::json(Inquiry { question, schema, keeps_task: true });
    let answer =
        tokio::task::spawn_blocking(move || client.request(Kind::Approval, inquiry)).await??;
    Ok(Answer::deserialize(&*answer.map_err(|refusal| anyhow!(refusal.message))?)?)
}
