//! The route of webhooks, and what each sender means by what it posts.

use axum::Json;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use skep_protocol::json;
use skep_swarm::{EventSource, Trigger, Webhook};

use super::State;
use super::error::{Code, Problem};
use super::events::Receipt;
use super::guard::header;
use super::signature::{self, Sender};
use crate::events::Arrival;

/// The field of an event in which a trigger finds its kind.
const KIND: &str = "_kind";
/// GitHub sends these two when a branch or a tag is deleted. Each has a `ref`, as a push does.
const DELETIONS: [&str; 2] = ["delete", "push_delete"];

/// Takes one event, whose signature stands in for a token. Slack, and a sender that only tests the address, get a 200.
#[utoipa::path(post, path = "/v1/webhooks/{swarm}/{trigger}", security(()), request_body = Value, responses((status = ACCEPTED, body = [Receipt]), (status = OK)))]
pub(super) async fn webhook(
    server: State,
    Path((swarm, trigger)): Path<(String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, Problem> {
    // Whoever has not signed is not told which names there are.
    let missing = || Code::NotFound.because("there is no such webhook");
    let served = server.named(&swarm).ok().filter(|_| server.serves()).ok_or_else(missing)?;
    let trigger = served.trigger(&trigger).map_err(|_| missing())?;
    let EventSource::Webhook(hook) = &trigger.source else { return Err(missing()) };
    let secret = server.host().environment.get(&hook.secret).ok_or_else(missing)?;
    let sender = signature::verify(secret.trim(), &headers, &body, Timestamp::now())
        .map_err(|why| Code::Unauthorized.because(why))?;
    let mut data = read(&headers, &body)?;
    let kind = kind(&sender, &headers, &data);
    match (&sender, kind.as_deref()) {
        (Sender::Slack, Some("url_verification")) => {
            return Ok(Json(json!({ "challenge": data["challenge"] })).into_response());
        }
        (Sender::Slack, _) if data.get("ssl_check").is_some() => {
            return Ok(StatusCode::OK.into_response());
        }
        (Sender::GitHub, Some("ping")) => return Ok(StatusCode::OK.into_response()),
        _ => {}
    }
    let mut receipts = Vec::<Receipt>::new();
    if is_wanted(trigger, hook, &sender, kind.as_deref())? {
        let (id, may_vary) = id(&sender, &data, &body);
        if let Some(fields) = data.as_object_mut().filter(|_| trigger.mentions(KIND)) {
            fields.insert(KIND.into(), kind.into());
        }
        receipts = server
            .accept(&[(&served, trigger)], &[Arrival { may_vary, ..Arrival::new(id, data.into()) }])
            .await?;
    }
    // Slack would show a body to whoever typed the command.
    Ok(if sender == Sender::Slack {
        StatusCode::OK.into_response()
    } else {
        (StatusCode::ACCEPTED, Json(receipts)).into_response()
    })
}

/// GitHub by default, and Slack for its commands and buttons, post a form, whose `payload` may hold JSON.
fn read(headers: &HeaderMap, body: &[u8]) -> Result<Value, Problem> {
    let kind = header(headers, CONTENT_TYPE.as_str()).unwrap_or_default();
    let is_form = kind.starts_with("application/x-www-form-urlencoded")
        && !matches!(body.trim_ascii_start(), [b'{' | b'[', ..])
        && body.contains(&b'=');
    let not_json = |why| {
        Problem::invalid(format!("the body is not JSON ({why}); have it sent as application/json"))
    };
    if !is_form {
        return json::read(body).map_err(not_json);
    }
    let form = Value::from_iter(url::form_urlencoded::parse(body).into_owned());
    form["payload"]
        .as_str()
        .map_or_else(|| Ok(form.clone()), |payload| json::read(payload).map_err(not_json))
}

fn kind(sender: &Sender, headers: &HeaderMap, data: &Value) -> Option<String> {
    let fields = match sender {
        Sender::GitHub => {
            return Some(match (header(headers, "x-github-event")?, data["action"].as_str()) {
                ("push", _) if data["deleted"] == true => DELETIONS[1].into(),
                (event, Some(action)) => format!("{event}.{action}"),
                (event, None) => event.into(),
            });
        }
        Sender::Slack => vec![&data["event"]["type"], &data["type"], &data["command"]],
        Sender::Stripe | Sender::Standard(_) => vec![&data["type"]],
    };
    fields.into_iter().find_map(Value::as_str).map(Into::into)
}

fn is_wanted(
    trigger: &Trigger,
    hook: &Webhook,
    sender: &Sender,
    kind: Option<&str>,
) -> Result<bool, Problem> {
    let kind = kind.unwrap_or_default();
    if let Some(wanted) = &hook.events {
        let is_within = |wanted: &String| {
            kind.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        return Ok(wanted.iter().any(is_within));
    }
    let tells_apart = [KIND, "deleted", "ref_type"].iter().any(|field| trigger.mentions(field));
    if *sender == Sender::GitHub && DELETIONS.contains(&kind) && !tells_apart {
        return Err(Problem::invalid(format!(
            "this is a deletion (`{kind}`), which the trigger would take for a push; list the kinds that it wants in `webhook.events`"
        )));
    }
    Ok(true)
}

/// An id is made of what was signed, so a replay cannot pass for a new event. The flag says that it
/// is the sender's own, under which the data may vary.
fn id(sender: &Sender, data: &Value, body: &[u8]) -> (String, bool) {
    let own = match sender {
        Sender::Standard(id) => return (id.clone(), false),
        Sender::GitHub => None,
        Sender::Stripe => data["id"].as_str(),
        Sender::Slack => data["event_id"].as_str(),
    };
    own.map_or_else(
        || (hex::encode(&digest(&SHA256, body).as_ref()[..16]), false),
        |id| (id.into(), true),
    )
}
