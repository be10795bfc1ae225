//! Events from outside, and the route that publishes them on a topic.

use std::sync::Arc;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_agents::PublishedEvent;
use skep_protocol::fabric::Publication;
use skep_protocol::{Key, Refusal};
use skep_store::{Delivery, Role};
use skep_swarm::{EventSource, Trigger};
use tokio::sync::mpsc;
use utoipa::ToSchema;

use super::State;
use super::error::{Code, JsonResult, Problem};
use super::guard::Caller;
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

/// A trigger that takes an event, with its swarm.
pub(super) type Taker<'a> = (&'a Served, &'a Trigger);

/// Checks each of the events for one trigger.
fn deliver((served, trigger): Taker<'_>, arrivals: &[Arrival]) -> Result<Delivery, Problem> {
    let (Trigger { name, capacity, .. }, mut events) = (trigger, Vec::new());
    if arrivals.len() as u64 > *capacity {
        return Err(
            Code::TooLarge.because(format!("the queue of `{name}` takes {capacity} events"))
        );
    }
    for (at, arrival) in arrivals.iter().enumerate() {
        let blame = |why| Problem::invalid(format!("event {at}, for the trigger `{name}`: {why}"));
        events.push(arrival.check(served.swarm(), trigger).map_err(blame)?);
    }
    Ok(Delivery { retries_failed: true, ..delivery(served.swarm(), trigger, events) })
}

/// Each trigger that listens to a topic, after that topic.
fn topics(swarms: &[Arc<Served>]) -> impl Iterator<Item = (&String, Taker<'_>)> {
    swarms.iter().flat_map(|served| {
        served.swarm().triggers.iter().filter_map(move |trigger| match &trigger.source {
            EventSource::Topic(name) => Some((name, (&**served, trigger))),
            _ => None,
        })
    })
}

fn takers<'a>(swarms: &'a [Arc<Served>], topic: &Key) -> Vec<Taker<'a>> {
    topics(swarms).filter(|(name, _)| *name == topic.as_str()).map(|(_, taker)| taker).collect()
}

/// In the order of time, so that the events of one commit lie together in the store's indexes.
fn fresh_id() -> String {
    uuid::Uuid::now_v7().simple().to_string()
}

impl Server {
    /// Queues every event for every trigger, or none for any.
    pub(super) async fn accept(
        &self,
        takers: &[Taker<'_>],
        arrivals: &[Arrival],
    ) -> Result<Vec<Receipt>, Problem> {
        if takers.is_empty() {
            return Ok(Vec::new());
        }
        let count = |(served, trigger): Taker<'_>, outcome, count| {
            self.dispatcher.metrics.heard(&served.handle, &trigger.name, outcome, count);
        };
        let queued = async {
            let deliveries = takers.iter().map(|taker| deliver(*taker, arrivals));
            let deliveries: Vec<_> = deliveries.collect::<Result<_, _>>()?;
            Ok::<_, Problem>((self.store().enqueue(deliveries.clone()).await?, deliveries))
        };
        let (are_new, deliveries) = queued.await.inspect_err(|_| {
            for taker in takers {
                count(*taker, "refused", arrivals.len());
            }
        })?;
        let mut receipts = Vec::new();
        for ((&(served, trigger), delivery), are_new) in takers.iter().zip(deliveries).zip(are_new)
        {
            let new = are_new.iter().filter(|is_new| **is_new).count();
            count((served, trigger), "accepted", new);
            count((served, trigger), "repeated", are_new.len() - new);
            for (event, new) in delivery.events.into_iter().zip(are_new) {
                let (swarm, trigger) = (served.handle.clone(), trigger.name.clone());
                receipts.push(Receipt { swarm, trigger, id: event.id, new });
            }
        }
        Ok(receipts)
    }

    /// Queues the events that workers publish for the triggers on their topics. It never returns.
    pub async fn take_published(&self, mut published: mpsc::Receiver<PublishedEvent>) {
        let queue = async |PublishedEvent { event, private, hops, queued }| {
            let arrival = Arrival {
                id: event.id.unwrap_or_else(fresh_id),
                data: event.data,
                private,
                hops,
                may_vary: false,
            };
            let swarms = self.swarms();
            let accepted = self.accept(&takers(&swarms, &event.topic), &[arrival]).await;
            let are_new = accepted.map(|all| all.iter().map(|receipt| receipt.new).collect());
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
    caller: Caller,
    Json(Published { topic, events }): Json<Published>,
) -> Result<(StatusCode, Json<Vec<Receipt>>), Problem> {
    caller.require(&[Role::Submit])?;
    if events.len() > MAX_EVENTS {
        return Err(Code::TooLarge.because("one request has at most 1,000 events"));
    }
    let swarms = server.swarms();
    let takers = takers(&swarms, &topic);
    let agents = swarms.iter().flat_map(|served| served.bundle().agents());
    let mut subscribed = agents.flat_map(|agent| &agent.talk.subscribes);
    if takers.is_empty() && !subscribed.any(|pattern| pattern.matches(topic.as_str())) {
        let known = topics(&swarms).map(|(name, _)| name);
        return Err(Problem::unknown("topic", topic.as_str(), known));
    }
    let arrival = |Given { id, data }| Arrival::new(id.unwrap_or_else(fresh_id), data.into());
    let arrivals = Vec::from_iter(events.into_iter().map(arrival));
    let receipts = server.accept(&takers, &arrivals).await?;
    // Each trigger has one receipt for each event, in order.
    let count = arrivals.len();
    let is_new = |at: &usize| {
        takers.is_empty() || receipts[*at..].iter().step_by(count).any(|receipt| receipt.new)
    };
    for (_, Arrival { id, data, .. }) in (0..).zip(arrivals).filter(|(at, _)| is_new(at)) {
        let event = Publication { topic: topic.clone(), id: Some(id), data };
        server.host().fabric.announce("skep", &event, None);
    }
    Ok((StatusCode::ACCEPTED, Json(receipts)))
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
    caller: Caller,
    Path((swarm, trigger, id)): Path<(String, String, String)>,
) -> JsonResult<Fate> {
    caller.require(&[Role::Submit, Role::Read])?;
    let served = server.named(&swarm)?;
    let run = server.store().run_of(&queue(served.swarm(), served.trigger(&trigger)?), &id).await?;
    let run = run.ok_or_else(|| {
        Code::NotFound.because("no event has this id, or its run has been pruned")
    })?;
    Ok(Json(Fate { run: run.map(|run| run.to_string()) }))
}
