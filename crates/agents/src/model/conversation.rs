//! A conversation that survives a crash.

use std::sync::Arc;

use skep_models::{Prompt, Reply, Turn};
use skep_protocol::Failure;

use crate::{Chat, Link, Query};

/// Journals each reply once, and nothing else. A later attempt builds the same conversation from
/// the journaled replies, and calls the model only when they run out.
pub struct Conversation<'a> {
    client: Arc<Chat>,
    prompt: Prompt,
    journaled: &'a [Arc<Reply>],
    link: &'a Link,
}

impl<'a> Conversation<'a> {
    pub fn new(
        client: Arc<Chat>,
        prompt: Prompt,
        journaled: &'a [Arc<Reply>],
        link: &'a Link,
    ) -> Self {
        Self { client, prompt, journaled, link }
    }

    /// Whether the next reply comes from the journal.
    pub fn is_replaying(&self) -> bool {
        !self.journaled.is_empty()
    }

    /// The model's next reply, which becomes part of the conversation.
    pub async fn reply(&mut self) -> Result<Arc<Reply>, Failure> {
        let reply = if let Some(reply) = self.journaled.split_off_first() {
            reply.clone()
        } else {
            self.link.ask(Query::MayCallModel).await?;
            let reply = Arc::new(self.client.reply(&self.prompt).await?);
            self.link.ask(Query::Replied(reply.clone())).await?;
            reply
        };
        self.add(Turn::Model(reply.clone()));
        Ok(reply)
    }

    pub fn add(&mut self, turn: Turn) {
        self.prompt.turns.push(turn);
    }
}
