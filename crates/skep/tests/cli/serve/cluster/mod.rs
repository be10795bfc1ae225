//! Several servers on one PostgreSQL database, which is reached over TLS.

mod faults;
mod moving;
mod sharing;
mod takeover;
mod waits;

use serde_json::{Value, json};

use super::{Site, launch};
use crate::kit::{Project, eventually};

fn variable(name: &str) -> String {
    std::env::var(format!("SKEP_TEST_POSTGRES_{name}")).expect(".ci/postgres sets it")
}

pub(crate) fn psql(url: &str, args: &[&str]) {
    let psql = crate::kit::repository("target/tools/postgres/bin/psql");
    Project::empty().execute(&psql, &[&[url, "--set=ON_ERROR_STOP=1"], args].concat()).expect(0);
}

/// The URL of a new one.
pub(crate) fn database() -> String {
    let (server, name) = (variable("URL"), format!("test_{}", fastrand::u64(..)));
    psql(&server, &["-c", &format!("CREATE DATABASE {name}")]);
    format!("{}/{name}?sslmode=require", server.rsplit_once('/').expect("a URL").0)
}

impl Project {
    pub(crate) fn on(self, database: &str) -> Self {
        self.with("SKEP_STORE", database).with("SSL_CERT_FILE", &variable("CA"))
    }
}

/// A folder with the swarm `s`, and a database.
struct Cluster {
    project: Project,
    database: String,
}

impl std::ops::Deref for Cluster {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Cluster {
    fn new(swarm: &str) -> Self {
        let database = database();
        Self { project: Project::new(&format!("name: s\n{swarm}")).on(&database), database }
    }

    /// A machine with a home of its own, whose agents find its name in `NODE`.
    fn machine(&self, name: &str) -> Project {
        Project::empty().on(&self.database).with("NODE", name)
    }

    fn start_on(&self, machine: Project, flags: &[&str]) -> Site {
        let swarm = self.path("swarm.yaml").display().to_string();
        let (process, url) = launch(&machine, "127.0.0.1:0", &[&[&*swarm], flags].concat());
        Site { process, project: machine, url }
    }

    fn start<const N: usize>(&self, names: [&str; N], flags: &[&str]) -> [Site; N] {
        names.map(|name| self.start_on(self.machine(name), flags))
    }

    #[track_caller]
    fn await_states(&self, states: &[&str]) {
        eventually("the nodes", || (self.column(&["nodes"], "state") == states).then_some(()));
    }

    /// The `log`, once it has so many lines, in the order of the alphabet.
    #[track_caller]
    fn await_log(&self, count: usize) -> Vec<String> {
        let mut lines = self.await_lines("log", count);
        lines.sort();
        lines
    }
}

/// `work` logs its node, goes on once there is no file `hold`, and gives its `n`.
fn holding(agent: &str, rest: &str) -> String {
    format!(
        "inputs: {{ n: {{ default: 0 }} }}
agents:
  work:
    command: [sh, -c, 'echo $NODE >> log; while [ -e hold ]; do sleep 0.02; done; echo $0', '${{{{ args.n }}}}']
    env: {{ NODE: '${{{{ env.NODE }}}}' }}
    {agent}
result: ${{{{ steps.s }}}}
{rest}
"
    )
}

const ONE_TASK: &str = "steps: { s: { agent: work, args: { n: '${{ inputs.n }}' } } }
triggers: { t: { topic: t } }";
const FAN_OUT: &str =
    "steps: { s: { agent: work, for_each: '${{ inputs.n }}', args: { n: '${{ item }}' } } }";

fn numbers(count: usize) -> Value {
    Value::from_iter(0..count)
}

fn events(count: usize) -> impl Iterator<Item = Value> {
    (0..count).map(|n| json!({ "n": n }))
}
