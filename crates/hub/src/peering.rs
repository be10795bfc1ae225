//! Signed requests between hubs, and their signed answers. `docs/peering.md` has the format.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_models::http_client;
use skep_protocol::scp::{Code, Refusal, RpcError};
use skep_protocol::text::root_cause;
use skep_protocol::{text, value};
use skep_relay::{Card, PeerCall, PeerHeader};

use crate::{Home, random};

pub(crate) const PATH: &str = "/v1/peer";
pub(crate) const KEY: &str = "x-scp-key";
pub(crate) const SIGNATURE: &str = "x-scp-signature";
pub(crate) const VERSION: u64 = 1;
/// The most that a request or an answer has.
pub(crate) const BYTES: usize = 128 << 10;
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Serialize, Deserialize)]
pub(crate) struct Signed {
    pub(crate) v: u64,
    #[serde(flatten)]
    pub(crate) from: PeerHeader,
    /// The key of the hub that it is for.
    pub(crate) to: String,
    pub(crate) method: String,
    pub(crate) params: Value,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Answer {
    Result(Value),
    Error(RpcError),
}

/// What a signature is over. An answer's names the request's, so that it answers no other.
pub(crate) fn to_sign(request_signature: Option<&str>, body: &[u8]) -> Vec<u8> {
    let head = request_signature
        .map_or("skep peer request\n".into(), |nonce| format!("skep peer answer\n{nonce}\n"));
    [head.as_bytes(), body].concat()
}

pub(crate) fn verifies(key: &str, signed: &[u8], signature: &str) -> bool {
    let parts = hex::decode(key).ok().zip(hex::decode(signature).ok());
    parts.is_some_and(|(key, signature)| {
        UnparsedPublicKey::new(&ED25519, key).verify(signed, &signature).is_ok()
    })
}

/// This hub, as it speaks to others.
#[derive(Clone)]
pub(crate) struct Signer(Arc<Inner>);

struct Inner {
    card: Card,
    pair: Ed25519KeyPair,
    /// There is one for each address. Only a person's invitation or acceptance adds one.
    clients: Mutex<HashMap<String, reqwest::Client>>,
}

/// A body, unless it is longer than `most`.
pub(crate) async fn read(mut response: reqwest::Response, most: usize) -> Result<Vec<u8>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|why| root_cause(&why))? {
        body.extend(chunk);
        if body.len() > most {
            return Err("its answer is too long".into());
        }
    }
    Ok(body)
}

impl Signer {
    pub(crate) fn new(home: &Home) -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(home.seed()).expect("a seed has 32 bytes");
        let key = hex::encode(pair.public_key());
        let card = Card { account: home.account().into(), url: home.url().into(), key };
        Self(Inner { card, pair, clients: Mutex::default() }.into())
    }

    pub(crate) fn card(&self) -> &Card {
        &self.0.card
    }

    pub(crate) fn sign(&self, signed: &[u8]) -> String {
        hex::encode(self.0.pair.sign(signed))
    }

    fn client(&self, url: &str) -> Result<reqwest::Client, String> {
        let mut clients = self.0.clients.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        match clients.get(url) {
            Some(client) => Ok(client.clone()),
            None => Ok(clients.entry(url.into()).or_insert(http_client(url)?).clone()),
        }
    }

    /// Whatever is not the other hub's own signed word is `unavailable`.
    pub(crate) async fn call(self, call: PeerCall) -> Result<Value, Refusal> {
        let (url, answer) = match call {
            PeerCall::Card(url) => {
                let card = async { card(&self.client(&url)?, &url).await };
                (url.clone(), card.await.map(|card| Answer::Result(value::json(&card))))
            }
            PeerCall::Signed { to, method, params } => {
                (to.url.clone(), self.request(to, method, params).await)
            }
        };
        match answer {
            Ok(Answer::Result(result)) => Ok(result),
            Ok(Answer::Error(error)) => {
                let message =
                    format!("the hub at {url} refused: {}", text::one_line(&error.message, 200));
                Err(RpcError { message, ..error }.into())
            }
            Err(why) => {
                let why = format!("cannot reach a hub at {url}: {}", text::one_line(&why, 200));
                tracing::warn!("{}", why);
                Err(Code::Unavailable.because(why).retry_after(5))
            }
        }
    }

    async fn request(&self, to: Card, method: &str, params: Value) -> Result<Answer, String> {
        let Card { account, key, .. } = self.card().clone();
        let (nonce, at) = (hex::encode(random::<16>()), Timestamp::now().as_millisecond());
        let (from, method) = (PeerHeader { account, key, nonce, at }, method.into());
        let body = value::json(Signed { v: VERSION, from, to: to.key.clone(), method, params })
            .to_string();
        let signature = self.sign(&to_sign(None, body.as_bytes()));
        let request = self.client(&to.url)?.post(format!("{}{PATH}", to.url)).timeout(PATIENCE);
        let request = request
            .header("content-type", "application/json")
            .header(KEY, &self.card().key)
            .header(SIGNATURE, &signature);
        let response = request.body(body).send().await.map_err(|why| root_cause(&why))?;
        let theirs = response
            .headers()
            .get(SIGNATURE)
            .and_then(|signature| Some(signature.to_str().ok()?.to_owned()));
        let theirs = theirs
            .ok_or_else(|| format!("it answered {}, without a signature", response.status()))?;
        let body = read(response, BYTES).await?;
        if !verifies(&to.key, &to_sign(Some(&signature), &body), &theirs) {
            return Err(format!("it does not have the key that is pinned for `{}`", to.account));
        }
        serde_json::from_slice(&body).map_err(|why| why.to_string())
    }
}

/// Who is at an address, as far as TLS vouches for that.
pub(crate) async fn card(client: &reqwest::Client, url: &str) -> Result<Card, String> {
    let request = client.get(format!("{url}{PATH}")).timeout(PATIENCE);
    let response = request.send().await.map_err(|why| root_cause(&why))?;
    let status = response.status();
    serde_json::from_slice(&read(response, 4096).await?)
        .map_err(|_| format!("it answered {status}, and is not a skep hub"))
}
