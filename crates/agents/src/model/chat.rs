//! What answers a prompt: a provider's API, or a coding harness that is logged in.

use std::sync::Arc;

use skep_harness::{Harness, Transcript};
use skep_models::{Client, Part, Prompt, Reply, Tokens, Turn};
use skep_protocol::Failure;
use tempfile::TempDir;

use crate::command::exchange_with;
use crate::process::Launch;
use crate::{AGENT_VARIABLE, Host, Mask};

/// One of a swarm's models.
pub struct Chat(Means);

enum Means {
    Api(Box<Client>),
    Harness { harness: &'static Harness, model: Option<String>, host: Arc<Host>, mask: Arc<Mask> },
}

impl Chat {
    pub(crate) fn api(client: Client) -> Self {
        Self(Means::Api(client.into()))
    }

    pub(crate) fn harness(
        harness: &'static Harness,
        model: Option<String>,
        host: Arc<Host>,
        mask: Arc<Mask>,
    ) -> Self {
        Self(Means::Harness { harness, model, host, mask })
    }

    pub(crate) async fn reply(&self, prompt: &Prompt) -> Result<Reply, Failure> {
        let (harness, model, host, mask) = match &self.0 {
            Means::Api(client) => return client.chat(prompt).await,
            Means::Harness { harness, model, host, mask } => (*harness, model, host, mask),
        };
        // In an empty folder, no project's settings or instructions come into the answer.
        let folder = TempDir::with_prefix("skep-").map_err(Failure::passing)?;
        let (start, mut env) = (harness.as_model(model.as_deref()), host.environment.inherited());
        env.extend(host.environment.for_harness(harness).chain(start.variables));
        env.insert(AGENT_VARIABLE.into(), harness.name.into());
        let launch = Launch { argv: start.argv, env, folder: folder.path().into() };
        let (name, mut transcript) = (format!("`{}`", harness.name), Transcript::new(harness));
        let process = host.spawn_as(harness.name, mask, launch)?;
        let ended =
            exchange_with(process, as_text(prompt), &name, mask, |chunk| transcript.take(chunk))
                .await;
        let outcome = transcript.finish();
        // A harness says on standard output that it is not logged in.
        let said = outcome.error.clone().or(ended.is_err().then(|| outcome.text.clone()));
        if let Some(why) = said.filter(|it| !it.is_empty()) {
            return Err(Failure::passing(format!(
                "{name} failed: {}",
                mask.excerpt(why.as_bytes())
            )));
        }
        let tokens = Tokens { input: outcome.input_tokens, output: outcome.output_tokens };
        let flaw = outcome.text.is_empty().then(|| "it has no text".into());
        ended.map(|()| Reply { parts: vec![Part::Text(outcome.text)], tokens, flaw })
    }
}

/// The whole conversation as one task, since each reply is a session of its own.
fn as_text(prompt: &Prompt) -> String {
    let turns = prompt.turns.iter().filter_map(|turn| match turn {
        Turn::User(text) => Some(text.clone()),
        Turn::Model(reply) => Some(format!("You replied:\n{}", reply.text())),
        Turn::Results(_) => None,
    });
    let last = "Reply in text, and use no tool.".to_owned();
    Vec::from_iter(prompt.system.clone().into_iter().chain(turns).chain([last])).join("\n\n")
}
