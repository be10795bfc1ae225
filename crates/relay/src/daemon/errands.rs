//! What the broker asks of the outside: the judge's model, and wakers. Neither holds it up.

use std::collections::BTreeMap;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use skep_models::{Client, Prompt, Settings, Turn};
use tokio::process::Command;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Options;
use super::connection::Inbound;
use crate::unix::{IDENTITY_VARIABLES, variable};
use crate::{Answered, Event, JudgeModel, Question, WakeOutcome, WakeRun};

const WAKER_TIME: Duration = Duration::from_secs(300);
const WAKER_OUTPUT_BYTES: u64 = 4096;

type KeyedModel = (JudgeModel, Option<String>);

pub(super) struct Errands {
    daemon: mpsc::Sender<Inbound>,
    wakers: BTreeMap<String, Vec<String>>,
    relay: PathBuf,
    log: fn(&str),
    /// The last model that judged. Its calls share a connection and a back-off.
    judge: Option<(KeyedModel, Arc<Client>)>,
}

impl Errands {
    pub(super) fn new(options: &Options, daemon: mpsc::Sender<Inbound>) -> Self {
        Self {
            daemon,
            wakers: options.wakers.clone(),
            relay: options.dir.path.clone(),
            log: options.log,
            judge: None,
        }
    }

    fn report(&self, event: impl Future<Output = Event> + Send + 'static) {
        let daemon = self.daemon.clone();
        tokio::spawn(async move { daemon.send(Inbound::Event(event.await)).await.is_ok() });
    }

    pub(super) fn judge(&mut self, case: u64, Question { model, timeout_s, user }: Question) {
        let (client, log) = (self.client(model), self.log);
        let prompt = Prompt {
            system: Some(Question::SYSTEM.into()),
            turns: vec![Turn::User(user)],
            schema: Some(Question::schema()),
            ..Prompt::default()
        };
        let ask = async move {
            let Some(client) = client? else { return Ok(Answered::NoKey) };
            let reply = timeout(Duration::from_secs(timeout_s), client.chat(&prompt)).await;
            let reply = reply
                .map_err(|_| format!("no answer in {timeout_s} s"))?
                .map_err(|why| why.message)?;
            Ok::<_, String>(Answered::Text(reply.json_text()))
        };
        self.report(async move {
            let answer =
                ask.await.inspect_err(|why| log(&format!("the judge's model failed: {why}")));
            Event::Judged { case, answer: answer.unwrap_or(Answered::Nothing) }
        });
    }

    /// `None` if the model needs a key that is not there.
    fn client(&mut self, model: JudgeModel) -> Result<Option<Arc<Client>>, String> {
        let usual = model.provider.key_variable().filter(|_| model.base_url.is_none());
        let key = match (&model.key_file, model.key_env.as_deref().or(usual)) {
            (Some(file), _) => {
                Some(std::fs::read_to_string(file).ok().map(|key| key.trim().to_owned()))
            }
            (None, name) => name.map(variable),
        };
        if key == Some(None) {
            (self.log)("the judge's key is missing, so the pre-filter decides alone");
            return Ok(None);
        }
        let wanted = (model, key.flatten());
        if let Some((_, client)) = self.judge.as_ref().filter(|(current, _)| *current == wanted) {
            return Ok(Some(client.clone()));
        }
        let (JudgeModel { provider, name, base_url, effort, .. }, key) = wanted.clone();
        // A model that reasons takes no temperature.
        let temperature = effort.is_none().then_some(0.0);
        let settings =
            Settings { provider, name, base_url, key, effort, temperature, max_tokens: None };
        let client = Arc::new(Client::new(settings).map_err(|why| why.message)?);
        Ok(Some(self.judge.insert((wanted, client)).1.clone()))
    }

    pub(super) fn wake(&self, run: u64, waker: WakeRun) {
        let (argv, relay) =
            (self.wakers.get(&waker.provider).cloned().unwrap_or_default(), self.relay.clone());
        self.report(async move {
            let outcome = run_waker(&argv, &relay, waker).await;
            Event::Woke {
                run,
                outcome: outcome.unwrap_or_else(|why| WakeOutcome::Failed {
                    code: None,
                    error: why.to_string(),
                }),
            }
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
    IDENTITY_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
    command
        .args(args)
        .env("SCP_DIR", relay)
        .envs(waker.ticket.map(|ticket| ("SCP_WAKE_TICKET", ticket)));
    command
        .stdin(input)
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?)
        .process_group(0)
        .kill_on_drop(true);
    let status = timeout(WAKER_TIME, command.status())
        .await
        .map_err(|_| io::Error::other("the waker took too long"))??;
    let start = |mut file: std::fs::File| {
        let mut bytes = Vec::new();
        file.rewind()
            .and_then(|()| file.take(WAKER_OUTPUT_BYTES).read_to_end(&mut bytes))
            .map(|_| bytes)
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
