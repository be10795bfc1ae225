//! The log, on standard error. `SKEP_LOG` filters it, and `--log json` is for a program to read.
//!
//! Nothing is masked here. Whoever logs an agent's words takes them from where that has been done.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use skep_home::usage;
use skep_protocol::text;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, FormattedFields};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, registry};

use crate::style;

const VARIABLE: &str = "SKEP_LOG";
/// What a command logs, unless it has cause for more. It shows a run's setbacks and its end itself.
pub(crate) const WARNINGS: &str = "skep=warn,skep_engine::setbacks=off,skep_server::outcomes=off";
/// What `--each` logs: the rows that fail or wait.
pub(crate) const OUTCOMES: &str = "skep=warn,skep_engine::setbacks=off,skep_server=info";
const FOR_SERVERS: &str = "skep=info";

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Under `--log json`, makes a line of JSON of what a command would say on standard error.
///
/// It does not go through the log, whose filter could drop it, or be what is wrong.
pub(crate) fn as_json(level: Level, message: &str) -> Option<String> {
    let line = || json!({ "timestamp": Timestamp::now(), "level": level.as_str(), "message": message, "target": "skep" });
    IS_JSON.load(Ordering::Relaxed).then(|| text::printable_json(&line().to_string()).to_string())
}

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

// How a process that keeps running writes its log.
#[derive(Debug, Clone, Copy, Default, clap::Args)]
#[group(skip)]
pub(crate) struct Options {
    /// The form of the log on standard error; $SKEP_LOG, such as debug, says how much it has
    #[arg(long = "log", value_name = "FORMAT", default_value = "text")]
    format: Format,
}

impl Options {
    pub(crate) fn start(self) -> Result<()> {
        IS_JSON.store(self.format == Format::Json, Ordering::Relaxed);
        install(FOR_SERVERS, self.format, Text { has_time: true })
    }
}

/// For a command that ends by itself.
pub(crate) fn start(usual_filter: &str) -> Result<()> {
    install(usual_filter, Format::Text, Text { has_time: false })
}

fn filter(usual: &str) -> Result<Targets> {
    let given = std::env::var(VARIABLE).ok().filter(|filter| !filter.trim().is_empty());
    let given = given.as_deref().unwrap_or(usual).replace(' ', "");
    // A level alone is for skep's own crates: the libraries' logs can hold whole requests, with their keys.
    let scoped = given
        .split(',')
        .map(|part| if part.contains('=') { part.into() } else { format!("skep={part}") });
    let scoped = Vec::from_iter(scoped);
    if let Some((part, _)) =
        given.split(',').zip(&scoped).find(|(_, part)| part.parse::<Targets>().is_err())
    {
        return Err(usage(format!(
            "{VARIABLE} has `{part}`. It is error, warn, info, debug or off; or a list such as info,skep_store=debug"
        )));
    }
    Ok(scoped.join(",").parse()?)
}

fn install(usual_filter: &str, format: Format, text: Text) -> Result<()> {
    let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false);
    let layer = match format {
        Format::Text => layer.event_format(text).boxed(),
        Format::Json => layer.json().flatten_event(true).with_current_span(false).boxed(),
    };
    Ok(tracing::subscriber::set_global_default(registry().with(layer).with(filter(usual_filter)?))?)
}

/// The time, the fields of the spans in brackets, and the message.
struct Text {
    has_time: bool,
}

impl<S, N> FormatEvent<S, N> for Text
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let mut line = String::new();
        for span in context.event_scope().into_iter().flat_map(|scope| scope.from_root()) {
            if let Some(fields) = span.extensions().get::<FormattedFields<N>>() {
                line += &format!("[{} {fields}] ", span.name());
            }
        }
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let value = format!("{value:?}");
            match field.name() {
                "message" => line += &value,
                // The message names these for a person.
                "run" | "task" => {}
                name => line += &format!(" {name}={value}"),
            }
        });
        if self.has_time {
            write!(out, "{} ", style::time(Timestamp::now()))?;
        }
        writeln!(out, "{}", text::printable(&line))
    }
}
