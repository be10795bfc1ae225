//! Chat models and embedding models, as they are written.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use skep_protocol::HARNESSES;

use crate::Period;

/// As a provider, `gemini` is the API.
const GEMINI_CLI: &str = "gemini-cli";

/// The API that a model is reached through.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    /// OpenAI, or any server that is compatible with it.
    Openai,
    Anthropic,
    Gemini,
    Ollama,
}

impl Provider {
    /// The variable in which its users keep the key to its own server.
    pub fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::Openai => Some("OPENAI_API_KEY"),
            Self::Anthropic => Some("ANTHROPIC_API_KEY"),
            Self::Gemini => Some("GEMINI_API_KEY"),
            Self::Ollama => None,
        }
    }
}

/// What answers for a model: an API, or a coding harness that is logged in.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Api(Provider),
    Harness(&'static str),
}

impl Backend {
    fn names() -> Vec<&'static str> {
        let apis = ["openai", "anthropic", "ollama"];
        apis.into_iter().chain(HARNESSES).chain([GEMINI_CLI]).collect()
    }
}

impl<'de> Deserialize<'de> for Backend {
    fn deserialize<D: Deserializer<'de>>(name: D) -> Result<Self, D::Error> {
        String::deserialize(name)?.parse().map_err(serde::de::Error::custom)
    }
}

impl std::str::FromStr for Backend {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let plain = if name == GEMINI_CLI { "gemini" } else { name };
        let harness = HARNESSES.into_iter().find(|known| *known == plain).map(Self::Harness);
        let api = serde_json::from_value(name.into()).ok().map(Self::Api);
        api.or(harness).ok_or_else(|| crate::unknown("provider", name, Self::names()))
    }
}

/// How hard a model thinks. Not every model has every level.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    Max,
}

/// An amount of US dollars.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
pub struct Dollars(pub f64);

impl TryFrom<f64> for Dollars {
    type Error = &'static str;

    fn try_from(amount: f64) -> Result<Self, Self::Error> {
        (0.0..=1e9)
            .contains(&amount)
            .then_some(Self(amount))
            .ok_or("an amount of dollars is from 0 to 1,000,000,000")
    }
}

/// What a million tokens cost, in dollars.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Dollars,
    /// For input that is read from the cache. Default: as `input`.
    pub cached: Option<Dollars>,
    /// For input that is written to the cache. Default: as `input`.
    pub cache_write: Option<Dollars>,
    pub output: Dollars,
}

/// A chat model.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct ModelFields {
    /// An API (`openai` is any compatible server), or a coding harness that is logged in.
    #[schemars(with = "String", extend("enum" = Backend::names()))]
    pub(crate) provider: Backend,
    /// The provider's name for the model. A harness has a default.
    pub(crate) name: Option<String>,
    /// The server, if it is not the provider's own.
    pub(crate) base_url: Option<String>,
    /// The environment variable that holds the key.
    pub(crate) key_env: Option<String>,
    pub(crate) temperature: Option<f64>,
    /// The longest reply, in tokens.
    pub(crate) max_tokens: Option<u32>,
    pub(crate) effort: Option<Effort>,
    /// Headers for every request.
    #[serde(default)]
    pub(crate) headers: IndexMap<String, Value>,
    /// Fields that are merged into the body of every request, as the provider spells them. Null removes one.
    #[serde(default)]
    pub(crate) params: Map<String, Value>,
    /// How long its server may send nothing before a request is made again. Default: 5m.
    pub(crate) idle: Option<Period>,
    /// Default: from a table of public prices, or as a harness reports.
    pub(crate) price: Option<Price>,
    /// How many tokens a prompt may have before its oldest part is summed up. Default: 64,000, and 3,000 for Ollama.
    pub(crate) budget: Option<u32>,
    /// Nothing private is sent to it, by an agent, a plan or a summary. Default: true, unless its server is on this machine.
    pub(crate) external: Option<bool>,
}

/// Where a search takes meaning from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum EmbeddingProvider {
    /// Search by words alone.
    None,
    /// all-MiniLM-L6-v2, or the model in `folder`, on this machine.
    Local,
    /// OpenAI, or any server that is compatible with it.
    Openai,
    Gemini,
    Ollama,
}

#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "it only describes the field")]
pub(super) enum EmbeddingSetting {
    Provider(EmbeddingProvider),
    Fields(EmbeddingFields),
}

/// An embedding model.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct EmbeddingFields {
    pub(crate) provider: EmbeddingProvider,
    /// Where a local BERT model's config.json, tokenizer.json and model.safetensors are.
    pub(crate) folder: Option<String>,
    /// The provider's name for the model.
    pub(crate) name: Option<String>,
    /// The server, if it is not the provider's own.
    pub(crate) base_url: Option<String>,
    /// The environment variable that holds the key.
    pub(crate) key_env: Option<String>,
    /// Nothing private is sent to it. Such entries and queries go by their words alone. Default: true, unless its server is on this machine.
    pub(crate) external: Option<bool>,
}
