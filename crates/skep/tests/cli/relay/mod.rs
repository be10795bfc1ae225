//! The relay: real brokers, sockets and workers, each test with a relay directory of its own.

mod clients;
mod crashes;
mod daemon;
mod files;
mod identity;
mod judge;
mod messages;
mod spawn;
mod views;
mod wakers;

use std::fs::{self, File};
use std::ops::Deref;
use std::process::{Command, Stdio};

use jiff::{SignedDuration, Timestamp};
use regex_lite::Regex;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};
use skep_os::Process;
use skep_protocol::scp::PROTOCOL;
use skep_relay_client::{CallError, Connection, RelayDir};

use crate::kit::{Ended, Project, SKEP, Started, eventually, repository};

/// Lifts every guard that a flood of messages would meet.
const UNGUARDED: &str = r#"{
    "inboxMax": null, "hopMax": null, "threadMax": null, "userPerDay": null,
    "pairBurst": null, "pairPerMinute": null, "pairPerHour": null, "pingPongAlternations": null,
    "treePerMinute": null, "treePerHour": null
}"#;
const POLICY: &str = "config/skep/policy.json";
const LIMITS: &str = "config/skep/limits.json";

/// A project whose broker and workers end with the test.
pub(crate) struct Relay {
    project: Project,
    pub(crate) dir: RelayDir,
}

impl Deref for Relay {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Relay {
    fn new() -> Self {
        Self::at(Project::empty(), "relay")
    }

    /// `folder` is the relay directory, inside the project.
    pub(crate) fn at(project: Project, folder: &str) -> Self {
        let dir = RelayDir::at(&project.path(folder)).expect("the path is absolute");
        fs::create_dir_all(project.path("config/skep")).expect("the folder is writable");
        let project = project.with("SCP_DIR", &dir.path.to_string_lossy()).with("SKEP", SKEP);
        Self { project: project.with("NO_COLOR", "1"), dir }
    }

    /// For a project that is [`Project::apart`].
    pub(crate) fn beside(project: Project) -> Self {
        let home = project.path("../home").canonicalize().expect("it has a home");
        let dir = RelayDir::at(&home.join(".local/state/scp")).expect("the path is absolute");
        Self { project: project.with("NO_COLOR", "1"), dir }
    }

    /// Makes root agents, and starts a broker if none runs.
    pub(crate) fn enrol(&self, handles: &[&str]) {
        for handle in handles {
            self.by(handle, &["whoami"]).expect(0);
        }
    }

    /// Runs a command as an agent.
    pub(crate) fn by(&self, handle: &str, args: &[&str]) -> Ended {
        self.skep(&[&["--as", handle], args].concat())
    }

    /// Runs a command as the human at a terminal. Both of its streams are in `stdout`.
    pub(crate) fn at_terminal(&self, args: &[&str]) -> Ended {
        let script = repository("crates/skep/tests/agents/terminal.py");
        let ended = self.execute("python3", &[&[&script, "[]", SKEP], args].concat());
        Ended { stdout: ended.stdout.replace("\r\n", "\n"), ..ended }
    }

    /// Types a script into a shell of its own, which is a session that can join.
    fn in_shell(&self, script: &str) -> Ended {
        self.write("typed.sh", script);
        self.execute("sh", &["-c", "exec sh < typed.sh"])
    }

    /// Writes `worker.sh`, which first says which processes the test has to end.
    fn write_worker(&self, script: &str) {
        self.write("worker.sh", &format!("echo $PPID $$ >> workers\n{script}"));
    }

    /// Reads an agent's inbox, and returns the bodies.
    pub(crate) fn read(&self, handle: &str) -> Vec<String> {
        bodies(&self.by(handle, &["inbox", "--json"]).expect(0).json())
    }

    /// Waits for an agent to have mail, and returns the bodies.
    #[track_caller]
    pub(crate) fn await_mail(&self, handle: &str) -> String {
        eventually("a message", || Some(self.read(handle)).filter(|it| !it.is_empty())).join("\n")
    }

    /// Runs a broker in the foreground.
    fn serve(&self, flags: &[&str]) -> Started {
        self.serve_with(self.command(SKEP).arg("daemon").args(flags))
    }

    /// Returns once the broker answers. Its standard error goes to the file `complaints`.
    fn serve_with(&self, command: &mut Command) -> Started {
        let log = File::create(self.path("complaints")).expect("the folder is writable");
        let mut broker =
            Started(command.stdout(Stdio::null()).stderr(log).spawn().expect("skep starts"));
        eventually("the broker to serve", || {
            let status = broker.0.try_wait().expect("it is our child");
            assert_eq!(status, None, "{:?}", self.lines("complaints"));
            self.broker()
        });
        broker
    }

    /// A connection that has said this hello, and the greeting that it got.
    fn greet(&self, mut hello: Value) -> Result<(Connection, Value), CallError> {
        hello["protocol"] = PROTOCOL.into();
        let mut client = Connection::connect(&self.dir)?;
        client.call_by_name("hello", &hello).map(|greeting| (client, greeting))
    }

    fn connect(&self, handle: &str) -> Result<Connection, CallError> {
        Ok(self.greet(json!({ "claim": { "handle": handle, "exact": true } }))?.0)
    }

    /// The id of the process that answers on the socket.
    pub(crate) fn broker(&self) -> Option<u32> {
        let (_, greeting) = self.greet(json!({ "observe": true })).ok()?;
        greeting["broker"]["pid"].as_u64()?.try_into().ok()
    }

    /// Kills each supervisor and its worker's group. A process that is younger than the list only
    /// has the id of one that has ended.
    fn end_workers(&self) -> Option<()> {
        let listed = fs::metadata(self.path("workers")).ok()?.modified().ok()?;
        let listed = Timestamp::try_from(listed).ok()? + SignedDuration::from_secs(1);
        let own =
            |id: &str| pid(Process::read(id.parse().ok()?).filter(|it| it.started <= listed)?.pid);
        for line in self.lines("workers") {
            let (supervisor, worker) = line.split_once(' ')?;
            let _ = own(supervisor).map(|it| kill_process(it, Signal::KILL));
            let _ = own(worker).map(|it| kill_process_group(it, Signal::KILL));
        }
        Some(())
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        // The supervisors go first, since one that reports would start another broker.
        self.end_workers();
        let _ = self.broker().and_then(pid).map(|it| kill_process(it, Signal::KILL));
        // The socket of a long directory has a folder of its own, outside the project.
        if let Some(folder) = self.dir.socket.parent().filter(|it| *it != self.dir.path) {
            let _ = fs::remove_file(&self.dir.socket);
            let _ = fs::remove_dir(folder);
        }
    }
}

fn pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).into()
}

fn bodies(inbox: &Value) -> Vec<String> {
    let messages = inbox["messages"].as_array().expect("a list of messages");
    messages.iter().map(|message| text(&message["body"]["text"])).collect()
}

/// Without the ids and times that differ from one run to the next.
pub(crate) fn steady(output: &str) -> String {
    let varying = [
        (r"\b(msg|thr|hold|ep)_[0-9a-z]{25}\b", "${1}_ID"),
        (r"\bcap_[0-9a-f]{8}\b", "cap_XXXXXXXX"),
        (r"\b[0-9a-f]{6}\b", "SHORT"),
        (r"(\d{4}-\d\d-\d\d[ T])?\d\d:\d\d(:\d\d)?(\.\d+)?Z?", "TIME"),
    ];
    varying.iter().fold(output.to_owned(), |output, (pattern, name)| {
        Regex::new(pattern).expect("a pattern").replace_all(&output, *name).into_owned()
    })
}
