//! What a person is told when a run has gone as far as it can.

use anyhow::Result;
use skep_engine::Run;
use skep_engine::view::{Question, Report};
use skep_protocol::text;
use skep_store::Status;

use super::OutputOptions;
use crate::exit::{self, Exit};
use crate::print;
use crate::style::{self, FAINT, HEED, STRONG};

/// How many open questions are listed.
const MAX_QUESTIONS: usize = 20;

pub(crate) fn tell(run: &Run, output_options: OutputOptions) -> Result<Exit> {
    let report =
        if skep_access::withholds(run)? { run.for_agents(run.report()) } else { run.report() };
    let id = &report.run;
    if !output_options.quiet {
        print::note(headline(run, &report));
    }
    if let Some(error) = &report.error {
        exit::complain(error);
    }
    match report.status {
        Status::Waiting => {
            let step = if report.questions.len() > 1 { " STEP" } else { "" };
            print::note(questions(&report.questions));
            print::note(format_args!(
                "Answer with `skep approve {id}{step}` or `skep reject {id}{step} --note TEXT`."
            ));
        }
        Status::Interrupted => print::note(format_args!("Go on with `skep runs resume {id}`.")),
        _ => {}
    }
    let printed = match report.status {
        _ if output_options.json => print::json(&report),
        Status::Succeeded | Status::Partial => print::value(&report.result),
        _ => Ok(()),
    };
    if let Some(summary) = report.summary.as_ref().filter(|_| !output_options.json) {
        print::note(format_args!("\n{}", text::printable(summary)));
    }
    printed.or_else(|error| error.downcast::<print::Closed>().map(drop))?;
    Ok(report.status.into())
}

/// The run's id and status, and what it took.
pub(crate) fn headline(run: &Run, report: &Report) -> String {
    let mut costs = vec![style::duration(run.working_time())];
    if report.model_calls > 0 {
        costs.extend([
            style::count(report.model_calls, "model call"),
            style::count(report.tokens.total(), "token"),
        ]);
    }
    format!(
        "{STRONG}{}{STRONG:#} {}  {FAINT}{}{FAINT:#}",
        report.run,
        style::status(report.status),
        costs.join(", ")
    )
}

/// Each question, with the call that a yes would allow. Further lines are indented, so that no
/// text can pass for another question.
pub(crate) fn questions(questions: &[Question]) -> String {
    let indented = |words: &str| text::printable(words).replace('\n', "\n    ");
    let mut lines = Vec::new();
    for Question { task, question, call, .. } in questions.iter().take(MAX_QUESTIONS) {
        lines.push(format!("{HEED}?{HEED:#} {STRONG}{task}{STRONG:#}  {}", indented(question)));
        if let Some(call) = call {
            let words = call.task.as_ref().map(|words| format!(" {words:?}")).unwrap_or_default();
            let call = format!("{}{words} with {}", call.agent, call.args);
            let cut =
                if call.len() > 2000 { " (`skep runs show --json` has it whole)" } else { "" };
            lines.push(format!(
                "  {FAINT}calls {}{cut}{FAINT:#}",
                indented(&text::head(&call, 2000))
            ));
        }
    }
    if let more @ 1.. = questions.len().saturating_sub(MAX_QUESTIONS) {
        lines.push(format!("… and {more} more"));
    }
    lines.join("\n")
}
