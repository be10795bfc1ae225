//! One model of one provider.

use std::time::Duration;

use genai::adapter::AdapterKind;
use genai::chat::{ChatOptions, ChatRequest, JsonSpec, ReasoningEffort};
use genai::resolver::{AuthData, Endpoint};
use genai::{ModelIden, ServiceTarget, webc};
use serde_json::Value;
use skep_protocol::Failure;
use skep_protocol::text::root_cause;
use skep_swarm::file::Provider;

use crate::backoff::{Backoff, LONGEST_PAUSE, retry_after};
use crate::error::Kind;
use crate::{ModelError, Prompt, Reply, http_client, schema, wire};

const TRIES_WHEN_BUSY: u32 = 6;
const TRIES_WHEN_UNREACHABLE: u32 = 3;

/// A model's declaration, with the environment filled in.
#[derive(Clone)]
pub struct Settings {
    pub provider: Provider,
    pub name: String,
    pub base_url: Option<String>,
    pub key: Option<String>,
    /// How hard a reasoning model thinks: `low`, `medium`, `high` or `xhigh`.
    pub effort: Option<String>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u32>,
}

/// Calls one model. All who share a client share its back-off.
pub struct Client {
    genai: genai::Client,
    target: ServiceTarget,
    options: ChatOptions,
    backoff: Backoff,
}

/// What to do about a failed request.
enum Setback {
    Retry { why: String, tries: u32, asked: Option<Duration> },
    GiveUp(ModelError),
}

impl From<genai::Error> for Setback {
    fn from(error: genai::Error) -> Self {
        match error {
            genai::Error::WebModelCall { webc_error, .. } => setback(webc_error),
            other => Self::GiveUp(Failure::lasting(other).into()),
        }
    }
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self, Failure> {
        let (adapter, home) = match settings.provider {
            Provider::Openai => (AdapterKind::OpenAI, "https://api.openai.com/v1"),
            Provider::Anthropic => (AdapterKind::Anthropic, "https://api.anthropic.com/v1"),
            Provider::Gemini => {
                (AdapterKind::Gemini, "https://generativelanguage.googleapis.com/v1beta")
            }
            // genai's own adapter for Ollama drops JSON schemas.
            Provider::Ollama => (AdapterKind::OpenAI, "http://localhost:11434/v1"),
        };
        let given = settings.base_url.as_deref().unwrap_or(home);
        let http = http_client(given).map_err(Failure::lasting)?;
        let mut url = reqwest::Url::parse(given).map_err(Failure::lasting)?;
        // These providers' own tools take the address without the version.
        let version = match (settings.provider, url.path()) {
            (Provider::Anthropic | Provider::Ollama, "/") => "/v1",
            (Provider::Gemini, "/") => "/v1beta",
            _ => "",
        };
        url.set_path(&format!("{}{version}/", url.path().trim_end_matches('/')));
        let mut options = ChatOptions::default().with_capture_raw_body(true);
        options.reasoning_effort =
            settings.effort.as_deref().and_then(ReasoningEffort::from_keyword);
        options.temperature = settings.temperature;
        options.max_tokens = settings.max_tokens;
        Ok(Self {
            genai: genai::Client::builder().with_reqwest(http).build().map_err(Failure::lasting)?,
            target: ServiceTarget {
                endpoint: Endpoint::from_owned(url.as_str()),
                // genai insists on a key. A server that needs none ignores this one.
                auth: AuthData::Key(settings.key.unwrap_or_else(|| "none".into())),
                model: ModelIden::new(adapter, settings.name),
            },
            options: options.with_normalize_reasoning_content(true),
            backoff: Backoff::default(),
        })
    }

    /// Asks the model once. A busy or unreachable server is tried again a few times. There is no
    /// timeout here: drop the future.
    pub async fn chat(&self, prompt: &Prompt) -> Result<Reply, ModelError> {
        let (mut target, mut options) = (self.target.clone(), self.options.clone());
        let mut request = wire::request(prompt);
        let schema = prompt.schema.clone().filter(schema::lists_every_field);
        options.response_format = schema.map(|schema| JsonSpec::new("result", schema).into());
        loop {
            let outcome = self.persist(|| self.exchange(prompt, &target, &request, &options)).await;
            let Err(ModelError { kind: Kind::Refused { status: 400, complaint: said }, .. }) =
                &outcome
            else {
                return outcome;
            };
            // What a model takes varies with its name, so its refusal is the only guide.
            let model = &mut target.model;
            if said.contains("/v1/responses") && model.adapter_kind == AdapterKind::OpenAI {
                model.adapter_kind = AdapterKind::OpenAIResp;
            } else if said.contains("thinking") && wire::drop_thinking(&mut request) {
                // Anthropic ties it to the tools and turns before it, which have changed.
            } else if options.response_format.take().is_none() {
                return outcome;
            }
        }
    }

    async fn exchange(
        &self,
        prompt: &Prompt,
        target: &ServiceTarget,
        request: &ChatRequest,
        options: &ChatOptions,
    ) -> Result<Reply, Setback> {
        match self.genai.exec_chat(target.clone(), request.clone(), Some(options)).await {
            Ok(response) => Ok(wire::reply(response, prompt)),
            Err(genai::Error::ChatResponseGeneration { response_body, .. }) => {
                wire::malformed_call(&response_body)
                    .ok_or_else(|| not_a_reply(&response_body.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// A vector for each text, with the same retries.
    pub async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>, ModelError> {
        self.persist(|| async {
            let mut given =
                self.genai.embed_batch(self.target.clone(), texts.to_vec(), None).await?.embeddings;
            if given.len() != texts.len() {
                let why = format!("it gave {} vectors for {} texts", given.len(), texts.len());
                return Err(Setback::GiveUp(Failure::passing(why).into()));
            }
            given.sort_by_key(|embedding| embedding.index);
            Ok(given.into_iter().map(|embedding| embedding.vector).collect())
        })
        .await
    }

    async fn persist<T, F: Future<Output = Result<T, Setback>>>(
        &self,
        request: impl Fn() -> F,
    ) -> Result<T, ModelError> {
        let mut failures = 0;
        loop {
            self.backoff.wait().await;
            let setback = match request().await {
                Ok(answer) => return Ok(answer),
                Err(setback) => setback,
            };
            failures += 1;
            match setback {
                Setback::Retry { tries, asked, .. } if failures < tries => {
                    // The provider's words may quote the key or the prompt, so they are left out.
                    let pause = self.backoff.pause(failures, asked);
                    tracing::info!(
                        failures,
                        ?pause,
                        "the model is busy or out of reach, and is tried again"
                    );
                }
                Setback::Retry { why, .. } => {
                    return Err(self.blame(
                        Failure::passing(format!("{why} (tried {failures} times)")).into(),
                    ));
                }
                Setback::GiveUp(failure) => return Err(self.blame(failure)),
            }
        }
    }

    fn blame(&self, ModelError { failure, kind }: ModelError) -> ModelError {
        let (model, url) = (&self.target.model.model_name, self.target.endpoint.base_url());
        let failure =
            Failure { message: format!("the model `{model}` at {url}: {failure}"), ..failure };
        ModelError { failure, kind }
    }
}

fn not_a_reply(body: &str) -> Setback {
    let why = format!("the answer is not a model's reply; check `base_url`: {}", complaint(body));
    Setback::GiveUp(ModelError { failure: Failure::passing(why), kind: Kind::NotAReply })
}

fn setback(error: webc::Error) -> Setback {
    match error {
        webc::Error::ResponseFailedStatus { status, body, headers } => {
            let why = format!("{status}: {}", complaint(&body));
            match retry_after(&headers).or_else(|| retry_delay(&body)) {
                _ if !matches!(status.as_u16(), 408 | 429 | 500..) => {
                    let kind =
                        Kind::Refused { status: status.as_u16(), complaint: complaint(&body) };
                    Setback::GiveUp(ModelError { failure: Failure::lasting(why), kind })
                }
                Some(long) if long > LONGEST_PAUSE => {
                    let why = format!("{why}; it asks to wait {} s", long.as_secs());
                    Setback::GiveUp(Failure::lasting(why).into())
                }
                asked => Setback::Retry { why, tries: TRIES_WHEN_BUSY, asked },
            }
        }
        webc::Error::Reqwest(error) => {
            let why = format!("cannot reach it: {}", root_cause(&error));
            Setback::Retry { why, tries: TRIES_WHEN_UNREACHABLE, asked: None }
        }
        webc::Error::ResponseFailedNotJson { body, .. } => {
            not_a_reply(&format!("its Content-Type is not JSON: {body}"))
        }
        webc::Error::ResponseFailedInvalidJson { body, .. } => not_a_reply(&body),
        other => Setback::GiveUp(Failure::passing(other).into()),
    }
}

/// All four providers put their words in `error.message`.
fn complaint(body: &str) -> String {
    let json = serde_json::from_str::<Value>(body).unwrap_or_default();
    json["error"]["message"].as_str().unwrap_or(body).to_owned()
}

/// Gemini's stand-in for `Retry-After`, such as `45.8s`.
fn retry_delay(body: &str) -> Option<Duration> {
    let json = serde_json::from_str::<Value>(body).ok()?;
    let delay = json["error"]["details"]
        .as_array()?
        .iter()
        .find_map(|detail| detail["retryDelay"].as_str())?;
    Duration::try_from_secs_f64(delay.strip_suffix('s')?.parse().ok()?).ok()
}
