//! `command`: one process for each task.

use std::ops::ControlFlow;

use async_trait::async_trait;
use serde_json::Value;
use skep_protocol::Failure;
use skep_protocol::value::MAX_BYTES;
use skep_swarm::{Template, file};
use tokio::io::AsyncWriteExt;
use tokio_util::task::AbortOnDropHandle;

use crate::process::{Exit, Process, read_until_exit};
use crate::roster::{Performer, Seat};
use crate::socket::{SOCKET_VARIABLE, TOKEN_VARIABLE};
use crate::{Link, Mask, Output, Task};

/// Room for a value of the largest size with indentation and escapes.
const MAX_OUTPUT_BYTES: usize = 4 * MAX_BYTES;

pub(crate) struct Command {
    pub(crate) argv: Vec<Template>,
    pub(crate) output: file::Output,
}

#[async_trait]
impl Performer for Command {
    async fn perform(&self, seat: Seat<'_>, task: &Task, link: &Link) -> Result<Output, Failure> {
        let (host, mask) = (&seat.roster.host, &seat.roster.mask);
        let mut launch = host.launch(seat.agent, &self.argv, seat.folder, Some(&task.call))?;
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
        let Process { mut stdin, stdout, handle } = host.spawn(seat, launch)?;

        // A program is free not to read its input.
        let input = format!("{}\n", task.call.args);
        let feed = async move { stdin.write_all(input.as_bytes()).await };
        let _feeding = AbortOnDropHandle::new(tokio::spawn(feed));

        let mut output = Vec::new();
        let collect = |chunk: &[u8]| {
            output.extend_from_slice(chunk);
            if output.len() > MAX_OUTPUT_BYTES {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let name = format!("`{}`", seat.agent.name);
        match read_until_exit(stdout, handle.ended(), collect).await {
            None => {
                Err(Failure::passing(format!("{name} wrote more than a result's limit of 16 MiB")))
            }
            Some(ended) if ended.exit != Exit::Code(0) => Err(ended.failure(&name, mask)),
            Some(_) => read(self.output, output, mask)
                .map(Output::new)
                .map_err(|why| Failure::passing(format!("the output of {name} {why}"))),
        }
    }
}

fn read(format: file::Output, output: Vec<u8>, mask: &Mask) -> Result<Value, String> {
    let text = String::from_utf8(output).map_err(|why| format!("is not text: {why}"))?;
    match format {
        file::Output::Text => {
            let line = text.strip_suffix('\n').map(|line| line.strip_suffix('\r').unwrap_or(line));
            Ok(line.unwrap_or(&text).into())
        }
        file::Output::Json if text.trim().is_empty() => Ok(Value::Null),
        file::Output::Json => serde_json::from_str(&text).map_err(|why| {
            let start = mask.excerpt(text.as_bytes());
            format!("is not one JSON value ({why}); for plain text set `output: text`. It starts: {start}")
        }),
    }
}
