//! What a user says of a model.

use std::time::Duration;

use serde_json::{Map, Value};
use skep_swarm::file::{Effort, Provider};

/// A model's declaration, with the environment filled in.
#[derive(Clone)]
pub struct Settings {
    pub provider: Provider,
    pub name: String,
    pub base_url: Option<String>,
    pub key: Option<String>,
    /// These replace skep's own headers of the same names.
    pub headers: Vec<(String, String)>,
    /// These are merged into the body of each request, where null removes a field.
    pub params: Map<String, Value>,
    pub effort: Option<Effort>,
    pub temperature: Option<f64>,
    /// Asks for a temperature of 0, unless the model refuses one.
    pub is_steady: bool,
    pub max_tokens: Option<u32>,
    /// A request is given up when the server has sent nothing for so long.
    pub idle: Duration,
}

impl Settings {
    pub(crate) fn server(&self) -> &str {
        self.base_url.as_deref().unwrap_or(match self.provider {
            Provider::Openai => "https://api.openai.com/v1",
            Provider::Anthropic => "https://api.anthropic.com",
            Provider::Gemini => "https://generativelanguage.googleapis.com",
            Provider::Ollama => "http://localhost:11434",
        })
    }

    /// The provider's own server, with every default.
    pub fn new(provider: Provider, name: String) -> Self {
        Self {
            provider,
            name,
            base_url: None,
            key: None,
            headers: Vec::new(),
            params: Map::new(),
            effort: None,
            temperature: None,
            is_steady: false,
            max_tokens: None,
            idle: skep_swarm::Model::DEFAULT_IDLE,
        }
    }
}
