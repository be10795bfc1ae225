//! Tells a webhook of each new question, so that it reaches a chat or a phone.
//!
//! The store counts how many of a run's questions have been told, so none is missed across a restart,
//! whichever process asked it. One that was sent just before a crash is sent again, with the same id.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use reqwest::StatusCode;
use serde_json::json;
use skep_engine::view::Question;
use skep_engine::{Error, Run};
use skep_protocol::{Taint, text, value};
use skep_store::Topic;
use tokio::time::sleep;
use url::Url;

use crate::api::{Asked, sign};
use crate::{Served, Server};

const PATIENCE: Duration = Duration::from_secs(15);
const FIRST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(300);
const TEXT_BYTES: usize = 2500;

pub struct Announcer {
    url: Url,
    secret: String,
    client: reqwest::Client,
}

impl Announcer {
    pub fn new(url: Url, secret: String) -> Result<Self, String> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err("--announce takes an http:// or https:// address".into());
        }
        let client = skep_models::http_client(url.as_str()).map_err(|why| why.to_string())?;
        Ok(Self { url, secret, client })
    }

    async fn send(&self, served: &Served, run: &Run, mut question: Question) -> Result<()> {
        if question.private.is_some() {
            (question.question, question.call, question.schema) =
                (Taint::WITHHELD.into(), None, None);
        }
        let id = format!("msg_{}", &value::digest((&run.opening().nonce, question.number))[..32]);
        // Chats show this field, and would take these three signs for a link or a mention.
        let words = format!(
            "{} asks, in the run {}: {}",
            served.handle,
            run.id(),
            text::head(&question.question, TEXT_BYTES)
        );
        let words = words.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let body = json!({
            "type": "question.asked",
            "timestamp": question.since,
            "text": words,
            "data": Asked::new(run.id(), &served.handle, question),
        });
        let (body, time) = (body.to_string(), Timestamp::now().as_second());
        let request = self
            .client
            .post(self.url.clone())
            .timeout(PATIENCE)
            .header("content-type", "application/json")
            .header("webhook-signature", sign(&self.secret, &id, time, body.as_bytes()))
            .header("webhook-timestamp", time)
            .header("webhook-id", id);
        // The address may hold a key.
        match request
            .body(body)
            .send()
            .await
            .map_err(|why| anyhow!(text::root_cause(&why.without_url())))?
            .status()
        {
            status if status.is_success() => {}
            // It would refuse this question each time, and hold up all the others.
            status @ (StatusCode::PAYLOAD_TOO_LARGE
            | StatusCode::UNPROCESSABLE_ENTITY
            | StatusCode::BAD_REQUEST) => {
                tracing::warn!(run = %run.id(), "a question of {} is not announced: the webhook answers {status}", run.id());
            }
            status => bail!("the webhook answers {status}"),
        }
        Ok(())
    }
}

impl Server {
    pub(crate) async fn announce_questions(&self) {
        let Some(announcer) = &self.settings.announcer else { return };
        let (mut questions, mut rest) = (self.store().watch(Topic::Questions), FIRST_REST);
        loop {
            match self.announce_new_questions(announcer).await {
                Ok(()) => {
                    rest = FIRST_REST;
                    questions.changed().await;
                }
                Err(why) => {
                    tracing::warn!(
                        "cannot announce a question, and tries again in {} s: {why}",
                        rest.as_secs()
                    );
                    sleep(rest).await;
                    rest = LONGEST_REST.min(rest * 2);
                }
            }
        }
    }

    async fn announce_new_questions(&self, announcer: &Announcer) -> Result<()> {
        for served in self.swarms() {
            let swarm = &served.swarm().name;
            while !self.store().unannounced(swarm).await?.is_empty() {
                // Another node may have announced them by the time that this one has the duty.
                let _duty = self.host().take_duty(&format!("announcing for {swarm}")).await?;
                for (id, announced) in self.store().unannounced(swarm).await? {
                    let run = match self.runs().load(&id).await {
                        Ok(run) => run,
                        Err(why @ (Error::Newer { .. } | Error::Unreadable { .. })) => {
                            tracing::warn!(run = %id, "its questions are not announced: {why}");
                            self.store().mark_announced(&id, announced + 1).await?;
                            continue;
                        }
                        Err(why) => return Err(why.into()),
                    };
                    let mut open = self.runs().unanswered(&run).await?;
                    open.sort_by_key(|question| question.number);
                    for question in open.into_iter().filter(|question| question.number > announced)
                    {
                        let number = question.number;
                        announcer.send(&served, &run, question).await?;
                        self.store().mark_announced(&id, number).await?;
                    }
                    self.store().mark_announced(&id, run.questions_asked()).await?;
                }
            }
        }
        Ok(())
    }
}
