//! `command`: one process for each task.

use std::ops::ControlFlow;

use async_trait::async_trait;
use serde_json::Value;
use skep_protocol::scp::clean;
use skep_protocol::value::MAX_BYTES;
use skep_protocol::{Failure, json};
use skep_swarm::{Template, file};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use crate::performer::{Declaration, Performer};
use crate::process::{Exit, Launch, Process, read_until_exit};
use crate::socket::{Grant, SOCKET_VARIABLE, TOKEN_VARIABLE};
use crate::{Host, Link, Mask, Output, Task};

/// Room for a value of the largest size with indentation and escapes.
const MAX_OUTPUT_BYTES: usize = 4 * MAX_BYTES;
const TAIL_BYTES: usize = 1500;

pub(crate) struct Command {
    pub(crate) argv: Vec<Template>,
    pub(crate) output: file::Output,
}

#[async_trait]
impl Performer for Command {
    async fn perform(
        &self,
        declaration: Declaration<'_>,
        task: &Task,
        link: &Link,
    ) -> Result<Output, Failure> {
        let (host, mask) = (&declaration.roster.host, &declaration.roster.mask);
        let scratch = declaration.agent.sandbox.as_ref().map(|_| host.scratch()).transpose()?;
        let own = scratch.as_ref().map_or("".as_ref(), TempDir::path);
        let mut launch = host.launch_with(
            declaration.agent,
            &self.argv,
            declaration.folder,
            Some(&task.call),
            own,
        )?;
        let _grant = entrust(host, &mut launch, task, link)?;
        let (input, name) =
            (format!("{}\n", task.call.args), format!("`{}`", declaration.agent.name));
        let output = exchange(host.spawn(declaration, launch)?, input, &name, mask).await?;
        read(self.output, output, mask)
            .map(Output::new)
            .map_err(|why| Failure::passing(format!("the output of {name} {why}")))
    }
}

/// Gives a process its input, and returns its output if it succeeds.
pub(crate) async fn exchange(
    process: Process,
    input: String,
    name: &str,
    mask: &Mask,
) -> Result<Vec<u8>, Failure> {
    let mut output = Vec::new();
    match exchange_with(process, input, name, mask, |chunk| output.extend_from_slice(chunk)).await {
        // Test runners and linters say there what is wrong.
        Err(failure) if (1..=MAX_OUTPUT_BYTES).contains(&output.trim_ascii().len()) => {
            let said = clean::tail(mask.text(&String::from_utf8_lossy(&output)).trim(), TAIL_BYTES);
            Err(Failure { message: format!("{failure}; its output: {said}"), ..failure })
        }
        outcome => outcome.map(|()| output),
    }
}

pub(crate) async fn exchange_with(
    process: Process,
    input: String,
    name: &str,
    mask: &Mask,
    mut sink: impl FnMut(&[u8]),
) -> Result<(), Failure> {
    let Process { mut stdin, stdout, handle } = process;
    // A program is free not to read its input.
    let feed = async move { stdin.write_all(input.as_bytes()).await };
    let _feeding = AbortOnDropHandle::new(tokio::spawn(feed));

    let mut bytes = 0;
    let collect = |chunk: &[u8]| {
        sink(chunk);
        bytes += chunk.len();
        if bytes > MAX_OUTPUT_BYTES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    match read_until_exit(stdout, handle.ended(), collect).await {
        None => Err(Failure::passing(format!("{name} wrote more than a result's limit of 16 MiB"))),
        Some(ended) if ended.exit != Exit::Code(0) => Err(ended.failure(name, mask)),
        Some(_) => Ok(()),
    }
}

/// Lets a process act for a task, until the grant is dropped.
pub(crate) fn entrust(
    host: &Host,
    launch: &mut Launch,
    task: &Task,
    link: &Link,
) -> Result<Grant, Failure> {
    let grant = host.grant(link)?;
    let variables = [
        ("SKEP_RUN", &task.run),
        ("SKEP_STEP", &task.step),
        ("SKEP_TASK", &task.address),
        ("SKEP_ATTEMPT", &task.attempt.to_string()),
        ("SKEP_IDEMPOTENCY_KEY", &task.capsule.idempotency_key),
        (SOCKET_VARIABLE, &grant.address),
        (TOKEN_VARIABLE, &grant.token),
    ];
    launch.env.extend(variables.map(|(name, value)| (name.to_owned(), value.clone())));
    Ok(grant)
}

fn read(format: file::Output, output: Vec<u8>, mask: &Mask) -> Result<Value, String> {
    let text = String::from_utf8(output).map_err(|why| format!("is not text: {why}"))?;
    match format {
        file::Output::Text => {
            let line = text.strip_suffix('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
            Ok(line.unwrap_or(&text).into())
        }
        file::Output::Json if text.trim().is_empty() => Ok(Value::Null),
        file::Output::Json => json::read(&text).map_err(|why| {
            let start = mask.excerpt(text.as_bytes());
            format!("is not one JSON value ({why}); for plain text set `output: text`. It starts: {start}")
        }),
    }
}
