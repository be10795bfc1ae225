//! Triggers, as they are written.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::Period;

/// What starts runs under `skep serve`: one of `cron`, `webhook`, `topic` and `shared`.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TriggerFields {
    /// A schedule, such as `0 9 * * MON-FRI`. A sixth field, first, is the second.
    pub(crate) cron: Option<String>,
    /// The schedule's time zone, such as Europe/Lisbon. Default: UTC.
    pub(crate) timezone: Option<String>,
    pub(crate) webhook: Option<WebhookFields>,
    /// The name under which events are published.
    pub(crate) topic: Option<String>,
    /// A glob. Each change to a matching key of the shared space is an event.
    pub(crate) shared: Option<String>,
    /// The run's inputs, from `event`, or with `batch` from `events`. Default: a topic's or a webhook's event itself.
    pub(crate) inputs: Option<Value>,
    /// Has the default model plan each run for this goal.
    pub(crate) goal: Option<String>,
    /// An event's id, from `event`. One id starts one run. Default: the id that it came with.
    pub(crate) id: Option<String>,
    /// Events with one key, from `event`, are run one after another, in order.
    pub(crate) key: Option<String>,
    /// A whole number, which may come from `event`. Higher starts first. Default: 0.
    pub(crate) priority: Option<Value>,
    pub(crate) batch: Option<Batch>,
    /// How many of its runs go at once. Default: 16.
    pub(crate) concurrency: Option<u32>,
    /// How many events may wait. Default: 10,000.
    pub(crate) queue: Option<u32>,
}

/// A signed POST to /v1/webhooks/SWARM/TRIGGER.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookFields {
    /// What it is signed with, as `${{ secrets.NAME }}`.
    pub(crate) secret: String,
    /// The kinds of event that start a run, such as `push`, `pull_request.opened` or `invoice.paid`. Default: all.
    pub(crate) events: Option<Vec<String>>,
}

/// Several events for one run.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Batch {
    /// The most, up to 1,000.
    pub size: usize,
    /// How long an event waits for a batch to fill. Default: not at all.
    pub wait: Option<Period>,
}
