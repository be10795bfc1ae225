//! What a server counts, for Prometheus.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use skep_engine::Run;
use skep_protocol::text;

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    registry: Registry,
    runs: Family<Labels, Counter>,
    seconds: Family<Labels, Histogram>,
    tokens: Family<Labels, Counter>,
    events: Family<Labels, Counter>,
    depth: Family<Labels, Gauge>,
    pub(crate) active: Gauge,
    pub(crate) workers: Gauge,
}

/// The encoder leaves escaping to its caller.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    let escape = |word| text::one_line(word, 200).replace('\\', "\\\\").replace('"', "\\\"");
    pairs.map(|(name, word)| (name, escape(word))).into()
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let mut it = Self {
            registry: Registry::with_prefix("skep"),
            runs: Family::default(),
            seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 12))
            }),
            tokens: Family::default(),
            events: Family::default(),
            depth: Family::default(),
            active: Gauge::default(),
            workers: Gauge::default(),
        };
        it.registry.register("runs", "Runs that have ended here", it.runs.clone());
        it.registry.register("run_seconds", "The working time of those runs", it.seconds.clone());
        it.registry.register("tokens", "The tokens that those runs spent", it.tokens.clone());
        it.registry.register(
            "events",
            "Events that were accepted, repeated or refused",
            it.events.clone(),
        );
        it.registry.register("queued_events", "Events that have no run yet", it.depth.clone());
        it.registry.register("active_runs", "Runs that this server drives now", it.active.clone());
        it.registry.register("workers", "Remote workers that take tasks", it.workers.clone());
        it
    }

    pub(crate) fn ended(&self, swarm: &str, run: &Run) {
        let own = labels([("swarm", swarm)]);
        self.runs
            .get_or_create(&labels([("swarm", swarm), ("status", &run.status().to_string())]))
            .inc();
        self.seconds.get_or_create(&own).observe(run.working_time().as_secs_f64());
        self.tokens.get_or_create(&own).inc_by(run.tokens().total());
    }

    pub(crate) fn heard(&self, swarm: &str, trigger: &str, outcome: &str, count: usize) {
        let labels = labels([("swarm", swarm), ("trigger", trigger), ("outcome", outcome)]);
        self.events.get_or_create(&labels).inc_by(count as u64);
    }

    pub(crate) fn queued(&self, swarm: &str, trigger: &str, depth: u64) {
        self.depth
            .get_or_create(&labels([("swarm", swarm), ("trigger", trigger)]))
            .set(depth as i64);
    }

    pub(crate) fn encode(&self) -> String {
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &self.registry)
            .expect("a string takes any text");
        page
    }
}
