//! What a trigger makes of an event: first an entry of its queue, and later a run.

use serde_json::{Value, json};
use skep_engine::{Cause, Redactor, RunOrder};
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
    /// Its sender may repeat it with other data, as Stripe does, so its id alone says whether it is new.
    pub may_vary: bool,
}

pub fn queue(swarm: &Swarm, trigger: &Trigger) -> Queue {
    Queue { swarm: swarm.name.clone(), trigger: trigger.name.clone() }
}

pub fn delivery(swarm: &Swarm, trigger: &Trigger, events: Vec<Event>) -> Delivery {
    let (queue, capacity) = (queue(swarm, trigger), trigger.capacity);
    Delivery {
        queue,
        capacity,
        events,
        cursor: None,
        retries_failed: false,
        is_awaited: trigger.is_awaited,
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
    /// An event from outside, which is not private and which no run has set off.
    pub fn new(id: String, data: Data) -> Self {
        Self { id, data, private: None, hops: 0, may_vary: false }
    }

    /// Refuses an event that no run could be made of or could take, so that its sender hears why.
    pub fn check(&self, swarm: &Swarm, trigger: &Trigger) -> Result<Event, String> {
        value::measure(&self.data).map_err(|why| why.to_string())?;
        let alone =
            if trigger.batch.is_some() { Data::new(json!([self.data])) } else { self.data.clone() };
        if !trigger.is_awaited {
            plan(swarm, trigger, &alone)?;
        } else if let Some(schema) = &trigger.schema {
            schema.check(&self.data).map_err(|why| {
                format!("it does not fit the `schema` of the step that waits for it: {why}")
            })?;
        }
        let digest = (!self.may_vary).then(|| value::digest(&self.data)[..16].to_owned());
        Ok(Event { digest, ..self.label(trigger)? })
    }

    fn label(&self, trigger: &Trigger) -> Result<Event, String> {
        let word = |field, template| match render(field, template, &self.data)?.as_deref() {
            None => Ok(None),
            Some(word @ (Value::String(_) | Value::Number(_))) => Ok(Some(value::as_text(word))),
            Some(other) => {
                Err(format!("`{field}` must be text or a number, but is {}", value::kind(other)))
            }
        };
        let id = word("id", &trigger.id)?.unwrap_or_else(|| self.id.clone());
        let key = match render("key", &trigger.key, &self.data)? {
            // A step that waits for 6 means 6.0 too.
            Some(key) if trigger.is_awaited && key.is_number() => {
                Some(value::with_integers(Value::clone(&key)).to_string())
            }
            _ => word("key", &trigger.key)?,
        };
        if id.is_empty() || id.len().max(key.as_ref().map_or(0, String::len)) > MAX_ID_BYTES {
            return Err(format!("an event's id and key are 1 to {MAX_ID_BYTES} bytes"));
        }
        let priority = word("priority", &trigger.priority)?.map(|priority| priority.parse());
        let priority =
            priority.transpose().map_err(|_| "`priority` must be a whole number")?.unwrap_or(0);
        Ok(Event { id, key, priority, ..self.clone().into_event() })
    }

    fn into_event(self) -> Event {
        let Self { id, data, private, hops, .. } = self;
        Event { id, data, private, hops, ..Event::default() }
    }

    /// Takes in an event that has no sender to refuse it to. If it is at fault, its run will say so.
    /// It has no digest either, since nobody could be told that its id came before with other data.
    pub(crate) fn admit(self, trigger: &Trigger) -> Event {
        self.label(trigger).unwrap_or_else(|_| self.into_event())
    }
}

/// The id of the run that an event starts, or of the batch that it heads.
fn run_id(trigger: &str, queued: &Queued, shows_id: bool) -> RunId {
    let Queued { number, event, failed_batch, .. } = queued;
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "_-".contains(*c);
    let shown =
        event.id.chars().filter(|character| is_plain(character) && shows_id).take(SHOWN_ID_BYTES);
    let alone = if failed_batch.is_some() { "a" } else { "" };
    let name = format!("{}{}.{number}{alone}", run_prefix(trigger), String::from_iter(shown));
    name.parse().expect("it is short and plain")
}

/// The id of the event that started a run, where that is short and plain enough for the run's to have it whole.
pub fn event_of<'a>(trigger: &Trigger, run: &'a RunId) -> Option<&'a str> {
    run.as_str().strip_prefix(&run_prefix(&trigger.name))?.split('.').next()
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
    let arrival =
        |Queued { event, .. }: &Queued| Arrival::new(event.id.clone(), event.data.clone());
    // A single event is checked by making its run.
    if let (None, [only]) = (trigger.batch, batch) {
        let fault = arrival(only).label(trigger).err();
        return order(served, trigger, &[only], fault).into_iter().collect();
    }
    let (mut orders, mut fit) = (Vec::new(), Vec::new());
    for queued in batch {
        match arrival(queued).check(served.swarm(), trigger) {
            Ok(_) => fit.push(queued),
            Err(why) => orders.extend(order(served, trigger, &[queued], Some(why))),
        }
    }
    orders.extend(order(served, trigger, &fit, None));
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
    let ids = batch.iter().map(|queued| queued.event.id.clone());
    let cause = Cause {
        events: batch.iter().map(|queued| queued.number).collect(),
        hops: batch.iter().map(|queued| queued.event.hops).max().unwrap_or(0),
        batch: if trigger.batch.is_some() { ids.collect() } else { Vec::new() },
        failed_batch: None,
        concealed,
        private,
        fault,
    };
    let order = RunOrder { goal, cause, ..RunOrder::new(served.bundle().clone(), inputs) };
    Some((run_id(&trigger.name, first, shows_id), order))
}
