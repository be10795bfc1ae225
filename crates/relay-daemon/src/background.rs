//! What the broker asks of the outside: the judge's model, and wakers. Neither holds it up.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use skep_relay::{Event, Question, WakeOutcome, WakeRun};
use skep_relay_client::IDENTITY_VARIABLES;
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::connection::Inbound;
use crate::{Judge, Options};

const WAKER_TIME: Duration = Duration::from_secs(300);
const WAKER_OUTPUT_BYTES: u64 = 4096;

pub(crate) struct BackgroundTasks {
    daemon: mpsc::Sender<Inbound>,
    wakers: BTreeMap<String, Vec<String>>,
    relay: PathBuf,
    judge: Judge,
}

impl BackgroundTasks {
    pub(crate) fn new(options: &Options, daemon: mpsc::Sender<Inbound>) -> Self {
        let (wakers, relay) = (options.wakers.clone(), options.dir.path.clone());
        Self { daemon, wakers, relay, judge: Judge::default() }
    }

    fn report(&self, event: impl Future<Output = Event> + Send + 'static) {
        let daemon = self.daemon.clone();
        tokio::spawn(async move { daemon.send(Inbound::Event(event.await)).await.is_ok() });
    }

    pub(crate) fn judge(&mut self, case: u64, question: Question) {
        let answer = self.judge.ask(question);
        self.report(async move { Event::Judged { case, answer: answer.await } });
    }

    pub(crate) fn wake(&self, run: u64, waker: WakeRun) {
        let (argv, relay) =
            (self.wakers.get(&waker.provider).cloned().unwrap_or_default(), self.relay.clone());
        self.report(async move {
            let outcome = run_waker(&argv, &relay, waker).await;
            let failed =
                |why: io::Error| WakeOutcome::Failed { code: None, error: why.to_string() };
            Event::Woke { run, outcome: outcome.unwrap_or_else(failed) }
        });
    }
}

/// Its streams are files, because the session that it starts may keep them open.
async fn run_waker(argv: &[String], relay: &Path, waker: WakeRun) -> io::Result<WakeOutcome> {
    let (program, args) =
        argv.split_first().ok_or_else(|| io::Error::other("the waker has no command"))?;
    let (mut input, output, errors) =
        (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
    writeln!(input, "{}", waker.request).and_then(|()| input.rewind())?;
    let mut command = Command::new(program);
    for name in &IDENTITY_VARIABLES {
        command.env_remove(name);
    }
    command.args(args).env("SCP_DIR", relay).process_group(0).kill_on_drop(true);
    command.envs(waker.ticket.map(|ticket| ("SCP_WAKE_TICKET", ticket)));
    command.stdin(input).stdout(output.try_clone()?).stderr(errors.try_clone()?);
    let status = timeout(WAKER_TIME, command.status()).await;
    let status = status.map_err(|_| io::Error::other("the waker took too long"))??;
    let start = |mut file: std::fs::File| {
        let mut bytes = Vec::new();
        file.rewind()?;
        file.take(WAKER_OUTPUT_BYTES).read_to_end(&mut bytes).map(|_| bytes)
    };
    let said: Value = serde_json::from_slice(&start(output)?).unwrap_or_default();
    Ok(match said["declined"].as_str() {
        Some(reason) => WakeOutcome::Declined(reason.into()),
        None if status.success() => WakeOutcome::Resumed,
        None => WakeOutcome::Failed {
            code: status.code(),
            error: format!("{status}: {}", String::from_utf8_lossy(&start(errors)?)),
        },
    })
}
