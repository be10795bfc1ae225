//! What a supervisor has to do, one run of it, and that run's handback (9.3, E.5).

use std::cell::RefCell;
use std::fs::Permissions;
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_access::trust::Guard;
use skep_access::{RelaySession, is_refusal};
use skep_harness::{
    Folders, Harness, Launch, NO_EDITS_VARIABLE, Outcome, SPAWN_VARIABLE, Tokens, Transcript,
    Usage, Worker,
};
use skep_protocol::scp::methods::ReportExit;
use skep_protocol::scp::{Code, Hello, Instance, clean};
use skep_relay_client::IDENTITY_VARIABLES;
use skep_workspace::Worktree;
use tempfile::TempDir;
use tokio::process::Command;

use crate::process::{Signals, Tail, WorkerProcess, see_through};

/// How often a coding agent's record is read while it works.
const RECORD_PERIOD: Duration = Duration::from_millis(200);

/// What lets a process act for a run's task.
const TASK_VARIABLES: [&str; 3] = ["SKEP_TASK_SOCKET", "SKEP_TASK_TOKEN", "SKEP_IDEMPOTENCY_KEY"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Program {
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
pub enum Stay {
    /// It is over.
    Not,
    /// It is over, and so is the task of a run that it carried out.
    Task,
    /// A message resumes it for so long (9.5).
    Held(Duration),
    /// After that it hibernates, and a message still resumes it.
    Durable(Duration),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) name: String,
    pub(crate) program: Program,
    pub(crate) folder: PathBuf,
    pub(crate) worktree: Option<Worktree>,
    pub(crate) stay: Stay,
    pub(crate) guard: Option<Guard>,
    pub(crate) grant: String,
    pub(crate) supervisor: Instance,
    pub(crate) handback_bytes: usize,
    /// How many runs have been started.
    pub(crate) runs: u64,
    /// The harness's id for the conversation.
    pub(crate) session: Option<String>,
    /// What the conversation has spent.
    #[serde(default)]
    pub(crate) usage: Usage,
    /// The dollars that it may spend in all. Only Claude Code can be held to them.
    pub(crate) cap: Option<f64>,
    /// Where a run's task keeps temporary files. Any other job has them under `TMPDIR`.
    #[serde(skip)]
    pub(crate) scratch: Option<PathBuf>,
}

/// A run that has been started.
pub(crate) struct Running {
    process: WorkerProcess,
    input: Option<String>,
    /// Set for a coding agent.
    transcript: Option<Transcript>,
    /// Holds the coding agent's record.
    scratch: Option<TempDir>,
    pub(crate) lacks_hooks: bool,
}

/// What one run came to.
#[derive(Default)]
pub(crate) struct Ran {
    /// It is not 0 if a coding agent gave no sound answer, even where its own exit code was.
    pub(crate) code: u8,
    /// The signal that killed it.
    pub(crate) signal: Option<i32>,
    pub(crate) outcome: Outcome,
    pub(crate) stderr: String,
}

fn private_folder_in(parent: &Path) -> Result<TempDir> {
    let folder =
        tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir_in(parent);
    folder.context("cannot make a temporary folder for the coding agent")
}

impl Program {
    pub fn harness(&self) -> Option<&'static Harness> {
        match self {
            Self::Plain(_) | Self::Run { .. } => None,
            Self::Harness(worker) => worker.harness().ok(),
        }
    }
}

impl Job {
    /// Starts the next run. With `shows`, a plain program shares this process's standard input.
    fn start(&mut self, text: Option<&str>, shows: bool) -> Result<Running> {
        self.runs += 1;
        let mut launch = match &self.program {
            Program::Plain(argv) | Program::Run { argv, .. } => Launch::plain(argv.clone()),
            Program::Harness(worker) => {
                let harness = worker.harness()?;
                if let Some(guard) = &self.guard {
                    guard.check(harness, &self.folder)?;
                }
                worker.launch(&skep_home::folder()?, self.session.as_deref())?
            }
        };
        if let Some(cap) = self.cap {
            let left = cap - self.usage.cost().known_usd();
            anyhow::ensure!(
                left > 0.0,
                "it has reached its limit of ${cap}; to go on, spawn `claude --resume {}` with another",
                self.session.as_deref().unwrap_or_default()
            );
            launch.argv.push(format!("--max-budget-usd={left:.6}"));
        }
        let harness = self.program.harness();
        let input = text.map(|text| match harness {
            Some(harness) => harness.input(&launch, &self.folder, text),
            None => text.into(),
        });
        let (mut transcript, mut scratch) = (None, None);
        if let Some(harness) = harness {
            let parent = self.scratch.clone().unwrap_or_else(std::env::temp_dir);
            let own = scratch.insert(private_folder_in(&parent)?);
            let fresh = Transcript::new(harness, self.session.clone(), self.usage.clone());
            transcript
                .insert(fresh.answering(input.as_deref().unwrap_or_default()))
                .prepare(&mut launch, Folders { work: &self.folder, scratch: own.path() });
        }
        let mut command = Command::new(&launch.argv[0]);
        // These would make a worker take itself for its spawner's session or task.
        let sessions = Harness::ALL.into_iter().flat_map(|harness| harness.session_variables);
        let task = TASK_VARIABLES.iter().filter(|_| self.stay != Stay::Task);
        for name in IDENTITY_VARIABLES.iter().chain(sessions).chain(task) {
            command.env_remove(name);
        }
        if harness.is_some() {
            // Some take `PWD` for their folder.
            command.env_remove(NO_EDITS_VARIABLE).env("PWD", &self.folder);
        }
        command.env("SCP_GRANT", &self.grant).env("SCP_NAME", &self.name);
        command.env(SPAWN_VARIABLE, &self.supervisor.0).envs(launch.variables.clone());
        command.envs(std::env::current_exe().map(|path| ("SKEP_BIN", path)));
        // A process group that is not the terminal's would be stopped for reading it.
        command.stdin(match input.is_some() {
            true => Stdio::piped(),
            false if shows && !io::stdin().is_terminal() => Stdio::inherit(),
            false => Stdio::null(),
        });
        command.args(&launch.argv[1..]).current_dir(&self.folder);
        match WorkerProcess::start(command.stdout(Stdio::piped()).stderr(Stdio::piped())) {
            Ok(process) => {
                Ok(Running { process, input, transcript, scratch, lacks_hooks: launch.lacks_hooks })
            }
            Err(_) if !self.folder.is_dir() => Err(anyhow!("{} is gone", self.folder.display())),
            Err(why) if why.kind() == io::ErrorKind::NotFound => {
                Err(anyhow!("cannot start `{}`: there is no such program", launch.argv[0]))
            }
            Err(why) => Err(anyhow!("cannot start `{}`: {why}", launch.argv[0])),
        }
    }

    /// Waits for a run's end. With `shows`, its output goes to this process's streams too. `count`
    /// is told what a coding agent's conversation has spent in all, whenever that may have risen.
    pub(crate) async fn finish(
        &mut self,
        Running { process, input, transcript, scratch: _kept, .. }: Running,
        shows: bool,
        signals: &mut Signals,
        mut count: impl FnMut(Tokens),
    ) -> Result<Ran> {
        let mut output = Tail::new(shows.then(io::stdout));
        let mut errors = Tail::new(shows.then(io::stderr));
        let shared = RefCell::new((transcript, &mut count));
        let read = |chunk: &[u8]| match &mut *shared.borrow_mut() {
            (Some(transcript), count) => {
                transcript.take(chunk);
                count(transcript.tokens());
            }
            (None, _) => output.take(chunk),
        };
        let follow_record = async {
            while shared.borrow().0.is_some() {
                tokio::time::sleep(RECORD_PERIOD).await;
                if let (Some(transcript), count) = &mut *shared.borrow_mut() {
                    transcript.read_record();
                    count(transcript.tokens());
                }
            }
            std::future::pending().await
        };
        let read_errors = |chunk: &[u8]| errors.take(chunk);
        let status = tokio::select! {
            status = see_through(process, input.as_deref(), signals, read, read_errors) => status?,
            never = follow_record => never,
        };
        let (transcript, count) = shared.into_inner();
        let signal = status.signal();
        let code = status.code().or(signal.map(|signal| 128 + signal));
        let code = code.and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX);
        let Some(mut outcome) = transcript.map(Transcript::finish) else {
            let outcome = Outcome { text: output.text(), ..Outcome::default() };
            return Ok(Ran { code, signal, outcome, stderr: errors.text() });
        };
        self.session = outcome.session.clone().or(self.session.take());
        let before = std::mem::replace(&mut self.usage, std::mem::take(&mut outcome.usage));
        if let Some(harness) = self.program.harness().filter(|_| self.stay != Stay::Task)
            && let Err(why) =
                crate::spending::record(&self.name, harness.name, &before, &self.usage)
        {
            tracing::warn!("cannot record what {} has spent: {why}", self.name);
        }
        count(self.usage.tokens());
        if status.success() {
            outcome.error = outcome.flaw().map(Into::into);
        }
        if let Some(error) = &outcome.error {
            errors.take(format!("{error}\n").as_bytes());
        }

        let code = code.max(outcome.error.is_some().into());
        Ok(Ran { code, signal, outcome, stderr: errors.text() })
    }

    /// Resumes the conversation. A run that could not be started is one that failed.
    pub(crate) async fn go_on(
        &mut self,
        input: &str,
        signals: &mut Signals,
        has_started: impl FnOnce(bool),
        count: impl FnMut(Tokens),
    ) -> Result<Ran> {
        let started = self.start(Some(input), false);
        has_started(started.is_ok());
        match started {
            Ok(running) => self.finish(running, false, signals, count).await,
            Err(why) => Ok(Ran { code: 127, stderr: format!("{why:#}"), ..Ran::default() }),
        }
    }

    /// What the spawner should know besides the worker's own words.
    pub(crate) fn notes(&self, outcome: &Outcome) -> Vec<String> {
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
        let place = self.worktree.as_ref().filter(|worktree| worktree.has_work());
        let place = place.map(|worktree| match worktree.is_committed() {
            true => format!("Its work is in {worktree}."),
            false => format!(
                "Its work is in {worktree}. Some files there are not committed, if only ignored ones."
            ),
        });
        denied.into_iter().chain(place).collect()
    }

    pub(crate) fn answer(&self, outcome: &Outcome) -> String {
        let text = Some(outcome.text.clone()).filter(|text| !text.is_empty());
        Vec::from_iter(text.into_iter().chain(self.notes(outcome))).join("\n\n")
    }

    /// The report of the last run.
    pub(crate) fn exit(&self, ran: &Ran) -> ReportExit {
        // A little over the broker's cap, so that the broker is the one to say that it was cut.
        let most = (self.handback_bytes + 1024).min(48 << 10);
        let end = |text: &str| clean::tail(&clean::output(text), most);
        let (output, stderr) = (end(&self.answer(&ran.outcome)), end(&ran.stderr));
        ReportExit {
            code: ran.code,
            output: Some(output),
            stderr: Some(stderr),
            run: Some(self.runs),
            ..ReportExit::default()
        }
    }

    /// Reports as the spawner, who said `hello`.
    pub(crate) fn report(&self, hello: &Hello, exit: ReportExit) -> Result<()> {
        let exit = ReportExit { grant: self.grant.clone(), ..exit };
        let call = |hello: Hello| RelaySession::saying(hello)?.call(exit.clone());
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
    pub(crate) fn begin(
        &mut self,
        hello: &Hello,
        input: Option<&str>,
        shows: bool,
    ) -> Result<Running> {
        self.start(input, shows).or_else(|why| {
            self.tidy();
            self.report(hello, ReportExit::never_started(self.grant.clone())).and(Err(why))
        })
    }

    pub(crate) fn tidy(&self) {
        if let Some(worktree) = &self.worktree {
            worktree.tidy();
        }
    }
}
