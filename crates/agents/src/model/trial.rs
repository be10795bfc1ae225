//! Tries a user's real model with each thing that skep asks of one, for `skep doctor --model`.

use std::sync::Arc;
use std::time::Instant;

use serde_json::json;
use skep_harness::doctor::Finding;
use skep_models::{Prompt, Reply, Tool, Turn};
use skep_protocol::text;
use skep_swarm::Schema;

use super::read_answer;
use crate::{Chat, Roster};

/// What works of the main swarm's model of this name.
pub async fn try_model(roster: &Roster, name: &str) -> Vec<Finding> {
    let finding = |what: &str, outcome: Result<String, String>| match outcome {
        Ok(detail) => Finding::sound(format!("{what}: {}", roster.mask.text(&detail))),
        Err(why) => Finding::fault(format!("{what}: {}", roster.mask.text(&why))),
    };
    let model = match roster.model(roster.bundle.main_index(), name) {
        Ok(model) => model,
        Err(why) => return vec![finding("Its settings", Err(why.message))],
    };
    let plain = plain_reply(&model).await;
    // The rest would only fail in the same way.
    if plain.is_err() {
        return vec![finding("A plain reply", plain)];
    }
    let mut findings =
        vec![finding("A plain reply", plain), finding("A schema", reply_to_schema(&model).await)];
    findings.push(match model.calls_tools() {
        true => finding("A tool loop", tool_loop(&model).await),
        false => Finding::limit("A tool loop: a harness that serves as a model calls no tools"),
    });
    findings.extend(model.wire().map(|wire| Finding::sound(format!("It speaks {wire}"))));
    findings
}

fn asking(question: &str) -> Prompt {
    Prompt { turns: vec![Turn::User(question.into())], ..Prompt::default() }
}

async fn ask(model: &Chat, prompt: &Prompt) -> Result<Reply, String> {
    let reply = model.reply(prompt, Default::default()).await.map_err(|why| why.message)?;
    reply.flaw.clone().map_or(Ok(reply), Err)
}

async fn plain_reply(model: &Chat) -> Result<String, String> {
    let began = Instant::now();
    let tokens = ask(model, &asking("Reply with the one word: ready")).await?.tokens;
    let counted = match tokens.total() {
        0 => "but it counts no tokens, so `limits.tokens` cannot bound it".into(),
        _ => format!("with {} tokens in and {} out", tokens.input, tokens.output),
    };
    Ok(format!("it came in {:.1} s, {counted}", began.elapsed().as_secs_f64()))
}

async fn reply_to_schema(model: &Chat) -> Result<String, String> {
    let fields = json!({ "sum": { "type": "integer" }, "remark": { "type": "string" } });
    let schema = json!({ "type": "object", "properties": fields, "required": ["sum"] });
    let question = format!("What is 2 + 3? Reply only with JSON that fits this schema: {schema}");
    let reply = ask(model, &Prompt { schema: Some(schema.clone()), ..asking(&question) }).await?;
    let answer = read_answer(&reply.text(), &Schema::new(schema).map_err(|why| why.to_string())?);
    answer
        .map(|_| "its answer fits".into())
        .map_err(|why| format!("its answer cannot be used, since {why}"))
}

async fn tool_loop(model: &Chat) -> Result<String, String> {
    let schema = json!({ "type": "object", "properties": { "item": { "type": "string" } }, "required": ["item"] });
    let tool = Tool {
        name: "count_stock".into(),
        description: Some("Says how many of an item are in stock.".into()),
        schema,
    };
    let question = "How many lamps are in stock? Call count_stock, and then tell me the number.";
    let mut prompt = Prompt { tools: vec![tool], ..asking(question) };
    let first = Arc::new(ask(model, &prompt).await?);
    let results = Vec::from_iter(first.calls().map(|call| (call.clone(), "731".to_owned())));
    if results.is_empty() {
        return Err(format!("it called no tool, and said: {}", text::one_line(&first.text(), 200)));
    }
    prompt.turns.extend([Turn::Model(first), Turn::Results(results)]);
    let answer = ask(model, &prompt)
        .await
        .map_err(|why| format!("it called the tool, and then: {why}"))?
        .text();
    match answer.contains("731") {
        true => Ok("it called the tool, and used its result".into()),
        false => Err(format!(
            "it called the tool, and did not use its result: {}",
            text::one_line(&answer, 200)
        )),
    }
}
