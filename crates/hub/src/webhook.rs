//! Calling a machine's waker (19.3).

use std::time::Duration;

use jiff::Timestamp;
use ring::hmac::{self, HMAC_SHA256, Key};
use serde_json::Value;
use skep_models::http_client;
use skep_protocol::text::root_cause;
use skep_relay::{WakeOutcome, Webhook};

use crate::peering::read;

const PATIENCE: Duration = Duration::from_secs(10);

pub(crate) async fn call(webhook: Webhook) -> WakeOutcome {
    post(webhook).await.unwrap_or_else(|error| WakeOutcome::Failed { code: None, error })
}

async fn post(Webhook { url, secret, payload }: Webhook) -> Result<WakeOutcome, String> {
    let (body, at) = (payload.to_string(), Timestamp::now().as_millisecond());
    let tag =
        hmac::sign(&Key::new(HMAC_SHA256, secret.as_bytes()), format!("{at}.{body}").as_bytes());
    let request =
        http_client(&url)?.post(&url).timeout(PATIENCE).header("content-type", "application/json");
    let request = request
        .header("x-scp-timestamp", at)
        .header("x-scp-signature", format!("sha256={}", hex::encode(tag)));
    // The error goes to the audit log, which never has the address.
    let response = request.body(body).send().await.map_err(|why| root_cause(&why.without_url()))?;
    let status = response.status();
    if status.is_success() {
        return Ok(WakeOutcome::Resumed);
    }
    let said: Value =
        serde_json::from_slice(&read(response, 4096).await.unwrap_or_default()).unwrap_or_default();
    Ok(match said["declined"].as_str().filter(|_| status == 403) {
        Some(reason) => WakeOutcome::Declined(reason.into()),
        None => {
            WakeOutcome::Failed { code: Some(status.as_u16().into()), error: status.to_string() }
        }
    })
}
