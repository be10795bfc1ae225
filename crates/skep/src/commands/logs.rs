//! `skep logs`.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::json;
use skep_access::supervised::{Feed, Subject};
use skep_engine::view::Node;
use skep_engine::{Happening, Run};
use skep_home::usage;
use skep_protocol::text;
use skep_swarm::unknown;

use crate::style::{BAD, FAINT, STRONG};
use crate::{follow, print};

/// So much of a call, a result or a prompt is shown to a person.
const SHOWN_BYTES: usize = 4000;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// A run's id, or a coding agent's name
    #[arg(value_name = "RUN|AGENT")]
    name: String,
    /// Only this step or task, such as `draft` or `review[2]`
    task: Option<String>,
    /// Stay until the run has ended, or the worker has answered
    #[arg(long, short)]
    follow: bool,
    /// Also print what each model or coding agent was sent
    #[arg(long)]
    prompts: bool,
    /// Print one JSON object a line, with nothing cut
    #[arg(long)]
    json: bool,
}

fn addresses(nodes: Vec<Node>, found: &mut HashSet<String>) {
    for node in nodes {
        found.insert(node.name);
        addresses(node.children, found);
    }
}

impl Args {
    fn check_task(&self, run: &Run) -> Result<()> {
        let Some(step) = self.task.as_ref().and_then(|task| task.split(['[', '/']).next()) else {
            return Ok(());
        };
        let mut known = HashSet::new();
        addresses(run.tree(0), &mut known);
        // A goal's steps are not there until it has been planned.
        ensure!(
            known.contains(step) || run.opening().goal.is_some(),
            usage(unknown("step", step, &known))
        );
        Ok(())
    }

    pub(super) async fn execute(self) -> Result<()> {
        skep_access::refuse_task("reading a run")?;
        let runs = skep_access::runs()?;
        let subject = match (Subject::find(&runs, &self.name).await?, &self.task) {
            (Subject::Run(id, None), task) => Subject::Run(id, task.clone()),
            (_, Some(_)) => {
                return Err(usage(format!("{} is an agent, and only a run has steps", self.name)));
            }
            (subject, None) => subject,
        };
        if let Subject::Worker(_) = subject {
            // The relay's scopes say what one agent may see of another.
            skep_access::require_person("reading a worker's transcript")?;
        }
        let mut feed = Feed::open(&runs, &subject).await?;
        feed.run().map_or(Ok(()), |run| self.check_task(run))?;
        let mut page = Page::default();
        loop {
            for happening in feed.next().await? {
                match happening {
                    Happening::Prompt { .. } if !self.prompts => {}
                    _ if self.json => print::json(
                        &json!({ "event": <&str>::from(&happening), "data": happening }),
                    )?,
                    _ => page.print(&happening)?,
                }
            }
            if !self.follow || feed.is_over() {
                break;
            }
        }
        if let (Subject::Run(id, _), None, false) = (subject, &page.task, self.json) {
            print::note(format_args!(
                "No agent has said or called anything. `skep runs trace {id}` has every message."
            ));
        }
        page.end_line()
    }
}

/// Prints under a heading for each task. Every line is indented, so that no text can pass for a heading.
#[derive(Default)]
struct Page {
    task: Option<String>,
    is_in_line: bool,
}

fn indented(words: &str) -> String {
    text::printable(words).replace('\n', "\n  ")
}

impl Page {
    fn end_line(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_in_line) { print::line("") } else { Ok(()) }
    }

    fn remark(&mut self, label: &str, words: &str) -> Result<()> {
        self.end_line()?;
        print::line(format_args!(
            "  {FAINT}{label}{FAINT:#} {}",
            indented(&text::head(words, SHOWN_BYTES))
        ))
    }

    fn print(&mut self, happening: &Happening) -> Result<()> {
        if self.task.as_deref() != Some(happening.task()) {
            self.end_line()?;
            print::line(format_args!(
                "{STRONG}{}{STRONG:#}",
                self.task.insert(happening.task().into())
            ))?;
        }
        match happening {
            Happening::Delta { text, restart, attempt, .. } => {
                if *restart {
                    self.remark("starts over", &format!("in attempt {attempt}"))?;
                }
                let (margin, text) = match std::mem::replace(&mut self.is_in_line, true) {
                    true => ("", text.as_str()),
                    false => ("  ", text.trim_start_matches('\n')),
                };
                print::piece(format_args!("{margin}{}", indented(text)))
            }
            Happening::Prompt { call, instructions, .. } => {
                instructions.iter().try_for_each(|words| self.remark("is told", words))?;
                call.task.iter().try_for_each(|words| self.remark("is asked", words))?;
                self.remark("is given", &call.args.to_string())
            }

            Happening::ToolResult { error: Some(error), .. } => {
                self.remark(&format!("{BAD}fails with{BAD:#}"), error)
            }
            Happening::Question(question) => {
                self.end_line()?;
                print::line(follow::questions(std::slice::from_ref(question)))
            }
            _ => {
                let (verb, words) = happening.words();
                self.remark(verb, &words)
            }
        }
    }
}
