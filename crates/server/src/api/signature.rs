//! Verifies a webhook: by the Standard Webhooks scheme, or by GitHub's, Stripe's or Slack's.

use axum::http::HeaderMap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use ring::hmac::{self, HMAC_SHA256, Key};

use super::guard::header;

const TOLERANCE_SECONDS: u64 = 300;
const WRONG: &str = "the signature does not fit the body and the secret";
/// How many signatures of one request are tried. A sender gives two while its secret changes.
const MAX_SIGNATURES: usize = 8;

/// Whose scheme a request is signed by.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Sender {
    /// It follows the Standard Webhooks scheme, and gives the event this id.
    Standard(String),
    GitHub,
    Stripe,
    Slack,
}

fn standard_key(secret: &str) -> Vec<u8> {
    let decoded =
        secret.strip_prefix("whsec_").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    decoded.unwrap_or_else(|| secret.into())
}

/// The `webhook-signature` of a message, by the Standard Webhooks scheme.
pub(crate) fn sign(secret: &str, id: &str, time: i64, body: &[u8]) -> String {
    let signed = [format!("{id}.{time}.").as_bytes(), body].concat();
    format!(
        "v1,{}",
        BASE64_STANDARD.encode(hmac::sign(&Key::new(HMAC_SHA256, &standard_key(secret)), &signed))
    )
}

pub(super) fn verify(
    secret: &str,
    headers: &HeaderMap,
    body: &[u8],
    now: Timestamp,
) -> Result<Sender, &'static str> {
    let check = |key: &[u8], before_body: String, tags: Vec<Vec<u8>>| {
        let (key, signed) = (Key::new(HMAC_SHA256, key), [before_body.as_bytes(), body].concat());
        tags.iter()
            .take(MAX_SIGNATURES)
            .find(|tag| hmac::verify(&key, &signed, tag).is_ok())
            .map(drop)
            .ok_or(WRONG)
    };
    let in_hex = |given: &str, mark: &str| {
        Vec::from_iter(
            given.split(',').filter_map(|tag| hex::decode(tag.trim().strip_prefix(mark)?).ok()),
        )
    };
    let header = |name| header(headers, name);
    let (sender, time) = if let Some(given) = header("x-hub-signature-256") {
        return check(secret.as_bytes(), String::new(), in_hex(given, "sha256="))
            .map(|()| Sender::GitHub);
    } else if let Some(given) = header("stripe-signature") {
        let time = given.split(',').find_map(|part| part.trim().strip_prefix("t=")).ok_or(WRONG)?;
        check(secret.as_bytes(), format!("{time}."), in_hex(given, "v1="))?;
        (Sender::Stripe, time)
    } else if let [Some(given), Some(time)] =
        ["x-slack-signature", "x-slack-request-timestamp"].map(header)
    {
        check(secret.as_bytes(), format!("v0:{time}:"), in_hex(given, "v0="))?;
        (Sender::Slack, time)
    } else if let [Some(id), Some(time), Some(given)] =
        ["webhook-id", "webhook-timestamp", "webhook-signature"].map(header)
    {
        let tags = given
            .split(' ')
            .filter_map(|tag| BASE64_STANDARD.decode(tag.strip_prefix("v1,")?).ok());
        check(&standard_key(secret), format!("{id}.{time}."), tags.collect())?;
        (Sender::Standard(id.into()), time)
    } else {
        return Err(
            "sign it with webhook-id, webhook-timestamp and webhook-signature, or as GitHub, Stripe or Slack do",
        );
    };
    let is_fresh =
        time.parse().is_ok_and(|time: i64| time.abs_diff(now.as_second()) <= TOLERANCE_SECONDS);
    is_fresh
        .then_some(sender)
        .ok_or("its timestamp is more than five minutes from this server's clock")
}
