//! A conversation that survives a crash, and stays within its model's budget.

use std::sync::Arc;

use skep_models::{Prompt, Reply, Tool, Turn};
use skep_protocol::Failure;

use crate::chat::Audience;
use crate::spending::ModelCall;
use crate::{Chat, Link};

/// Journals each reply once, and nothing else. A later attempt builds the same conversation from
/// the journaled replies, and calls the model only when they run out.
pub struct Conversation<'a> {
    client: Arc<Chat>,
    prompt: Prompt,
    /// How many turns set the task. They are never summed up.
    opening: usize,
    journaled: &'a [Arc<Reply>],
    link: &'a Link,
    /// Whether its replies are for people, who may watch them being written.
    pub is_watched: bool,
}

impl<'a> Conversation<'a> {
    pub fn new(
        client: Arc<Chat>,
        prompt: Prompt,
        journaled: &'a [Arc<Reply>],
        link: &'a Link,
    ) -> Self {
        Self { client, opening: prompt.turns.len(), prompt, journaled, link, is_watched: true }
    }

    /// Whether the next reply comes from the journal.
    pub(super) fn is_replaying(&self) -> bool {
        !self.journaled.is_empty()
    }

    /// The model's next reply, which becomes part of the conversation.
    pub async fn reply(&mut self) -> Result<Arc<Reply>, Failure> {
        let reply = match self.journaled.split_off_first() {
            Some(reply) => reply.clone(),
            None => self.ask(&self.prompt, self.is_watched, Ok).await?,
        };
        self.add(Turn::Model(reply.clone()));
        Ok(reply)
    }

    pub fn add(&mut self, turn: Turn) {
        self.prompt.turns.push(turn);
    }

    /// Most servers cannot both call tools and hold a reply to a schema.
    pub(super) fn offer(&mut self, tools: Vec<Tool>) {
        self.prompt.schema.take_if(|_| !tools.is_empty());
        self.prompt.tools = tools;
    }

    /// If the prompt is over the budget, puts a summary after `preface` in the place of the oldest
    /// turns, and returns those as text.
    pub async fn make_room(&mut self, preface: &str) -> Result<Option<String>, Failure> {
        // The journal decides for a replay, whose tools may be described in other words by now.
        let count = self.journaled.first().map_or_else(|| self.excess(), |next| next.sums_up);
        let Some(count) = count else { return Ok(None) };
        let oldest = self.opening..self.prompt.turns.len().min(self.opening + count);
        let original =
            Vec::from_iter(self.prompt.turns[oldest.clone()].iter().map(Turn::transcript))
                .join("\n\n");
        let summary = match self.journaled.split_off_first() {
            Some(summary) => summary.clone(),
            None => {
                let summary =
                    |reply| Ok(Reply { sums_up: Some(count), ..self.client.as_summary(reply)? });
                self.ask(&self.client.summary_prompt(&original), false, summary).await?
            }
        };
        self.prompt.turns.splice(oldest, [Turn::User(format!("{preface}\n\n{}", summary.text()))]);
        Ok(Some(original))
    }

    /// How many turns must go so that half the budget is free. A call stays with its results.
    fn excess(&self) -> Option<usize> {
        let (turns, budget) = (&self.prompt.turns[self.opening..], self.client.budget);
        let mut tokens = Some(self.prompt.tokens()).filter(|tokens| *tokens > budget)?;
        let mut count = None;
        for (at, turn) in turns.iter().enumerate() {
            if at > 1 && matches!(turn, Turn::Model(_)) {
                count = Some(at);
                if tokens <= budget / 2 {
                    break;
                }
            }
            tokens -= turn.tokens();
        }
        count
    }

    /// Calls the model within the run's limits, and journals what `finish` makes of its reply.
    async fn ask(
        &self,
        prompt: &Prompt,
        hears_text: bool,
        finish: impl FnOnce(Reply) -> Result<Reply, Failure>,
    ) -> Result<Arc<Reply>, Failure> {
        let call = ModelCall::begin(self.link, self.client.most(prompt)).await?;
        let reply = self.client.reply(prompt, Audience { call: Some(&call), hears_text }).await?;
        let (tokens, cost) = (reply.tokens, reply.cost);
        match finish(reply).map(Arc::new) {
            Ok(reply) => Ok(call.replied(reply.clone()).await.map(|()| reply)?),
            Err(why) => Err(call.spent(tokens, Some(cost)).await.map(|()| why)?),
        }
    }
}
