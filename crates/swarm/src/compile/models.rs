//! Checks `models` and `embeddings`.

use std::path::Path;

use serde_json::{Value, json};

use super::agents::{Compiler, Moment};
use super::checker::{Checker, is_identifier};
use crate::address::{is_local, is_written_local};
use crate::file::{Backend, EmbeddingFields, EmbeddingProvider, ModelFields, Provider};
use crate::problem::Trail;
use crate::{Embeddings, Model, Problems};

const DEFAULT_BUDGET: u32 = 64_000;
/// On most machines, Ollama cuts a prompt to 4,096 tokens without a word, and the reply needs room there too.
const OLLAMA_BUDGET: u32 = 3000;
/// The fields of a request that hold the conversation.
const OWN_PARAMS: [&str; 8] = [
    "model",
    "messages",
    "input",
    "contents",
    "system",
    "systemInstruction",
    "instructions",
    "tools",
];
const SMALLEST_BUDGET: u32 = 1000;

impl Compiler<'_> {
    pub(super) fn model(&mut self, name: &str, json: &Value) -> Option<Model> {
        let trail = Trail::of("models").to(name);
        let fields: ModelFields = self.checker.fields(json, &trail)?;
        let usual_key = match fields.provider {
            Backend::Api(_) if fields.name.is_none() => {
                return self.checker.refuse(&trail, "missing field `name`");
            }
            Backend::Api(provider) => provider.key_variable().filter(|_| fields.base_url.is_none()),
            Backend::Harness(_) => {
                let stray = [
                    ("base_url", fields.base_url.is_some()),
                    ("key_env", fields.key_env.is_some()),
                    ("temperature", fields.temperature.is_some()),
                    ("max_tokens", fields.max_tokens.is_some()),
                    ("effort", fields.effort.is_some()),
                    ("headers", !fields.headers.is_empty()),
                    ("params", !fields.params.is_empty()),
                    ("idle", fields.idle.is_some()),
                ];
                self.checker.forbid(&trail, "for a harness, which has its own settings", &stray);
                None
            }
        };
        let key_env = fields.key_env.or(usual_key.map(str::to_owned));
        check_key(self.checker, key_env.as_ref(), &trail);
        let budget = fields.budget.unwrap_or(match fields.provider {
            Backend::Api(Provider::Ollama) => OLLAMA_BUDGET,
            _ => DEFAULT_BUDGET,
        });
        if budget < SMALLEST_BUDGET {
            self.checker
                .report(&trail.to("budget"), format!("`budget` is at least {SMALLEST_BUDGET}"));
        }
        let own = OWN_PARAMS.map(|field| (field, fields.params.contains_key(field)));
        self.checker.forbid(&trail.to("params"), "here, since skep writes it", &own);
        let params = self.template(&fields.params.into(), &trail.to("params"), Moment::Start)?;
        self.variables.secret.extend(key_env.clone());
        self.variables.needed.extend(key_env.clone());
        let base_url =
            fields.base_url.and_then(|url| self.text(&url, &trail.to("base_url"), Moment::Start));
        let leaves_machine = match fields.provider {
            Backend::Api(provider) => {
                let name = fields.name.as_deref().unwrap_or_default();
                provider.leaves_machine(name, base_url.as_ref().map(is_written_local))
            }
            Backend::Harness(_) => true,
        };
        Some(Model {
            provider: fields.provider,
            name: fields.name.and_then(|name| self.text(&name, &trail.to("name"), Moment::Start)),
            base_url,
            key_env,
            temperature: fields.temperature,
            max_tokens: fields.max_tokens,
            effort: fields.effort,
            price: fields.price,
            headers: self.table(&fields.headers, &trail.to("headers"), Moment::Start),
            params,
            idle: fields.idle.map_or(Model::DEFAULT_IDLE, |idle| idle.0),
            budget: budget as usize,
            external: fields.external.unwrap_or(leaves_machine),
            variables: std::mem::take(&mut self.variables.current),
        })
    }
}

impl Provider {
    /// `is_server_local` is `None` for the provider's usual server.
    fn leaves_machine(self, model: &str, is_server_local: Option<bool>) -> bool {
        // A local Ollama passes the requests for these models on to its makers' service.
        let is_forwarded = model.ends_with(":cloud") || model.ends_with("-cloud");
        is_forwarded || !is_server_local.unwrap_or(self == Self::Ollama)
    }
}

fn check_key(checker: &mut Checker, variable: Option<&String>, trail: &Trail) {
    if variable.is_some_and(|name| is_identifier(name).is_err()) {
        let why = "`key_env` is the name of a variable, such as OPENAI_API_KEY";
        checker.report(&trail.to("key_env"), why);
    }
}

impl Embeddings {
    /// Reads what may stand under `embeddings` in a file that is in `folder`.
    pub fn read(json: &Value, folder: &Path) -> Result<Self, Problems> {
        Checker::run(|checker| embeddings(checker, json, folder, &Trail::default()))
    }
}

pub(super) fn embeddings(
    checker: &mut Checker,
    json: &Value,
    here: &Path,
    trail: &Trail,
) -> Option<Embeddings> {
    if json.to_string().contains("${{") {
        return checker.refuse(trail, "this is written out: it cannot hold `${{ }}`");
    }
    let spelled = if json.is_string() { &json!({ "provider": json }) } else { json };
    let EmbeddingFields { provider, folder, name, base_url, key_env, external } =
        checker.fields(spelled, trail)?;
    let is_built_in = provider == EmbeddingProvider::Local;
    let stray = [("folder", folder.is_some() && !is_built_in)];
    checker.forbid(trail, "unless the provider is `local`", &stray);
    let provider = match provider {
        EmbeddingProvider::Openai => Provider::Openai,
        EmbeddingProvider::Gemini => Provider::Gemini,
        EmbeddingProvider::Ollama => Provider::Ollama,
        EmbeddingProvider::None | EmbeddingProvider::Local => {
            let for_servers = [
                ("name", name.is_some()),
                ("base_url", base_url.is_some()),
                ("key_env", key_env.is_some()),
                ("external", external == Some(true)),
            ];
            checker.forbid(trail, "without a server", &for_servers);
            let local = || Embeddings::Local(folder.map(|folder| here.join(folder)));
            return Some(is_built_in.then(local).unwrap_or_default());
        }
    };
    check_key(checker, key_env.as_ref(), trail);
    let usual_key = provider.key_variable().filter(|_| base_url.is_none());
    let name = checker.accept(trail, name.ok_or("missing field `name`"))?;
    let external = external
        .unwrap_or_else(|| provider.leaves_machine(&name, base_url.as_deref().map(is_local)));
    let key_env = key_env.or(usual_key.map(Into::into));
    Some(Embeddings::Api { provider, name, base_url, key_env, external })
}
