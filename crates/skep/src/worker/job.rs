//! What a supervisor has to do, one run of it, and that run's handback (9.3, E.5).

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_harness::{
    Harness, Launch, NO_EDITS_VARIABLE, Outcome, SPAWN_VARIABLE, Transcript, Worker,
};
use skep_protocol::scp::{Code, Hello, Instance, clean};
use skep_relay::unix::IDENTITY_VARIABLES;
use skep_workspace::Worktree;
use tokio::process::Command;

use super::process::{Process, Signals, Tail, see_through};
use crate::relay::{Session, is_refusal};
use crate::trust::Guard;
use crate::{home, print};

/// What lets a process act for a run's task.
const TASK_VARIABLES: [&str; 3] = ["SKEP_TASK_SOCKET", "SKEP_TASK_TOKEN", "SKEP_IDEMPOTENCY_KEY"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Program {
    /// It is never empty.
    Plain(Vec<String>),
    Harness(Worker),
    /// `skep run`, which takes its inputs where a task would go.
    Run {
        argv: Vec<String>,
        inputs: Value,
    },
}

/// What becomes of a coding agent when it has answered.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stay {
    /// It is over.
    Not,
    /// It is over, and so is the task of a run that it carried out.
    Task,
    /// For so long, a message resumes it (9.5).
    Held(Duration),
    /// After that it hibernates, and a message still resumes it.
    Durable(Duration),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) name: String,
    pub(super) program: Program,
    pub(super) folder: PathBuf,
    pub(super) worktree: Option<Worktree>,
    pub(super) stay: Stay,
    pub(super) guard: Option<Guard>,
    pub(super) grant: String,
    pub(super) supervisor: Instance,
    pub(super) handback_bytes: usize,
    /// How many runs have been started.
    pub(super) runs: u64,
    /// The harness's id for the conversation.
    pub(super) session: Option<String>,
}

/// What one run came to.
#[derive(Default)]
pub(super) struct Ran {
    pub(super) code: u8,
    pub(super) outcome: Outcome,
    pub(super) stderr: String,
}

impl Program {
    pub(crate) fn harness(&self) -> Option<&'static Harness> {
        match self {
            Self::Plain(_) | Self::Run { .. } => None,
            Self::Harness(worker) => worker.harness().ok(),
        }
    }
}

impl Job {
    /// Starts the next run. With `shows`, a plain program shares this process's standard input.
    pub(super) fn start(&mut self, has_input: bool, shows: bool) -> Result<(Process, Launch)> {
        self.runs += 1;
        let launch = match &self.program {
            Program::Plain(argv) | Program::Run { argv, .. } => {
                Launch { argv: argv.clone(), ..Launch::default() }
            }
            Program::Harness(worker) => {
                let harness = worker.harness()?;
                self.guard.iter().try_for_each(|guard| guard.check(harness, &self.folder))?;
                worker.launch(&home::folder()?, self.session.as_deref())?
            }
        };
        let mut command = Command::new(&launch.argv[0]);
        // These would make a worker take itself for its spawner's session or task.
        let sessions = Harness::ALL.into_iter().flat_map(|it| it.session_variables);
        let task = TASK_VARIABLES.iter().filter(|_| self.stay != Stay::Task);
        for name in IDENTITY_VARIABLES.iter().chain(sessions).chain(task) {
            command.env_remove(name);
        }
        if self.program.harness().is_some() {
            // Some take `PWD` for their folder.
            command.env_remove(NO_EDITS_VARIABLE).env("PWD", &self.folder);
        }
        command.env("SCP_GRANT", &self.grant).env("SCP_NAME", &self.name);
        command.env(SPAWN_VARIABLE, &self.supervisor.0).envs(launch.variables.clone());
        command.envs(std::env::current_exe().map(|path| ("SKEP_BIN", path)));
        // A process group that is not the terminal's would be stopped for reading it.
        command.stdin(match has_input {
            true => Stdio::piped(),
            false if shows && !io::stdin().is_terminal() => Stdio::inherit(),
            false => Stdio::null(),
        });
        command.args(&launch.argv[1..]).current_dir(&self.folder);
        match Process::start(command.stdout(Stdio::piped()).stderr(Stdio::piped())) {
            Ok(process) => Ok((process, launch)),
            Err(_) if !self.folder.is_dir() => Err(anyhow!("{} is gone", self.folder.display())),
            Err(why) if why.kind() == io::ErrorKind::NotFound => {
                Err(anyhow!("cannot start `{}`: there is no such program", launch.argv[0]))
            }
            Err(why) => Err(anyhow!("cannot start `{}`: {why}", launch.argv[0])),
        }
    }

    /// Waits for a run's end. With `shows`, its output goes to this process's streams too.
    pub(super) async fn finish(
        &mut self,
        process: Process,
        input: Option<&str>,
        shows: bool,
        signals: &mut Signals,
    ) -> Result<Ran> {
        let mut transcript = self.program.harness().map(Transcript::new);
        let mut output = Tail::new(shows.then(io::stdout));
        let mut errors = Tail::new(shows.then(io::stderr));
        let read = |chunk: &[u8]| match &mut transcript {
            Some(transcript) => transcript.take(chunk),
            None => output.take(chunk),
        };
        let code = see_through(process, input, signals, read, |chunk| errors.take(chunk)).await?;
        let Some(outcome) = transcript.map(Transcript::finish) else {
            let outcome = Outcome { text: output.text(), ..Outcome::default() };
            return Ok(Ran { code, outcome, stderr: errors.text() });
        };
        self.session = outcome.session.clone().or(self.session.take());
        if let Some(error) = &outcome.error {
            errors.take(format!("{error}\n").as_bytes());
        }
        if shows {
            let _ = print::text(&self.answer(&outcome));
        }
        Ok(Ran { code: code.max(outcome.error.is_some().into()), outcome, stderr: errors.text() })
    }

    /// A run that could not be started is one that failed.
    pub(super) async fn go_on(
        &mut self,
        input: &str,
        signals: &mut Signals,
        has_started: impl FnOnce(bool),
    ) -> Result<Ran> {
        let started = self.start(true, false);
        has_started(started.is_ok());
        match started {
            Ok((process, _)) => self.finish(process, Some(input), false, signals).await,
            Err(why) => Ok(Ran { code: 127, stderr: format!("{why:#}"), ..Ran::default() }),
        }
    }

    /// What the spawner should know besides the worker's own words.
    pub(super) fn notes(&self, outcome: &Outcome) -> Vec<String> {
        let denied = (!outcome.denied.is_empty()).then(|| {
            let remedy = match &self.program {
                Program::Harness(worker) if worker.may_edit() => {
                    "Its harness's settings decide that"
                }
                _ if matches!(self.stay, Stay::Task) => {
                    "`allow_edits: true` in the swarm file lets it edit files"
                }
                _ => "A person can let workers edit files, with `--allow-edits`",
            };
            format!("It was denied: {}. {remedy}.", outcome.denied.join(", "))
        });
        let place = self.worktree.as_ref().filter(|it| it.has_work());
        let place = place.map(|it| match it.is_committed() {
            true => format!("Its work is in {it}."),
            false => format!("Its work is in {it}. Not all of it is committed."),
        });
        denied.into_iter().chain(place).collect()
    }

    pub(super) fn answer(&self, outcome: &Outcome) -> String {
        let text = Some(outcome.text.clone()).filter(|it| !it.is_empty());
        Vec::from_iter(text.into_iter().chain(self.notes(outcome))).join("\n\n")
    }

    /// The parameters of `spawn_exit` for the last run.
    pub(super) fn exit(&self, ran: &Ran) -> Value {
        // A little over the broker's cap, so that the broker is the one to say that it was cut.
        let most = (self.handback_bytes + 1024).min(48 << 10);
        let end = |text: &str| clean::tail(&clean::output(text), most);
        let (output, stderr) = (end(&self.answer(&ran.outcome)), end(&ran.stderr));
        json!({ "code": ran.code, "output": output, "stderr": stderr, "run": self.runs })
    }

    /// Reports as the spawner, who said `hello`.
    pub(super) fn report(&self, hello: &Hello, mut exit: Value) -> Result<()> {
        exit["grant"] = self.grant.as_str().into();
        let call = |hello: Hello| Session::saying(hello)?.call::<Value>("spawn_exit", exit.clone());
        match call(hello.clone()) {
            // The spawner's session may be over. The broker then knows this process by its key.
            Err(why) if is_refusal(&why, Code::Unauthorized) => {
                call(Hello { observe: true, ..Hello::default() })
            }
            reported => reported,
        }
        .map(drop)
        .context("cannot hand the worker's result back")
    }

    /// Starts the first run, or tells the broker that there will be none.
    pub(super) fn begin(
        &mut self,
        hello: &Hello,
        has_input: bool,
        shows: bool,
    ) -> Result<(Process, Launch)> {
        self.start(has_input, shows).or_else(|why| {
            self.tidy();
            self.report(hello, json!({ "code": 127, "started": false })).and(Err(why))
        })
    }

    pub(super) fn tidy(&self) {
        self.worktree.iter().for_each(Worktree::tidy);
    }
}
