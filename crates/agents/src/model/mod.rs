//! `model`: a model with instructions, which calls tools until it has an answer.

mod chat;
mod conversation;
mod toolbox;

use async_trait::async_trait;
use serde_json::{Value, json};
use skep_models::{Part, Prompt, Reply, Turn};
use skep_protocol::{Call, Failure};
use skep_swarm::{Schema, Template};

pub use self::chat::Chat;
pub use self::conversation::Conversation;
use self::toolbox::Toolbox;
use crate::roster::{Performer, Seat};
use crate::{Link, Output, Task};

/// How many unusable replies in a row end an attempt.
const MAX_SLIPS: u32 = 3;

pub(crate) struct ModelAgent {
    pub(crate) model: String,
    pub(crate) instructions: Option<Template>,
    pub(crate) max_turns: u32,
}

#[async_trait]
impl Performer for ModelAgent {
    async fn perform(&self, seat: Seat<'_>, task: &Task, link: &Link) -> Result<Output, Failure> {
        let (name, schema) = (&seat.agent.name, seat.agent.output_schema.as_ref());
        let toolbox = Toolbox::gather(seat, task.swarm).await?;
        let prompt = Prompt {
            system: preamble(seat, self.instructions.as_ref(), &task.call)?,
            turns: vec![Turn::User(question(&task.call))],
            // Most servers cannot both call tools and hold a reply to a schema, and providers hold
            // it only to an object. The reply is checked here in any case.
            schema: (schema.map(Schema::json).cloned())
                .filter(|schema| toolbox.is_empty() && schema["type"] == "object"),
            tools: toolbox.tools(),
        };
        let client = seat.roster.model(task.swarm, &self.model)?;
        let mut conversation = Conversation::new(client, prompt, &task.replies, link);
        let mut slips = 0;
        for turn in 0..self.max_turns {
            let fresh = !conversation.is_replaying();
            let reply = conversation.reply().await?;
            let slip = if reply.calls().next().is_some() {
                let (results, slip) = toolbox.call(turn, &reply, link).await?;
                conversation.add(Turn::Results(results));
                slip
            } else {
                let why = match answer(&reply, schema) {
                    Ok(value) => return Ok(Output::new(value)),
                    Err(why) => why,
                };
                conversation
                    .add(Turn::User(format!("That reply cannot be used: {why}\nReply again.")));
                Some(why)
            };
            slips = if slip.is_some() && fresh { slips + 1 } else { 0 };
            if let (MAX_SLIPS, Some(why)) = (slips, slip) {
                let why =
                    format!("`{name}` gave {MAX_SLIPS} unusable replies in a row; the last: {why}");
                return Err(Failure::passing(why));
            }
        }
        Err(Failure::lasting(format!(
            "`{name}` had no answer after {} turns (`max_turns`)",
            self.max_turns
        )))
    }
}

/// An agent's instructions, and the form that its answer must have.
pub(crate) fn preamble(
    seat: Seat<'_>,
    instructions: Option<&Template>,
    call: &Call,
) -> Result<Option<String>, Failure> {
    let instructions =
        instructions.map(|text| seat.roster.host.environment.render(text, Some(call)));
    let format = seat.agent.output_schema.as_ref().map(|schema| {
        format!("Your final reply is only a JSON value that fits this schema: {}", schema.json())
    });
    let parts: Vec<_> = instructions.transpose()?.into_iter().chain(format).collect();
    Ok((!parts.is_empty()).then(|| parts.join("\n\n")))
}

/// The task in words, and then its arguments.
pub(crate) fn question(call: &Call) -> String {
    match &call.task {
        Some(task) if *call.args == json!({}) => task.clone(),
        Some(task) => format!("{task}\n\n{}", call.args),
        None => call.args.to_string(),
    }
}

fn answer(reply: &Reply, schema: Option<&Schema>) -> Result<Value, String> {
    if let Some(flaw) = &reply.flaw {
        return Err(flaw.clone());
    }
    schema.map_or_else(|| Ok(reply.text().into()), |schema| read_answer(&reply.text(), schema))
}

/// The value in a model's words. An error is in words for the model.
pub fn read_answer(text: &str, schema: &Schema) -> Result<Value, String> {
    let reply = Reply { parts: vec![Part::Text(text.into())], ..Reply::default() };
    let value = match serde_json::from_str(&reply.json_text()) {
        Ok(value) => value,
        Err(_) if schema.json()["type"] == "string" => text.trim().into(),
        Err(why) => return Err(format!("it is not JSON ({why})")),
    };
    schema.check(&value).map_err(|why| format!("it does not fit the schema: {why}"))?;
    Ok(value)
}
