//! Events from outside: on a topic, or to a webhook.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::{Extension, Json};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_agents::PublishedEvent;
use skep_protocol::fabric::Publication;
use skep_protocol::{Key, Refusal, json};
use skep_store::{Delivery, Role};
use skep_swarm::{EventSource, Trigger, unknown};
use tokio::sync::mpsc;
use utoipa::ToSchema;

use super::error::{Code, Problem};
use super::guard::Caller;
use super::{State, signature};
use crate::events::{Arrival, delivery, queue};
use crate::{Served, Server};

const MAX_EVENTS: usize = 1000;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Published {
    #[schema(value_type = String)]
    topic: Key,
    #[schema(max_items = 1000)]
    events: Vec<Given>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Given {
    /// With one, sending the event again starts no second run. With other data, it is refused.
    id: Option<String>,
    data: Value,
}

/// What one trigger made of one event.
#[derive(Serialize, ToSchema)]
pub(super) struct Receipt {
    swarm: String,
    trigger: String,
    id: String,
    /// False if it only repeats an event that came before.
    new: bool,
}

impl Server {
    /// Queues every event for every trigger, or none for any.
    async fn accept(
        &self,
        takers: &[(&Arc<Served>, &Trigger)],
        arrivals: &[Arrival],
    ) -> Result<(StatusCode, Json<Vec<Receipt>>), Problem> {
        if takers.is_empty() {
            return Ok((StatusCode::ACCEPTED, Json(Vec::new())));
        }
        let count = |(served, trigger): &(&Arc<Served>, &Trigger), outcome, count| {
            self.dispatcher.metrics.heard(&served.handle, &trigger.name, outcome, count);
        };
        let deliver = |(served, trigger): &(&Arc<Served>, &Trigger)| {
            if arrivals.len() as u64 > trigger.capacity {
                return Err(Code::TooLarge.because(format!(
                    "the queue of `{}` takes {} events",
                    trigger.name, trigger.capacity
                )));
            }
            let check = |(at, arrival): (usize, &Arrival)| {
                let blame = |why| {
                    Code::Invalid
                        .because(format!("event {at}, for the trigger `{}`: {why}", trigger.name))
                };
                arrival.check(served.swarm(), trigger).map_err(blame)
            };
            let events = arrivals.iter().enumerate().map(check).collect::<Result<_, _>>()?;
            Ok(Delivery { retries_failed: true, ..delivery(served.swarm(), trigger, events) })
        };
        let queued = async {
            let deliveries: Vec<Delivery> = takers.iter().map(deliver).collect::<Result<_, _>>()?;
            Ok::<_, Problem>((self.runs().store().enqueue(deliveries.clone()).await?, deliveries))
        };
        let refused =
            |_: &Problem| takers.iter().for_each(|taker| count(taker, "refused", arrivals.len()));
        let (are_new, deliveries) = queued.await.inspect_err(refused)?;
        let mut receipts = Vec::new();
        for (taker @ (served, trigger), (delivery, are_new)) in
            takers.iter().zip(deliveries.into_iter().zip(are_new))
        {
            let new = are_new.iter().filter(|is_new| **is_new).count();
            count(taker, "accepted", new);
            count(taker, "repeated", are_new.len() - new);
            let receipt = |(id, new)| Receipt {
                swarm: served.handle.clone(),
                trigger: trigger.name.clone(),
                id,
                new,
            };
            receipts.extend(
                delivery.events.into_iter().map(|event| event.id).zip(are_new).map(receipt),
            );
        }
        Ok((StatusCode::ACCEPTED, Json(receipts)))
    }
}

/// Each trigger that listens to a topic, after that topic.
fn topics(swarms: &[Arc<Served>]) -> impl Iterator<Item = (&String, (&Arc<Served>, &Trigger))> {
    let triggers = swarms
        .iter()
        .flat_map(|served| served.swarm().triggers.iter().map(move |trigger| (served, trigger)));
    triggers.filter_map(|taker| match &taker.1.source {
        EventSource::Topic(name) => Some((name, taker)),
        _ => None,
    })
}

fn takers<'a>(swarms: &'a [Arc<Served>], topic: &Key) -> Vec<(&'a Arc<Served>, &'a Trigger)> {
    topics(swarms).filter(|(name, _)| *name == topic.as_str()).map(|(_, taker)| taker).collect()
}

/// In the order of time, so that the events of one commit lie together in the store's indexes.
fn fresh_id() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}

impl Server {
    /// Queues the events that workers publish for the triggers on their topics. It never returns.
    pub async fn take_published(&self, mut published: mpsc::Receiver<PublishedEvent>) {
        let queue = async |PublishedEvent { event, private, hops, queued }| {
            let arrival =
                Arrival { id: event.id.unwrap_or_else(fresh_id), data: event.data, private, hops };
            let swarms = self.swarms();
            let accepted = self.accept(&takers(&swarms, &event.topic), &[arrival]).await;
            let are_new = accepted
                .map(|(_, Json(receipts))| receipts.iter().map(|receipt| receipt.new).collect());
            let _ = queued.send(are_new.map_err(Refusal::from));
        };
        // Each worker waits for its event's answer, so no more are under way than there are workers.
        stream::poll_fn(|context| published.poll_recv(context))
            .for_each_concurrent(None, queue)
            .await;
    }
}

/// Publishes events to each trigger on a topic, and to the workers that subscribe to it. All are durable when this answers, or none was taken. Role: submit.
#[utoipa::path(post, path = "/v1/events", responses((status = ACCEPTED, body = [Receipt])))]
pub(super) async fn publish(
    server: State,
    caller: Extension<Caller>,
    Json(Published { topic, events }): Json<Published>,
) -> Result<(StatusCode, Json<Vec<Receipt>>), Problem> {
    caller.require(&[Role::Submit])?;
    if events.len() > MAX_EVENTS {
        return Err(Code::TooLarge.because("one request has at most 1,000 events"));
    }
    let swarms = server.swarms();
    let takers = takers(&swarms, &topic);
    let mut agents = swarms.iter().flat_map(|served| served.bundle().agents());
    if takers.is_empty()
        && !agents.any(|agent| {
            agent.talk.subscribes.iter().any(|pattern| pattern.matches(topic.as_str()))
        })
    {
        let known = topics(&swarms).map(|(name, _)| name);
        return Err(Code::NotFound.because(unknown("topic", topic.as_str(), known)));
    }
    let arrival = |Given { id, data }| Arrival {
        id: id.unwrap_or_else(fresh_id),
        data: data.into(),
        private: None,
        hops: 0,
    };
    let arrivals = Vec::from_iter(events.into_iter().map(arrival));
    let receipts = server.accept(&takers, &arrivals).await?;
    // Each trigger has one receipt for each event, in order.
    let count = arrivals.len();
    let is_new = |at: &usize| {
        takers.is_empty() || receipts.1[*at..].iter().step_by(count).any(|receipt| receipt.new)
    };
    for (_, Arrival { id, data, .. }) in (0..).zip(arrivals).filter(|(at, _)| is_new(at)) {
        let event = Publication { topic: topic.clone(), id: Some(id), data };
        server.dispatcher.runtime.host.fabric.announce("skep", &event, None);
    }
    Ok(receipts)
}

/// Takes one event, whose signature stands in for a token.
#[utoipa::path(post, path = "/v1/webhooks/{swarm}/{trigger}", security(()), request_body = Value, responses((status = ACCEPTED, body = [Receipt])))]
pub(super) async fn webhook(
    server: State,
    Path((swarm, trigger)): Path<(String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, Json<Vec<Receipt>>), Problem> {
    // Whoever has not signed is not told which names there are.
    let missing = || Code::NotFound.because("there is no such webhook");
    let served = server.named(&swarm).ok().filter(|_| server.serves()).ok_or_else(missing)?;
    let trigger = served
        .swarm()
        .triggers
        .iter()
        .find(|declared| declared.name == trigger)
        .ok_or_else(missing)?;
    let EventSource::Webhook(variable) = &trigger.source else { return Err(missing()) };
    let secret = server.dispatcher.runtime.host.environment.get(variable).ok_or_else(missing)?;
    let id = signature::verify(secret.trim(), &headers, &body, Timestamp::now())
        .map_err(|why| Code::Unauthorized.because(why))?;
    let data = json::read(&body).map_err(|why| {
        Code::Invalid
            .because(format!("the body is not JSON ({why}); have it sent as application/json"))
    })?;
    server.accept(&[(&served, trigger)], &[Arrival { id, data, private: None, hops: 0 }]).await
}

#[derive(Serialize, ToSchema)]
pub(super) struct Fate {
    /// Null while the event waits in its queue.
    run: Option<String>,
}

/// The run that an event started. Role: submit or read.
#[utoipa::path(get, path = "/v1/events/{swarm}/{trigger}/{id}", operation_id = "find_event", responses((status = OK, body = Fate)))]
pub(super) async fn find(
    server: State,
    caller: Extension<Caller>,
    Path((swarm, trigger, id)): Path<(String, String, String)>,
) -> Result<Json<Fate>, Problem> {
    caller.require(&[Role::Submit, Role::Read])?;
    let served = server.named(&swarm)?;
    let triggers = &served.swarm().triggers;
    let missing = || {
        Code::NotFound.because(unknown(
            "trigger",
            &trigger,
            triggers.iter().map(|declared| &declared.name),
        ))
    };
    let trigger = triggers.iter().find(|declared| declared.name == trigger).ok_or_else(missing)?;
    let run = server.runs().store().run_of(&queue(served.swarm(), trigger), &id).await?;
    let run = run.ok_or_else(|| {
        Code::NotFound.because("no event has this id, or its run has been pruned")
    })?;
    Ok(Json(Fate { run: run.map(|run| run.to_string()) }))
}
