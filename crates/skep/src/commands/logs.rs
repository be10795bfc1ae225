//! `skep logs`.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use serde_json::json;
use skep_engine::view::Node;
use skep_engine::{Happening, Run};
use skep_home::usage;
use skep_protocol::{text, value};
use skep_store::{RunId, Status};
use skep_swarm::unknown;

use crate::style::{BAD, FAINT, STRONG};
use crate::{follow, print};

/// So much of a call, a result or a prompt is shown to a person.
const SHOWN_BYTES: usize = 4000;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    run: RunId,
    /// Only this step or task, such as `draft` or `review[2]`
    task: Option<String>,
    /// Stay until the run has ended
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
    fn is_wanted(&self, happening: &Happening) -> bool {
        let is_below = |task: &String| {
            happening
                .task()
                .strip_prefix(task)
                .is_some_and(|rest| rest.is_empty() || rest.starts_with(['[', '/']))
        };
        self.task.as_ref().is_none_or(is_below)
            && (self.prompts || !matches!(happening, Happening::Prompt { .. }))
    }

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
        let mut transcript = skep_access::runs()?.transcript(&self.run).await?;
        self.check_task(transcript.run())?;
        if transcript.run().status() == Status::Running {
            transcript.catch_up().await;
        }
        let mut page = Page::default();
        loop {
            let happenings = transcript.next().await?;
            ensure!(
                !skep_access::withholds(transcript.run())?,
                usage("this run has private data, so its logs are not shown to an agent")
            );
            for happening in happenings.iter().filter(|happening| self.is_wanted(happening)) {
                if self.json {
                    print::json(&json!({ "event": <&str>::from(happening), "data": happening }))?;
                } else {
                    page.print(happening)?;
                }
            }
            if !self.follow || transcript.run().status().is_final() {
                break;
            }
        }
        if page.task.is_none() && !self.json {
            print::note(format_args!(
                "No agent has said or called anything. `skep runs trace {}` has every message.",
                self.run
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
                let margin = if std::mem::replace(&mut self.is_in_line, true) { "" } else { "  " };
                print::piece(format_args!("{margin}{}", indented(text)))
            }
            Happening::Prompt { call, instructions, .. } => {
                instructions.iter().try_for_each(|words| self.remark("is told", words))?;
                call.task.iter().try_for_each(|words| self.remark("is asked", words))?;
                self.remark("is given", &call.args.to_string())
            }
            Happening::Tool { tool, args, .. } => self.remark("calls", &format!("{tool} {args}")),
            Happening::ToolResult { error: Some(error), .. } => {
                self.remark(&format!("{BAD}fails with{BAD:#}"), error)
            }
            Happening::ToolResult { result, .. } => self.remark("gets", &value::as_text(result)),
            Happening::Progress { progress, .. } => {
                self.remark("reports", &value::as_text(progress))
            }
            Happening::Question(question) => {
                self.end_line()?;
                print::line(follow::questions(std::slice::from_ref(question)))
            }
        }
    }
}
