//! Verifies a webhook: by the Standard Webhooks scheme, or by GitHub's.

use axum::http::HeaderMap;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use ring::hmac::{self, HMAC_SHA256, Key};

use super::guard::header;

const TOLERANCE_SECONDS: u64 = 300;
const WRONG: &str = "the signature does not fit the body and the secret";

/// Returns the event's id. It is made of what was signed, so a replay cannot pass for a new event.
pub(super) fn verify(
    secret: &str,
    headers: &HeaderMap,
    body: &[u8],
    now: Timestamp,
) -> Result<String, &'static str> {
    if let Some(given) = header(headers, "x-hub-signature-256") {
        let tag = hex::decode(given.strip_prefix("sha256=").ok_or(WRONG)?).map_err(|_| WRONG)?;
        hmac::verify(&Key::new(HMAC_SHA256, secret.as_bytes()), body, &tag).map_err(|_| WRONG)?;
        return Ok(hex::encode(&digest(&SHA256, body).as_ref()[..16]));
    }
    let [Some(id), Some(time), Some(given)] =
        ["webhook-id", "webhook-timestamp", "webhook-signature"].map(|name| header(headers, name))
    else {
        return Err(
            "sign it with webhook-id, webhook-timestamp and webhook-signature, or with X-Hub-Signature-256",
        );
    };
    let decoded =
        secret.strip_prefix("whsec_").and_then(|encoded| BASE64_STANDARD.decode(encoded).ok());
    let key = Key::new(HMAC_SHA256, decoded.as_deref().unwrap_or(secret.as_bytes()));
    let signed = [format!("{id}.{time}.").as_bytes(), body].concat();
    let tags = given.split(' ').take(8).filter_map(|tag| tag.strip_prefix("v1,"));
    let mut tags = tags.filter_map(|encoded| BASE64_STANDARD.decode(encoded).ok());
    tags.find(|tag| hmac::verify(&key, &signed, tag).is_ok()).ok_or(WRONG)?;
    let is_fresh =
        time.parse().is_ok_and(|time: i64| time.abs_diff(now.as_second()) <= TOLERANCE_SECONDS);
    is_fresh
        .then(|| id.into())
        .ok_or("webhook-timestamp is more than five minutes from this server's clock")
}
