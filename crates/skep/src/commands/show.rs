//! `skep runs show` and `skep runs trace`.

use anyhow::Result;
use jiff::Timestamp;
use skep_engine::view::{Node, Report, Standing};
use skep_engine::{Run, Runs};
use skep_home::{disk, usage};
use skep_protocol::{Message, text};
use skep_store::{RunId, Status};

use crate::style::{self, FAINT};
use crate::{follow, print};

/// How many of a step's tasks are listed without `--all`.
const MAX_TASKS: usize = 10;

pub(super) async fn run(runs: &Runs, id: &RunId, all: bool, json: bool) -> Result<()> {
    let run = runs.load(id).await?;
    let report = Report { questions: runs.unanswered(&run).await?, ..run.shown_report() };
    if skep_access::withholds(&run)? {
        // The tree quotes errors, progress and questions.
        return print::json(&run.for_agents(report));
    }
    let can_go_on =
        run.status() != Status::Running && !run.status().is_final() && runs.can_go_on(&run).await?;
    if json { print::json(&report) } else { tree(&run, &report, all, can_go_on) }
}

fn tree(run: &Run, report: &Report, all: bool, can_go_on: bool) -> Result<()> {
    let opening = run.opening();
    let field = |name: &str, words: &str| {
        format!("{FAINT}{name:<8}{FAINT:#}{}", text::printable(words).replace('\n', "\n        "))
    };
    let mut lines = vec![follow::headline(run, report)];
    lines.push(field("swarm", &disk::shorten(&run.bundle().main().path).to_string_lossy()));
    if let Some(cap) = run.cap() {
        lines.push(field("limit", &cap.to_string()));
    }
    lines.extend(opening.forked_from.iter().map(|old| field("fork of", old.as_str())));
    lines.extend(opening.goal.iter().map(|goal| field("goal", &run.redactor().text(goal))));
    lines.push(String::new());
    for node in run.tree(usize::MAX) {
        branch(&mut lines, &node, ("", ""), all);
    }
    lines.push(String::new());
    if matches!(report.status, Status::Succeeded | Status::Partial) {
        lines.push(field("result", &text::head(&report.result.to_string(), 1000)));
    }
    lines.extend(report.summary.iter().map(|summary| field("summary", summary)));
    lines.extend(report.error.iter().map(|error| field("error", error)));
    lines.extend((!report.questions.is_empty()).then(|| follow::questions(&report.questions)));
    lines.extend(follow::waits(report));
    if run.is_stopped_by_cap()
        && !run.questions().any(|question| question.task.ends_with("(limit)"))
    {
        lines.push("It waits for room under the `--limit` of its `--each`. Run that again with a higher one.".into());
    }
    if can_go_on {
        lines.push(format!("Its wait is over. Go on with `skep runs resume {}`.", run.id()));
    }
    print::line(lines.join("\n").trim_end())
}

/// `own` stands before the node's line, and `below` before those of its children.
fn branch(lines: &mut Vec<String>, node: &Node, (own, below): (&str, &str), all: bool) {
    lines.push(format!(
        "{FAINT}{own}{FAINT:#}{} {}",
        style::mark(node.standing),
        style::node(node, Timestamp::now())
    ));
    let mut shown: Vec<_> = node.children.iter().enumerate().collect();
    if !all && shown.len() > MAX_TASKS {
        let dullness = |node: &Node| {
            matches!(
                node.standing,
                Standing::Succeeded | Standing::Skipped | Standing::Pending | Standing::Cancelled
            )
        };
        shown.sort_by_key(|(_, child)| dullness(child));
        shown.truncate(MAX_TASKS);
        shown.sort_by_key(|(at, _)| *at);
    }
    let hidden = node.children.len() - shown.len();
    for (at, (_, child)) in shown.iter().enumerate() {
        let (twig, trunk) =
            if at + 1 == shown.len() && hidden == 0 { ("└ ", "  ") } else { ("├ ", "│ ") };
        branch(lines, child, (&format!("{below}{twig}"), &format!("{below}{trunk}")), all);
    }
    if hidden > 0 {
        lines.push(format!("{FAINT}{below}└ … and {hidden} more (--all lists them){FAINT:#}"));
    }
}

pub(super) async fn trace(runs: &Runs, id: &RunId, json: bool) -> Result<()> {
    if skep_access::is_below_agent()? && runs.load(id).await?.has_private_data() {
        return Err(usage("this run has private data, so its trace is not shown to an agent"));
    }
    let (mut printed, mut start) = (Ok(()), None);
    let visit = |run: &Run, line: &skep_engine::journal::Line| {
        let elapsed = line.0.duration_since(*start.get_or_insert(line.0)).as_secs_f64();
        if printed.is_ok() {
            let print = |message: &Message| {
                if json { print::json(message) } else { print::line(describe(message, elapsed)) }
            };
            printed = run.trace(line).iter().try_for_each(print);
        }
    };
    runs.read(id, visit).await?;
    printed
}

fn describe(message: &Message, elapsed: f64) -> String {
    let address = message.address.as_deref().unwrap_or("(run)");
    let route = match (&message.sender, &message.recipient) {
        (Some(sender), Some(recipient)) => {
            text::one_line(&format!("{sender} → {recipient}"), 100) + "  "
        }
        _ => String::new(),
    };
    let payload = text::printable(&text::head(&message.payload.to_string(), 160));
    format!(
        "{FAINT}{elapsed:>8.3}s{FAINT:#}  {:<13}  {address}  {FAINT}{route}{FAINT:#}{payload}",
        message.kind
    )
}
