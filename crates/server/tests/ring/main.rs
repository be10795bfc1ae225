//! The real dispatcher, runtime, driver and admission, in simulated time. The store fails and stalls
//! at random, and the node crashes at random.

mod store;
mod worker;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::executor::block_on;
use serde_json::{Value, json};
use skep_agents::{Environment, Host, Serving, Stores, lock};
use skep_engine::{Run, Runs};
use skep_protocol::{Answer, Data, value};
use skep_runtime::Runtime;
use skep_server::{Arrival, Dispatcher, Served, delivery, queue};
use skep_store::{Service, Status};
use skep_swarm::{Bundle, Embeddings};
use tokio::sync::Semaphore;
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use self::store::Flaky;

/// A task takes under 4 s, and waits in line for far longer than its timeout.
const SWARM: &str = "
name: ring
inputs: { n: { type: integer } }
agents: { far: { remote: true, concurrency: 2 } }
triggers: { go: { topic: go, key: '${{ event % 8 }}', inputs: { n: '${{ event }}' } } }
steps:
  first: { agent: far, timeout: 10s, args: { step: first, event: '${{ inputs.n }}', n: '${{ inputs.n }}' }, save: 'shared:latest' }
  check: { ask: 'Pay ${{ steps.first }}?' }
  pay: { agent: far, timeout: 10s, once: true, needs: [check], args: { step: pay, event: '${{ inputs.n }}', n: '${{ steps.first }}' } }
  last: { agent: far, timeout: 10s, args: { step: last, event: '${{ inputs.n }}', n: '${{ steps.pay }}' } }
result: ${{ steps.last }}
";
const EVENTS: u64 = 12;
const KEYS: u64 = 8;
const CRASHES: usize = 4;
/// It stands for the store's slow poll, which goes by the real clock.
const BACKSTOP: Duration = Duration::from_secs(5);

/// How often the worker has been asked to pay for each event.
type Payments = Arc<Mutex<HashMap<u64, u32>>>;

/// One life of a server.
#[derive(Clone)]
struct Node {
    store: Arc<Flaky>,
    host: Arc<Host>,
    served: Arc<Served>,
}

/// Looks at the store from outside, which takes no simulated time.
fn at_once<T>(call: impl Future<Output = T>) -> T {
    block_on(unconstrained(call))
}

impl Node {
    fn start(home: &Path, store: Arc<Flaky>) -> Self {
        let stores = Stores {
            store: store.clone(),
            embeddings: Embeddings::None,
            models: home.into(),
            state: Vec::new(),
            plugins: home.into(),
            locks: home.into(),
        };
        let serving = Serving { outlet: tokio::sync::mpsc::channel(1).0, slots: Some(3) };
        let host =
            Arc::new(Host::new(Environment::default(), "skep".into(), stores, Some(serving)));
        let bundle =
            Bundle::from_text("/ring/swarm.yaml", SWARM).unwrap_or_else(|why| panic!("{why}"));
        Self { store, served: Served::new(bundle.into(), host.clone()).into(), host }
    }

    fn runs(&self) -> Runs {
        Runs::new(self.store.sound())
    }

    /// Every life publishes all the events, as a sender does that is unsure whether they came.
    fn publish(&self) {
        let (swarm, trigger) = (self.served.swarm(), &self.served.swarm().triggers[0]);
        let event = |n: u64| {
            Arrival { id: n.to_string(), data: Data::new(n.into()), private: None, hops: 0 }
                .check(swarm, trigger)
                .expect("the event fits")
        };
        let events = delivery(swarm, trigger, (0..EVENTS).map(event).collect());
        at_once(self.store.sound().enqueue(vec![events])).expect("the events are queued");
    }

    fn run_of(&self, event: u64) -> Option<Run> {
        let queue = queue(self.served.swarm(), &self.served.swarm().triggers[0]);
        let id =
            at_once(self.store.sound().run_of(&queue, &event.to_string())).expect("it reads")??;
        Some(at_once(self.runs().load(&id)).expect("the journal reads"))
    }

    async fn dispatch(&self) {
        let dispatcher = Dispatcher::new(Runtime::new(self.host.clone()), 6);
        let (mut news, mut adopts) = (dispatcher.news(), true);
        loop {
            if adopts {
                let _ = dispatcher.adopt(&self.served, None).await;
            }
            let _ = dispatcher.feed(&self.served, &self.served.swarm().triggers[0]).await;
            adopts = timeout(BACKSTOP, news.next()).await.unwrap_or(true);
        }
    }

    /// Checks each task as it reaches the worker.
    async fn work(&self, payments: &Payments) {
        let room = Arc::new(Semaphore::new(2));
        let begin = |task: &Value| {
            let (event, step) =
                (task["event"].as_u64().expect("a number"), value::as_text(&task["step"]));
            let report = value::json(self.run_of(event).expect("its run is stored").report());
            assert_eq!(
                report["steps"][&*step]["status"], "running",
                "a start is committed, and no end: {task}"
            );
            if let Some(earlier) = event.checked_sub(KEYS) {
                assert!(
                    self.run_of(earlier).is_some_and(|run| run.status().is_final()),
                    "{event} overtook {earlier}"
                );
            }
            if step == "pay" {
                *lock(payments).entry(event).or_default() += 1;
            }
            room.clone().try_acquire_owned().expect("the agent's concurrency holds across runs")
        };
        worker::work(self.host.clone(), self.served.clone(), begin).await;
    }

    /// Approves each question, until every run has ended.
    async fn approve_until_done(&self) -> Vec<Run> {
        loop {
            sleep(Duration::from_secs(7)).await;
            let runs = Vec::from_iter((0..EVENTS).filter_map(|event| self.run_of(event)));
            for run in &runs {
                for question in at_once(self.runs().unanswered(run)).expect("the notes read") {
                    let yes = Answer { approved: true, note: None };
                    at_once(self.runs().answer(run.id(), question.id, yes)).expect("it is open");
                }
            }
            if runs.len() as u64 == EVENTS && runs.iter().all(|run| run.status().is_final()) {
                return runs;
            }
        }
    }
}

/// Runs a node until it crashes, after `lifetime`. Returns the runs, if all have ended by then.
fn live(home: &Path, seed: u64, lifetime: Duration, payments: &Payments) -> Option<Vec<Run>> {
    let store = Flaky::open(home, seed);
    let clock =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    let ended = clock.expect("a runtime").block_on(async {
        let node = Node::start(home, store.clone());
        node.publish();
        tokio::select! {
            () = node.dispatch() => None,
            () = node.work(payments) => panic!("the worker was dismissed"),
            ended = timeout(lifetime, node.approve_until_done()) => ended.ok(),
        }
    });
    store.crash();
    ended
}

/// Returns how many runs failed because a crash cut their payment off.
fn survives(seed: u64) -> usize {
    let (home, payments) = (tempfile::tempdir().expect("a folder"), Payments::default());
    let mut dice = fastrand::Rng::with_seed(seed);
    for _ in 0..CRASHES {
        live(home.path(), dice.u64(..), Duration::from_millis(dice.u64(..30_000)), &payments);
    }
    let runs = live(home.path(), dice.u64(..), Duration::from_mins(30), &payments);
    let runs = runs.unwrap_or_else(|| panic!("with the seed {seed}, a run is stuck"));
    for (event, run) in (0..).zip(&runs) {
        let (report, paid) = (run.report(), lock(&payments).get(&event).copied().unwrap_or(0));
        match report.error {
            None => assert_eq!((&*report.result, paid), (&json!(event + 3), 1), "seed {seed}"),
            Some(why) => {
                assert!(why.contains("it is marked `once`") && paid <= 1, "seed {seed}: {why}");
            }
        }
    }
    runs.iter().filter(|run| run.status() == Status::Failed).count()
}

#[test]
fn every_event_ends_well_under_failures_stalls_and_crashes() {
    let seeds = 8;
    let cut_off: usize = (0..seeds).map(survives).sum();
    assert!(
        (1..=seeds as usize * CRASHES * 2).contains(&cut_off),
        "only a payment in flight fails: {cut_off}"
    );
}

#[test]
#[ignore = "it is slow, and .ci/full runs it"]
fn soak_the_ring_with_many_more_seeds() {
    for seed in 8..200 {
        survives(seed);
    }
}
