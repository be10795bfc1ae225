//! `command`: one process for each task.

use async_trait::async_trait;
use serde_json::Value;
use skep_protocol::{Failure, json};
use skep_swarm::{Template, file};
use tempfile::TempDir;

use crate::exchange::exchange;
use crate::performer::{Declaration, Performer, TaskContext};
use crate::process::Launch;
use crate::socket::{Grant, SOCKET_VARIABLE, TOKEN_VARIABLE};
use crate::{Host, Link, Mask, Output, Task};

pub(crate) struct CommandAgent {
    pub(crate) argv: Vec<Template>,
    pub(crate) output: file::Output,
}

#[async_trait]
impl Performer for CommandAgent {
    async fn perform(&self, context: TaskContext<'_>) -> Result<Output, Failure> {
        let TaskContext { declaration, task, link } = context;
        let Declaration { host, mask, agent, folder, .. } = declaration;
        let scratch = agent.sandbox.as_ref().map(|_| host.scratch()).transpose()?;
        let own = scratch.as_ref().map_or("".as_ref(), TempDir::path);
        let mut launch = host.launch(agent, &self.argv, folder, Some(&task.call), own)?;
        let _grant = entrust(host, &mut launch, task, link)?;
        let (input, name) = (format!("{}\n", task.call.args), format!("`{}`", agent.name));
        let output = exchange(declaration.spawn(launch)?, input, &name, mask).await?;
        read(self.output, output, mask)
            .map(Output::new)
            .map_err(|why| Failure::passing(format!("the output of {name} {why}")))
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
