//! `skep spawn` and `skep end`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use skep_protocol::scp::{EndpointKind, Instance, Presence, Snapshot, clean, frame};
use skep_relay::unix::Process;

use super::list::name;
use super::rules::Lists;
use super::send::text_or_input;
use super::session::as_handle;
use super::supervisor::{Job, SUPERVISOR_NAME};
use super::{Act, Session, say, word};
use crate::block_on;
use crate::exit::Exit;

/// Longer than a supervisor gives its worker to exit.
const ENDING: Duration = Duration::from_secs(15);

#[derive(Debug, clap::Args)]
pub(crate) struct Spawn {
    /// The worker's handle [default: the program's name, and five random characters]
    #[arg(long)]
    name: Option<String>,
    /// What `skep list` says it does [default: the prompt's first line, or the command]
    #[arg(long)]
    title: Option<String>,
    /// A task to give it on standard input, or `-` to pass yours on. It ends with a note on who steers it
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Stay, show its output, pass signals on, and exit with its code
    #[arg(long)]
    wait: bool,
    /// Put it under this agent [default: you]
    #[arg(long, value_name = "PARENT")]
    under: Option<String>,
    #[command(flatten)]
    lists: Lists,
    /// Put it into a group of yours
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// Give it a label, for selectors
    #[arg(long, value_name = "KEY=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Let those who may message it peek at its turns
    #[arg(long)]
    peek: bool,
    /// Do not wait for it when your session stops
    #[arg(long)]
    no_push: bool,
    /// The program and its arguments, which go through no shell
    #[arg(required = true, last = true)]
    command: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct End {
    name: String,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write it as KEY=VALUE")
}

fn key_of(pid: u32) -> Result<Instance> {
    Ok(Process::read(pid).context("cannot read the process table")?.key())
}

impl Spawn {
    /// Mints the grant for a worker that `supervisor` will run.
    fn job(self, relay: &mut Session, supervisor: Instance) -> Result<Job> {
        let prompt = self.prompt.map(text_or_input).transpose()?;
        let program = self.command[0].rsplit('/').next().unwrap_or_default();
        let stem =
            Some(as_handle(program)).filter(|it| !it.is_empty()).unwrap_or_else(|| "worker".into());
        let name = self.name.unwrap_or_else(|| {
            format!("{stem}-{}", &uuid::Uuid::new_v4().simple().to_string()[..5])
        });
        let task = prompt
            .iter()
            .flat_map(|it| it.lines())
            .find(|it| !it.trim().is_empty())
            .map(Into::into);
        let task = task.unwrap_or_else(|| {
            [program.to_owned()]
                .into_iter()
                .chain(self.command[1..].iter().cloned())
                .collect::<Vec<_>>()
                .join(" ")
        });
        let title = Some(clean::summary(clean::head(&task, 4096), 64))
            .filter(|it| skep_protocol::find_credential(it).is_none());
        let me = relay.me()?;
        let params = json!({
            "spawn": true, "supervised": true, "bind_process": supervisor, "name": name, "title": self.title.or(title),
            "under": self.under.or((me.kind == EndpointKind::Human).then_some(me.address)),
            "groups": self.group, "labels": Value::from_iter(self.label), "no_push": self.no_push,
            "peek": self.peek.then_some("local"), "prompt": prompt.as_deref().filter(|_| self.peek).map(|it| clean::head(it, 16_000)),
        });
        let grant: Value = relay.call("grant", self.lists.added_to(params))?;
        let note =
            frame::steer_note(&word(&grant["steer"]["parent"]), &word(&grant["steer"]["key"]));
        Ok(Job {
            input: prompt.map(|prompt| {
                if me.kind == EndpointKind::Agent {
                    format!("{prompt}\n\n{note}\n")
                } else {
                    prompt + "\n"
                }
            }),
            hello: relay.hello.clone().unwrap_or_default(),
            grant: word(&grant["token"]),
            handback_bytes: relay.limit("handbackBytes")?.unwrap_or_default().try_into()?,
            argv: self.command,
            name,
            supervisor,
        })
    }
}

impl Act for Spawn {
    fn act(self, relay: &mut Session) -> Result<Exit> {
        if self.wait {
            let job = self.job(relay, key_of(std::process::id())?)?;
            relay.disconnect();
            let code = block_on(job.run(!relay.json, || ()))?;
            return relay
                .tell(json!({ "name": job.name, "code": code }), |_: Value| Ok(()))
                .map(|_| Exit::Code(code));
        }
        // The grant names the supervisor's process, so that starts first and waits for its job.
        let mut command = Command::new(std::env::current_exe()?);
        let mut supervisor = command
            .arg0(SUPERVISOR_NAME)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let (input, output) = supervisor
            .stdin
            .take()
            .zip(supervisor.stdout.take())
            .context("the supervisor has no pipes")?;
        let job = self.job(relay, key_of(supervisor.id())?)?;
        serde_json::to_writer(std::io::BufWriter::new(input), &job)?;
        match BufReader::new(output).lines().next().transpose()?.as_deref() {
            Some("") => {}
            why => bail!("{}", why.unwrap_or("the worker's supervisor died")),
        }
        relay.tell(
            json!({ "name": job.name, "address": format!("me/{}", job.name) }),
            |_: Value| {
                say(format!(
                    "Started {0}. Its result comes to `skep inbox`, and `skep end {0}` ends it.",
                    job.name
                ))
            },
        )
    }
}

impl Act for End {
    fn act(self, relay: &mut Session) -> Result<Exit> {
        let mut result: Value = relay.call("spawn_end", json!({ "endpoint": self.name }))?;
        // Only the very process that `skep spawn` started, and not a later one with its id.
        let key = result["supervisor"].as_str().map(|key| Instance(key.into()));
        let supervisor = key.and_then(|key| Process::read(key.pid()?).filter(|it| it.key() == key));
        if let Some(supervisor) = &supervisor {
            kill_process(
                Pid::from_raw(supervisor.pid.try_into()?).context("no such process")?,
                Signal::TERM,
            )?;
            let start = Instant::now();
            while Process::is_running(supervisor.pid) {
                anyhow::ensure!(
                    start.elapsed() < ENDING,
                    "{} was told to end, and still runs",
                    self.name
                );
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        result["ended"] = (supervisor.is_some() || result["held"] == true).into();
        let Snapshot { endpoints, starting, .. } =
            relay.call("snapshot", json!({ "activity": 0 }))?;
        let left = endpoints.iter().filter(|it| it.presence != Presence::Offline).chain(&starting);
        let left = left.filter(|it| it.parent.as_deref() == result["endpoint"]["address"].as_str());
        let left = Vec::from_iter(left.map(|it| name(&it.address))).join(", ");
        relay.tell(result, |result: Value| match result["ended"].as_bool() {
            Some(true) if left.is_empty() => say(format!("Ended {}.", self.name)),
            Some(true) => say(format!("Ended {}. Its own workers still run: {left}.", self.name)),
            _ => say(format!(
                "{} is not a running worker of `skep spawn`, so there is nothing to end.",
                self.name
            )),
        })
    }
}
