//! `skep context`: through the runner inside a task, and from the store outside one.

use anyhow::{Context as _, Result, bail};
use skep_access::context::{StoredKeys, TaskKeys};
use skep_harness::Harness;
use skep_home::{disk, usage};
use skep_protocol::scp::EndpointView;
use skep_protocol::{Change, Entry, Place, Update};
use skep_store::{RunId, Version};
use skep_swarm::Glob;

use crate::{print, style};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "These act on the keys of this git repository, which all of its worktrees share. \
    `shared:KEY` names a key of the swarm in this folder, as any key does outside a repository. Inside \
    a task, they act on its run, within the step's `reads` and `writes`."
)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
    /// Read this run's context
    #[arg(long, global = true, value_name = "ID")]
    run: Option<RunId>,
    /// Use the shared space of the swarm with this path or name
    #[arg(long, global = true, conflicts_with = "run")]
    swarm: Option<String>,
    /// Print keys with their values and versions, one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Print a key's value as JSON; null if it has none
    Get { key: Place },
    /// Write a key, and print its new version
    Put(Put),
    /// List keys and their values
    List {
        #[arg(default_value = "", hide_default_value = true)]
        prefix: String,
    },
    /// Print every change to the matching keys, with its writer
    History {
        #[arg(default_value = "*")]
        glob: String,
    },
    /// Print changes as they are made. A coding agent is told at its turn boundaries instead
    Watch {
        #[arg(default_value = "*")]
        glob: String,
        /// Print them, even for a coding agent
        #[arg(long)]
        follow: bool,
    },
    /// Stop telling this coding agent of changes
    Unwatch {
        #[arg(default_value = "*")]
        glob: String,
    },
}

#[derive(Debug, clap::Args)]
struct Put {
    key: Place,
    /// The value, or `-` to read it from standard input
    #[arg(value_name = "JSON", allow_negative_numbers = true)]
    value: String,
    /// Apply the value as a JSON merge patch
    #[arg(long)]
    merge: bool,
    /// Add the value to a list
    #[arg(long, conflicts_with = "merge")]
    append: bool,
    /// Write only if the key is at this version; 0 means absent
    #[arg(long, value_name = "N")]
    if_version: Option<u64>,
    /// Write only once under this name, however often the task runs
    #[arg(long, value_name = "NAME")]
    op_id: Option<String>,
}

impl Put {
    fn update(self) -> Result<Update> {
        let text = match self.value.as_str() {
            "-" => disk::read_text(std::io::stdin())
                .map_err(|why| usage(format!("standard input: {why}")))?,
            _ => self.value,
        };
        let value = skep_protocol::json::read_strictly(&text).map_err(|why| {
            usage(format!("the value is not JSON ({why}); text needs quotes, as in '\"text\"'"))
        })?;
        let change = match (self.merge, self.append) {
            (true, _) => Change::Merge(value),
            (_, true) => Change::Append(value),
            _ => Change::Value(value),
        };
        Ok(Update { key: self.key, change, if_version: self.if_version, op_id: self.op_id })
    }
}

impl Command {
    /// The key, prefix or glob.
    fn subject(&self) -> String {
        match self {
            Self::Get { key } | Self::Put(Put { key, .. }) => key.to_string(),
            Self::List { prefix: text }
            | Self::History { glob: text }
            | Self::Watch { glob: text, .. }
            | Self::Unwatch { glob: text } => text.clone(),
        }
    }
}

impl Args {
    /// `acting` is the handle that `--as` gave.
    pub(super) async fn execute(self, acting: Option<String>) -> Result<()> {
        match TaskKeys::find() {
            Some(context) if self.run.is_none() && self.swarm.is_none() => self.inside(&context),
            _ => self.outside(acting).await.map_err(point_to_tools),
        }
    }

    fn inside(self, context: &TaskKeys) -> Result<()> {
        match self.command {
            Command::Get { key } => show_entry(&context.get(&key)?, self.json),
            Command::Put(put) => print::json(&context.put(&put.update()?)?),
            Command::List { prefix } => show_entries(&context.list(&prefix)?, self.json),
            Command::History { .. } | Command::Watch { .. } | Command::Unwatch { .. } => {
                bail!("a task can get, put and list; to follow changes, give its step a `watch`")
            }
        }
    }

    async fn outside(self, acting: Option<String>) -> Result<()> {
        skep_access::refuse_task("reaching the store without a task's token")?;
        let subject = self.command.subject();
        let (space, subject) = skep_protocol::Space::split(&subject);
        let mut source = StoredKeys::open(
            self.run.as_ref(),
            self.swarm.as_deref(),
            space,
            &std::env::current_dir()?,
        )
        .await?;
        match self.command {
            Command::Get { key } => show_entry(&source.get(&key.key).await?, self.json),
            Command::Put(put) => {
                let writer =
                    skep_access::agent(acting)?.map_or("human".into(), |endpoint| endpoint.address);
                print::json(&source.put(put.update()?, &writer).await?)
            }
            Command::List { .. } => show_entries(&source.list(subject).await?, self.json),
            Command::History { .. } => {
                show_changes(&mut source, subject, 0, self.json).await.map(drop)
            }
            Command::Unwatch { .. } => {
                let me = skep_access::agent(acting)?
                    .context("only a coding agent has watches to end")?;
                print::text(&source.watch(&me, subject, false).await?)
            }
            Command::Watch { follow, .. } => {
                let is_hooked = |endpoint: &EndpointView| {
                    endpoint.harness.as_deref().and_then(Harness::named).is_some()
                };
                if !follow && let Some(me) = skep_access::agent(acting)?.filter(is_hooked) {
                    return print::text(&source.watch(&me, subject, true).await?);
                }
                let (mut changes, mut position) = (source.changes(), source.position().await?);
                while !source.has_ended() {
                    changes.changed().await;
                    position = show_changes(&mut source, subject, position, self.json).await?;
                }
                Ok(())
            }
        }
    }
}

/// A harness's sandbox keeps its shells from the store.
fn point_to_tools(error: anyhow::Error) -> anyhow::Error {
    let mut marks = Harness::ALL.into_iter().flat_map(|harness| harness.session_variables);
    match error.is::<skep_store::Error>() && marks.any(|name| std::env::var_os(name).is_some()) {
        true => error.context("in a sandbox, use the MCP tools context_get and context_put"),
        false => error,
    }
}

fn show_entry(entry: &Entry, json: bool) -> Result<()> {
    if json { print::json(entry) } else { print::json(&entry.value) }
}

fn show_entries(entries: &[Entry], json: bool) -> Result<()> {
    if json {
        return entries.iter().try_for_each(print::json);
    }
    let row =
        |entry: &Entry| [entry.key.to_string(), entry.version.to_string(), entry.value.to_string()];
    print::table(["KEY", "VERSION", "VALUE"], entries.iter().map(row))
}

/// Prints the matching changes after `position`, and returns the position of the last one read.
async fn show_changes(
    source: &mut StoredKeys,
    pattern: &str,
    mut position: u64,
    json: bool,
) -> Result<u64> {
    let glob = Glob::new(pattern);
    let only = glob.literal().map(str::parse).transpose().map_err(usage)?;
    loop {
        let page = source.history(only.as_ref(), position).await?;
        let Some(last) = page.last() else { return Ok(position) };
        position = last.position;
        let matches = |change: &&Version| {
            glob.matches(&Place { space: glob.space(), key: change.key.clone() })
        };
        for change in page.iter().filter(matches) {
            if json { print::json(change) } else { print::line(describe(change)) }?;
        }
    }
}

fn describe(Version { key, version, change, writer, at, .. }: &Version) -> String {
    let verb = match change {
        Change::Value(_) => "set",
        Change::Merge(_) => "merged",
        Change::Append(_) => "appended",
    };
    let words = format!(
        "{key}@{version}  {writer} {verb} {}",
        skep_protocol::text::head(&change.operand().to_string(), 200)
    );
    format!("{}  {}", style::time(*at), skep_protocol::text::printable(&words))
}
