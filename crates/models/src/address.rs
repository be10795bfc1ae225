//! Where a model's requests go, and with which headers.

use std::fmt;

use reqwest::Url;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use skep_swarm::file::Provider;

use crate::{Settings, Wire};

/// The address below which a provider's routes are. Its query goes with every request.
pub(crate) struct Address {
    base: Url,
    /// The wire that is tried first.
    pub(crate) wire: Wire,
}

impl Address {
    pub(crate) fn new(settings: &Settings) -> Result<Self, String> {
        let (version, wire) = match settings.provider {
            Provider::Openai => ("", Wire::ChatCompletions),
            Provider::Ollama => ("/v1", Wire::ChatCompletions),
            Provider::Anthropic => ("/v1", Wire::Messages),
            Provider::Gemini => ("/v1beta", Wire::Gemini),
        };
        let given = settings.server();
        let mut base =
            Url::parse(given).map_err(|why| format!("`base_url` is no address: {why}"))?;
        let path = base.path().trim_end_matches('/').to_owned();
        // Consoles show the address of a route, and providers' own tools take one without a version.
        let (path, wire) = match (path.strip_suffix("/responses"), wire) {
            _ if path.is_empty() => (version, wire),
            (Some(path), Wire::ChatCompletions) => (path, Wire::Responses),
            (_, Wire::Messages) => (path.trim_end_matches("/messages"), wire),
            _ => (path.trim_end_matches("/chat/completions"), wire),
        };
        base.set_path(path);
        Ok(Self { base, wire })
    }

    pub(crate) fn url(&self) -> &str {
        self.base.as_str()
    }

    pub(crate) fn host(&self) -> &str {
        self.base.host_str().unwrap_or_default()
    }

    pub(crate) fn for_chat(&self, wire: Wire, model: &str) -> Url {
        let path = self.base.path();
        match wire {
            Wire::ChatCompletions => self.join(path, "chat/completions"),
            Wire::Messages => self.join(path, "messages"),
            // Azure has this route above its deployments.
            Wire::Responses => self
                .join(path.split_once("/deployments/").map_or(path, |(top, _)| top), "responses"),
            Wire::Gemini => {
                let route = format!("{}:streamGenerateContent", gemini_resource(model));
                let mut url = self.join(path, &route);
                url.query_pairs_mut().append_pair("alt", "sse");
                url
            }
        }
    }

    pub(crate) fn for_embeddings(&self, model: &str) -> Url {
        match self.wire {
            Wire::Gemini => self
                .join(self.base.path(), &format!("{}:batchEmbedContents", gemini_resource(model))),
            _ => self.join(self.base.path(), "embeddings"),
        }
    }

    fn join(&self, path: &str, route: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{route}", path.trim_end_matches('/')));
        url
    }
}

/// Leaves the query out, since a key may stand there.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.base.origin().ascii_serialization(), self.base.path())
    }
}

/// A name such as `tunedModels/x` is a resource's already.
pub(crate) fn gemini_resource(model: &str) -> String {
    if model.contains('/') { model.into() } else { format!("models/{model}") }
}

pub(crate) fn headers(settings: &Settings) -> Result<HeaderMap, String> {
    let mut own = vec![
        (CONTENT_TYPE.as_str(), "application/json".to_owned()),
        (USER_AGENT.as_str(), concat!("skep/", env!("CARGO_PKG_VERSION")).to_owned()),
    ];
    if settings.provider == Provider::Anthropic {
        own.push(("anthropic-version", "2023-06-01".into()));
    }
    own.extend(settings.key.clone().map(|key| match settings.provider {
        Provider::Anthropic => ("x-api-key", key),
        Provider::Gemini => ("x-goog-api-key", key),
        Provider::Openai | Provider::Ollama => ("authorization", format!("Bearer {key}")),
    }));
    let given = settings.headers.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let mut headers = HeaderMap::new();
    for (name, value) in own.into_iter().chain(given) {
        let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
        let (name, value) =
            header.ok_or_else(|| format!("`{name}` and its value do not make an HTTP header"))?;
        headers.insert(name, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(provider: Provider, base_url: &str) -> Address {
        let base_url = Some(base_url.into());
        Address::new(&Settings { base_url, ..Settings::new(provider, "m".into()) }).unwrap()
    }

    #[test]
    fn an_address_is_taken_as_its_provider_shows_it() {
        use Provider::{Anthropic, Gemini, Ollama, Openai};
        for (provider, given, expected) in [
            (Openai, "https://h/openai/v1/", "https://h/openai/v1/chat/completions"),
            (Openai, "https://h", "https://h/chat/completions"),
            (Openai, "https://h/v1/chat/completions", "https://h/v1/chat/completions"),
            (
                Openai,
                "https://h/openai/responses?api-version=1",
                "https://h/openai/responses?api-version=1",
            ),
            (Ollama, "http://h:1", "http://h:1/v1/chat/completions"),
            (Anthropic, "https://h", "https://h/v1/messages"),
            (Anthropic, "https://h/anthropic/v1/messages", "https://h/anthropic/v1/messages"),
            (Gemini, "https://h", "https://h/v1beta/models/m:streamGenerateContent?alt=sse"),
        ] {
            let address = address(provider, given);
            assert_eq!(address.for_chat(address.wire, "m").as_str(), expected);
        }
    }

    #[test]
    fn azure_keeps_its_query_on_both_routes_and_errors_do_not_show_it() {
        let azure = address(Provider::Openai, "https://h/openai/deployments/d?api-version=1");
        let routes = [Wire::ChatCompletions, Wire::Responses]
            .map(|wire| azure.for_chat(wire, "d").to_string());
        assert_eq!(
            routes,
            [
                "https://h/openai/deployments/d/chat/completions?api-version=1",
                "https://h/openai/responses?api-version=1"
            ]
        );
        assert_eq!(azure.to_string(), "https://h/openai/deployments/d");
    }
}
