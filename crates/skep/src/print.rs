//! Results go to standard output, and everything else to standard error.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anstream::ColorChoice;
use anstream::adapter::strip_str;
use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use skep_protocol::text;

/// The reader of standard output has had enough, as `head` does. That is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output was closed")]
pub(crate) struct Closed;

fn write(mut out: impl Write, line: impl Display) -> Result<()> {
    out.write_all(format!("{line}\n").as_bytes()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Closed.into(),
        _ => anyhow::Error::from(error).context("cannot write to standard output"),
    })
}

/// A line of skep's own, whose styles are dropped where they are not wanted.
pub(crate) fn line(line: impl Display) -> Result<()> {
    write(anstream::stdout().lock(), line)
}

pub(crate) fn note(line: impl Display) {
    // Standard error has no buffer, so styles are dropped first and the rest goes in one write.
    let _ = match anstream::AutoStream::choice(&io::stderr()) {
        ColorChoice::Never => write(io::stderr().lock(), strip_str(&line.to_string())),
        _ => write(io::stderr().lock(), line),
    };
}

/// A user's text: as it is for a program, and with its controls escaped for a terminal.
pub(crate) fn text(text: &str) -> Result<()> {
    let text = text.strip_suffix('\n').unwrap_or(text);
    match io::stdout().lock() {
        terminal if terminal.is_terminal() => write(terminal, text::printable(text)),
        pipe => write(pipe, text),
    }
}

/// On one line.
pub(crate) fn json(value: &impl Serialize) -> Result<()> {
    write(io::stdout().lock(), text::printable_json(&serde_json::to_string(value)?))
}

/// For a person: text as text, and anything else as indented JSON.
pub(crate) fn value(value: &Value) -> Result<()> {
    match value {
        Value::String(string) => text(string),
        other => write(io::stdout().lock(), text::printable_json(&format!("{other:#}"))),
    }
}

/// Columns without borders, under a heading.
pub(crate) fn table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(heading);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| text::one_line(&cell, 100))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    line(table.trim_fmt())
}
