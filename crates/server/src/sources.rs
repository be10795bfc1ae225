//! The events that a server finds by itself: a schedule's slots, and changes to a shared space.
//!
//! Each source has a cursor in its queue, which moves in the transaction that adds its events. So
//! nothing is missed across a restart, and two servers add nothing twice.

use jiff::Timestamp;
use serde_json::json;
use skep_protocol::{Place, Space, value};
use skep_store::{Backlog, Cursor, Delivery, Error, Event, Store, Version};
use skep_swarm::{EventSource, Glob, Schedule, Swarm, Trigger};

use crate::events::{self, Arrival};

/// A cursor that is so far ahead came from a clock that was wrong, and is not waited for.
const CORRECTION_SECONDS: i64 = 3600;
const LOOK_BACK_SECONDS: i64 = 10;

/// Queues what has happened since the last look, and returns how many events that was, or `None` if
/// the cursor has not moved.
pub(crate) async fn poll(
    store: &dyn Store,
    swarm: &Swarm,
    trigger: &Trigger,
) -> Result<Option<usize>, Error> {
    let source = match trigger.source {
        EventSource::Webhook(_) | EventSource::Topic(_) => return Ok(None),
        EventSource::Cron(_) => "cron",
        EventSource::Shared(_) => "shared",
    };
    let Backlog { depth, cursor } = store.backlog(&events::queue(swarm, trigger)).await?;
    let cursor = cursor.filter(|cursor| cursor.source == source).map(|cursor| cursor.at);
    let (events, at) = match (&trigger.source, cursor) {
        (EventSource::Cron(schedule), at) => {
            let (arrival, at) = slot(schedule, at, Timestamp::now());
            (Vec::from_iter(arrival.map(|arrival| arrival.admit(trigger))), at)
        }
        (EventSource::Shared(glob), Some(at)) => {
            let mut changes = store.history(&swarm.name, None, at as u64).await?;
            changes.truncate(trigger.capacity.saturating_sub(depth) as usize);
            let at = changes.last().map(|change| change.position as i64);
            let event = |written| change(swarm, glob, trigger, written);
            (changes.into_iter().filter_map(event).collect(), at)
        }
        _ => (Vec::new(), Some(store.position(&swarm.name).await? as i64)),
    };
    let Some(at) = at else { return Ok(None) };
    let cursor = Some(Cursor { source: source.into(), at });
    let delivery = Delivery { cursor, ..events::delivery(swarm, trigger, events) };
    match store.enqueue(vec![delivery]).await {
        Err(Error::QueueFull { .. }) => Ok(None),
        outcome => Ok(Some(outcome?.concat().into_iter().filter(|is_new| *is_new).count())),
    }
}

/// Only the latest of the slots that were missed is made up for.
fn slot(
    schedule: &Schedule,
    cursor: Option<i64>,
    now: Timestamp,
) -> (Option<Arrival>, Option<i64>) {
    let Some(cursor) = cursor else { return (None, Some(now.as_second())) };
    // A cursor never goes back, so until the clock is there again, the ids alone keep slots apart.
    let is_astray = cursor > now.as_second() + CORRECTION_SECONDS;
    let cursor = if is_astray { now.as_second() - LOOK_BACK_SECONDS } else { cursor };
    let first = Timestamp::from_second(cursor).ok().and_then(|last| schedule.next(last));
    let Some(first) = first.filter(|slot| *slot <= now) else { return (None, None) };
    let is_last = schedule.next(first).is_none_or(|next| next > now);
    let slot = if is_last { first } else { schedule.latest(now).unwrap_or(first).max(first) };
    let (id, data) =
        (slot.strftime("%Y%m%dT%H%M%SZ").to_string(), json!({ "at": schedule.spell(slot) }));
    (Some(Arrival::new(id, data.into())), Some(slot.as_second()))
}

/// What a trigger's own runs write does not set it off again.
fn change(swarm: &Swarm, glob: &Glob, trigger: &Trigger, mut change: Version) -> Option<Event> {
    let is_own = change.writer.starts_with(&events::run_prefix(&trigger.name));
    let is_watched = glob.matches(&Place { space: Space::Shared, key: change.key.clone() });
    let private = change.private.take().map(|taint| taint.via("a shared key"));
    if !is_watched || is_own {
        return None;
    }
    let is_listed = change.key.as_str().rsplit('/').next().is_some_and(|name| swarm.redacts(name));
    let (hops, is_redacted) = (change.hops, change.is_redacted || is_listed);
    let id = change.position.to_string();
    let arrival = Arrival { id, data: value::json(change).into(), private, hops, may_vary: false };
    Some(Event { is_redacted, ..arrival.admit(trigger) })
}
