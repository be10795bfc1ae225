//! Runs one spawned worker to its end, and hands its result back (9.2, E.5).

use std::io::{self, IsTerminal, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process_group, setsid};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_protocol::scp::{Code, Hello, Instance, clean};
use skep_relay::unix::IDENTITY_VARIABLES;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};

use super::session::{Session, is_refusal};
use crate::exit::Exit;

/// The `argv[0]` under which the binary is a supervisor.
pub(crate) const SUPERVISOR_NAME: &str = "skep-spawn";
/// Holds the supervisor's key, for a worker that joins through the command line.
pub(super) const SPAWN_VARIABLE: &str = "SKEP_SPAWN";

/// What would make a worker take itself for its spawner's session or task.
const SESSION_VARIABLES: [&str; 17] = [
    "CLAUDECODE",
    "CLAUDE_PID",
    "CLAUDE_CODE_SESSION_ID",
    "CLAUDE_CODE_MESSAGING_SOCKET",
    "CLAUDE_CODE_MESSAGING_TOKEN",
    "CODEX_THREAD_ID",
    "CODEX_SESSION_ID",
    "GEMINI_SESSION_ID",
    "OPENCODE",
    "OPENCODE_PID",
    "QWEN_CODE_SESSION_ID",
    "QWEN_CODE_MESSAGING_SOCKET",
    "QWEN_CODE_MESSAGING_TOKEN",
    "COPILOT_AGENT_SESSION_ID",
    "SKEP_TASK_SOCKET",
    "SKEP_TASK_TOKEN",
    "SKEP_IDEMPOTENCY_KEY",
];

/// How long a worker has to exit after a signal.
const GRACE: Duration = Duration::from_secs(5);
/// How long its output is read after its exit, as a process that it left may hold the pipe open.
const LAST_WORDS: Duration = Duration::from_millis(500);
/// How much of each stream is kept. The margin lets a credential be found before it is cut.
const KEPT_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) name: String,
    pub(super) argv: Vec<String>,
    pub(super) input: Option<String>,
    pub(super) grant: String,
    pub(super) supervisor: Instance,
    /// How the spawner said who it is.
    pub(super) hello: Hello,
    pub(super) handback_bytes: usize,
}

/// A detached supervisor's `main`. Its job comes on standard input, and it answers with one line,
/// which is empty if the worker has started.
pub(crate) async fn supervise() -> Result<Exit> {
    setsid()?;
    let job: Job = serde_json::from_reader(io::stdin().lock())?;
    let ran = job.run(false, || _ = writeln!(io::stdout())).await;
    ran.inspect_err(|why| _ = writeln!(io::stdout(), "{why:#}")).map(|_| Exit::Success)
}

/// Keeps the end of a stream in `tail`, and copies all of it to `echo`.
async fn collect(
    stream: Option<impl AsyncRead + Unpin>,
    mut echo: Option<impl Write>,
    tail: &mut Vec<u8>,
) {
    let (Some(mut stream), mut chunk) = (stream, vec![0; 16 << 10]) else { return };
    while let Ok(length @ 1..) = stream.read(&mut chunk).await {
        echo = echo.take().and_then(|mut to| {
            to.write_all(&chunk[..length]).and_then(|()| to.flush()).ok().map(|()| to)
        });
        tail.extend_from_slice(&chunk[..length]);
        if tail.len() > 2 * KEPT_BYTES {
            tail.drain(..tail.len() - KEPT_BYTES);
        }
    }
}

impl Job {
    /// Returns the worker's exit code. With `shows`, it shares this process's streams.
    pub(super) async fn run(&self, shows: bool, started: impl FnOnce()) -> Result<u8> {
        let listen =
            [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
        let signals = listen.into_iter().collect::<io::Result<_>>()?;
        let mut worker = match self.command(shows).spawn() {
            Ok(worker) => worker,
            Err(why) => {
                self.report(json!({ "code": 127, "started": false }))?;
                let why = if why.kind() == io::ErrorKind::NotFound {
                    "there is no such program".into()
                } else {
                    why.to_string()
                };
                return Err(anyhow!("cannot start `{}`: {why}", self.argv[0]));
            }
        };
        started();
        let (stdin, stdout, stderr) =
            (worker.stdin.take(), worker.stdout.take(), worker.stderr.take());
        let feed = async {
            if let Some((mut stdin, input)) = stdin.zip(self.input.as_ref()) {
                let _ = stdin.write_all(input.as_bytes()).await;
            }
        };
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let code = {
            let streams = async {
                tokio::join!(
                    feed,
                    collect(stdout, shows.then(io::stdout), &mut output),
                    collect(stderr, shows.then(io::stderr), &mut errors)
                )
            };
            let (mut streams, mut exit) =
                (std::pin::pin!(streams), std::pin::pin!(attend(&mut worker, signals)));
            tokio::select! {
                _ = &mut streams => exit.await,
                code = &mut exit => tokio::select! {
                    _ = streams => code,
                    () = sleep(LAST_WORDS) => code,
                },
            }
        }?;
        // A little over the broker's cap, so that the broker is the one to say that it was cut.
        let end = |bytes: &[u8]| {
            clean::tail(
                &clean::output(&String::from_utf8_lossy(bytes)),
                (self.handback_bytes + 1024).min(48 << 10),
            )
        };
        self.report(json!({ "code": code, "output": end(&output), "stderr": end(&errors) }))?;
        Ok(code)
    }

    fn command(&self, shows: bool) -> Command {
        let mut command = Command::new(&self.argv[0]);
        IDENTITY_VARIABLES
            .iter()
            .chain(&SESSION_VARIABLES)
            .for_each(|name| _ = command.env_remove(name));
        command
            .env("SCP_GRANT", &self.grant)
            .env("SCP_NAME", &self.name)
            .env(SPAWN_VARIABLE, &self.supervisor.0);
        command.envs(std::env::current_exe().map(|path| ("SKEP_BIN", path)));
        // A process group that is not the terminal's would be stopped for reading it.
        let stdin = match self.input {
            Some(_) => Stdio::piped(),
            None if shows && !io::stdin().is_terminal() => Stdio::inherit(),
            None => Stdio::null(),
        };
        command
            .args(&self.argv[1..])
            .stdin(stdin)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        command
    }

    fn report(&self, mut exit: Value) -> Result<()> {
        let mut relay = Session::new(None, false)?;
        (relay.hello, exit["grant"]) = (Some(self.hello.clone()), self.grant.as_str().into());
        let mut reported = relay.call::<Value>("spawn_exit", exit.clone());
        // The spawner's session may be over. The broker then knows this process by its key.
        if reported.as_ref().is_err_and(|error| is_refusal(error, Code::Unauthorized)) {
            relay.disconnect();
            relay.hello = Some(Hello { observe: true, ..Hello::default() });
            reported = relay.call("spawn_exit", exit);
        }
        reported.map(drop).context("cannot hand the worker's result back")
    }
}

/// A process that kills the group if this one is killed, which it hears as the end of its input.
fn watchdog(group: Pid) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", "read _; kill -KILL \"-$0\"", &group.as_raw_nonzero().to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

/// Passes signals on to the worker's process group until the worker exits, and then ends the group.
async fn attend(worker: &mut Child, mut signals: Vec<tokio::signal::unix::Signal>) -> Result<u8> {
    let group = worker
        .id()
        .and_then(|pid| Pid::from_raw(pid.try_into().ok()?))
        .context("the worker has no id")?;
    let mut watchdog = watchdog(group)?;
    let [terminate, interrupt, hangup] = &mut signals[..] else {
        unreachable!("there are three signals")
    };
    let mut deadline = None;
    let status = loop {
        let signal = tokio::select! {
            status = worker.wait() => break status?,
            _ = terminate.recv() => Signal::TERM,
            _ = interrupt.recv() => Signal::INT,
            _ = hangup.recv() => Signal::HUP,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => Signal::KILL,
        };
        let _ = kill_process_group(group, signal);
        deadline = (signal != Signal::KILL).then(|| deadline.unwrap_or(Instant::now() + GRACE));
    };
    let _ = kill_process_group(group, Signal::KILL);
    watchdog.kill().await?;
    Ok(status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .and_then(|code| code.try_into().ok())
        .unwrap_or(u8::MAX))
}
