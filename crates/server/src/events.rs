//! What a trigger makes of an event: first an entry of its queue, and later a run.

use std::sync::Arc;

use serde_json::{Value, json};
use skep_engine::{Cause, FailedRun, Redactor, RunOrder};
use skep_protocol::{Data, Taint, value};
use skep_store::{Delivery, Event, Queue, Queued, RunId};
use skep_swarm::{Name, Swarm, Template, Trigger};

use crate::Served;

/// How the id of a trigger's run starts.
pub(crate) const RUN_MARK: &str = "on:";
const MAX_ID_BYTES: usize = 512;
/// How much of an event's id its run's id shows.
const SHOWN_ID_BYTES: usize = 40;

/// An event as it came.
#[derive(Debug, Clone)]
pub struct Arrival {
    /// Counts unless the trigger takes one from the data.
    pub id: String,
    pub data: Data,
    pub private: Option<Taint>,
    /// How many runs set each other off on the way to it.
    pub hops: u32,
}

pub fn queue(swarm: &Swarm, trigger: &Trigger) -> Queue {
    Queue { swarm: swarm.name.clone(), trigger: trigger.name.clone() }
}

pub fn delivery(swarm: &Swarm, trigger: &Trigger, events: Vec<Event>) -> Delivery {
    Delivery {
        queue: queue(swarm, trigger),
        capacity: trigger.capacity,
        events,
        cursor: None,
        retries_failed: false,
    }
}

fn render(field: &str, template: &Option<Template>, data: &Data) -> Result<Option<Data>, String> {
    // A trigger reads one name: `event`, or `events`.
    let rendered =
        template.as_ref().map(|template| template.render(&|_: &Name| Some(data.clone())));
    rendered.transpose().map_err(|why| format!("`{field}`: {why}"))
}

/// The inputs and the goal of a run, from an event or from a list of them.
fn plan(swarm: &Swarm, trigger: &Trigger, data: &Data) -> Result<(Data, Option<String>), String> {
    let given = render("inputs", &trigger.inputs, data)?.unwrap_or_else(|| data.clone());
    let inputs = swarm.inputs.resolve(&given).map_err(|why| why.to_string())?;
    Ok((inputs.into(), render("goal", &trigger.goal, data)?.map(|goal| value::as_text(&goal))))
}

impl Arrival {
    /// Refuses an event that no run could be made of, so that its sender hears why.
    pub fn check(&self, swarm: &Swarm, trigger: &Trigger) -> Result<Event, String> {
        value::measure(&self.data).map_err(|why| why.to_string())?;
        let alone =
            if trigger.batch.is_some() { Data::new(json!([self.data])) } else { self.data.clone() };
        plan(swarm, trigger, &alone)?;
        Ok(Event {
            digest: Some(value::digest(&self.data)[..16].to_owned()),
            ..self.label(trigger)?
        })
    }

    fn label(&self, trigger: &Trigger) -> Result<Event, String> {
        let word = |field, template| match render(field, template, &self.data)?.as_deref() {
            None => Ok(None),
            Some(word @ (Value::String(_) | Value::Number(_))) => Ok(Some(value::as_text(word))),
            Some(other) => {
                Err(format!("`{field}` must be text or a number, but is {}", value::kind(other)))
            }
        };
        let (id, key) = (
            word("id", &trigger.id)?.unwrap_or_else(|| self.id.clone()),
            word("key", &trigger.key)?,
        );
        if id.is_empty() || id.len().max(key.as_ref().map_or(0, String::len)) > MAX_ID_BYTES {
            return Err(format!("an event's id and key are 1 to {MAX_ID_BYTES} bytes"));
        }
        let priority = word("priority", &trigger.priority)?.map(|priority| priority.parse());
        let priority =
            priority.transpose().map_err(|_| "`priority` must be a whole number")?.unwrap_or(0);
        Ok(Event {
            id,
            key,
            priority,
            data: self.data.clone(),
            private: self.private.clone(),
            hops: self.hops,
            ..Event::default()
        })
    }

    /// Takes in an event that has no sender to refuse it to. If it is at fault, its run will say so.
    /// It has no digest either, since nobody could be told that its id came before with other data.
    pub(crate) fn admit(self, trigger: &Trigger) -> Event {
        self.label(trigger).unwrap_or(Event {
            id: self.id,
            data: self.data,
            private: self.private,
            hops: self.hops,
            ..Event::default()
        })
    }
}

/// The id of the run that an event starts, or of the batch that it heads.
fn run_id(
    trigger: &str,
    Queued { number, event, failed_batch, .. }: &Queued,
    shows_id: bool,
) -> RunId {
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "_-".contains(*c);
    let shown =
        event.id.chars().filter(|character| is_plain(character) && shows_id).take(SHOWN_ID_BYTES);
    let alone = if failed_batch.is_some() { "a" } else { "" };
    let name = format!("{}{}.{number}{alone}", run_prefix(trigger), String::from_iter(shown));
    name.parse().expect("it is short and plain")
}

pub(crate) fn run_prefix(trigger: &str) -> String {
    format!("{RUN_MARK}{trigger}:")
}

/// One run for a batch, and one that fails for each of its events that is unfit. The file may have
/// changed since they were checked.
pub(crate) fn orders(
    served: &Served,
    trigger: &Trigger,
    batch: &[Queued],
) -> Vec<(RunId, RunOrder)> {
    // A single event is checked by making its run.
    if let (None, [only]) = (trigger.batch, batch) {
        let Event { id, data, .. } = only.event.clone();
        let fault = (Arrival { id, data, private: None, hops: 0 }).label(trigger).err();
        return order(served, trigger, &[only], fault).into_iter().collect();
    }
    let (mut orders, mut fit) = (Vec::new(), Vec::new());
    for queued in batch {
        let Event { id, data, .. } = queued.event.clone();
        match (Arrival { id, data, private: None, hops: 0 }).check(served.swarm(), trigger) {
            Ok(_) => fit.push(queued),
            Err(why) => orders.extend(order(served, trigger, &[queued], Some(why))),
        }
    }
    orders.extend(order(served, trigger, &fit, None));
    orders
}

/// The run for one event of a failed batch. That batch is absent if it was pruned just as the event came.
pub(crate) fn retry(
    served: &Served,
    trigger: &Trigger,
    event: &Queued,
    batch: Option<Arc<FailedRun>>,
) -> Vec<(RunId, RunOrder)> {
    let mut orders = orders(served, trigger, std::slice::from_ref(event));
    for (_, order) in &mut orders {
        order.cause.failed_batch = batch.clone();
    }
    orders
}

fn order(
    served: &Served,
    trigger: &Trigger,
    batch: &[&Queued],
    fault: Option<String>,
) -> Option<(RunId, RunOrder)> {
    let first = batch.first()?;
    let all = || Data::new(batch.iter().map(|queued| Value::clone(&queued.event.data)).collect());
    let data = if trigger.batch.is_some() { all() } else { first.event.data.clone() };
    let private = batch.iter().find_map(|queued| queued.event.private.clone());
    let planned = match (fault, &private) {
        (Some(why), _) => Err(why),
        (_, Some(taint)) if trigger.goal.is_some() => {
            Err(format!("a private event cannot start a goal: {taint}"))
        }
        _ => plan(served.swarm(), trigger, &data),
    };
    let fault = planned.as_ref().err().map(|why| format!("the trigger `{}`: {why}", trigger.name));
    let (inputs, goal) = planned.unwrap_or_else(|_| (json!({ "event": data }).into(), None));
    let mut redactor = Redactor::new(served.bundle());
    let redacted = |Queued { event, .. }: &Queued| {
        // Only a change to a shared key is marked, and its other fields say who wrote where.
        let operands = ["value", "merge", "append"].map(|field| &event.data[field]);
        let marked = operands
            .into_iter()
            .flat_map(|operand| redactor.unknown_values(operand, event.is_redacted));
        Vec::from_iter(marked.chain(redactor.unknown_values(&event.data, false)))
    };
    let concealed = Vec::from_iter(batch.iter().flat_map(|queued| redacted(queued)));
    redactor.extend(concealed.iter().cloned());
    let shows_id = private.is_none() && redactor.text(&first.event.id) == first.event.id;
    let cause = Cause {
        events: batch.iter().map(|queued| queued.number).collect(),
        hops: batch.iter().map(|queued| queued.event.hops).max().unwrap_or(0),
        batch: batch
            .iter()
            .filter(|_| trigger.batch.is_some())
            .map(|queued| queued.event.id.clone())
            .collect(),
        failed_batch: None,
        concealed,
        private,
        fault,
    };
    Some((
        run_id(&trigger.name, first, shows_id),
        RunOrder { goal, cause, ..RunOrder::new(served.bundle().clone(), inputs) },
    ))
}
