//! How states, times and counts look.

use std::fmt::Write;
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;
use serde_json::Value;
use skep_engine::view::{Node, Standing};
pub(crate) use skep_os::local_time as time;
use skep_protocol::{text, value};
use skep_store::Status;

pub(crate) const GOOD: Style = AnsiColor::Green.on_default();
pub(crate) const BAD: Style = AnsiColor::Red.on_default().bold();
pub(crate) const HEED: Style = AnsiColor::Yellow.on_default();
pub(crate) const BUSY: Style = AnsiColor::Cyan.on_default();
pub(crate) const FAINT: Style = Style::new().dimmed();
pub(crate) const STRONG: Style = Style::new().bold();

pub(crate) fn mark(standing: Standing) -> String {
    let (style, mark) = match standing {
        Standing::Pending => (FAINT, '·'),
        Standing::Running => (BUSY, '▸'),
        Standing::Waiting => (HEED, '?'),
        Standing::Succeeded => (GOOD, '✓'),
        Standing::Skipped => (FAINT, '-'),
        Standing::Failed => (BAD, '✗'),
        Standing::Cancelled => (HEED, '⊘'),
    };
    format!("{style}{mark}{style:#}")
}

pub(crate) fn status(status: Status) -> String {
    let style = match status {
        Status::Succeeded => GOOD,
        Status::Failed => BAD,
        Status::Running => BUSY,
        Status::Partial | Status::Waiting | Status::Interrupted | Status::Cancelled => HEED,
    };
    format!("{style}{status}{style:#}")
}

pub(crate) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ 3600..172_800 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub(crate) fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A step or a task on one line, after its mark.
pub(crate) fn node(node: &Node, now: Timestamp) -> String {
    let mut facts = Vec::from_iter((!node.doer.is_empty()).then(|| text::one_line(&node.doer, 80)));
    if matches!(node.standing, Standing::Pending | Standing::Skipped | Standing::Cancelled) {
        facts.push(node.standing.to_string());
    }
    match node.count {
        Some((ended, Some(all))) => facts.push(format!("{ended}/{all} tasks")),
        Some((ended, None)) => facts.push(count(ended as u64, "task")),
        None if node.attempts > 1 => facts.push(count(node.attempts, "attempt")),
        None => {}
    }
    let until = node.ended.or((node.standing == Standing::Running).then_some(now));
    facts.extend(
        node.started.zip(until).map(|(from, to)| duration(to.duration_since(from).unsigned_abs())),
    );
    facts.extend((node.tokens.total() > 0).then(|| count(node.tokens.total(), "token")));
    facts.extend(node.cost.filter(|cost| cost.known_usd() > 0.0).map(|cost| cost.to_string()));
    let mut line = format!("{}  {FAINT}{}{FAINT:#}", node.name, facts.join(", "));
    for words in node.progress.as_deref().map(progress).iter().chain(&node.remark) {
        let _ = write!(line, "  {}", text::one_line(words, 300));
    }
    line
}

/// MCP's `{progress, total, message}` in words, and anything else as it is.
fn progress(report: &Value) -> String {
    let amount = match (report["progress"].as_f64(), report["total"].as_f64()) {
        (Some(done), Some(total)) if total > 0.0 => Some(format!("{:.0}%", 100.0 * done / total)),
        (done, _) => done.map(|done| done.to_string()),
    };
    let words: Vec<_> =
        amount.into_iter().chain(report["message"].as_str().map(Into::into)).collect();
    if words.is_empty() { value::as_text(report) } else { words.join(" ") }
}
