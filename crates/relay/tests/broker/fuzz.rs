//! Mangled requests, with their addresses and selectors, from every kind of caller. The broker
//! neither panics nor fails to store, and goes on serving everyone else.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::strategy::Union;
use serde_json::{Value, json};
use skep_relay::{Event, FromHub};

use crate::bridge::linked;
use crate::hub_abroad::befriended;
use crate::sim::{NO_GUARDS, Sim};

const REQUESTS: usize = 100;

/// One part of `fuzz.yaml`.
struct Samples {
    methods: Vec<String>,
    params: Vec<Value>,
}

impl Samples {
    fn of(part: &str) -> Self {
        let all = skep_swarm::parse_document(include_str!("fuzz.yaml")).expect("it is YAML");
        let rows = all[part].as_object().into_iter().flatten();
        let (methods, params) = rows
            .map(|(name, it)| (name.trim_end_matches([' ', '2', '3']).into(), it.clone()))
            .unzip();
        Self { methods, params }
    }

    /// A method, and its parameters with some damage.
    fn mangled(&self) -> BoxedStrategy<(String, Value)> {
        let request = |(method, params): (&String, &Value)| {
            (Just(method.clone()), skep_fuzz::json(params.clone(), &self.params))
        };
        Union::new(self.methods.iter().zip(&self.params).map(request)).boxed()
    }
}

#[test]
fn fuzz_a_brokers_clients() {
    let request = (Samples::of("broker").mangled(), any::<Index>(), 0..3u64);
    skep_fuzz::check(40, vec(request, REQUESTS), |requests| {
        let sim = Sim::with(NO_GUARDS);
        let [a, b] = sim.agents(["a", "b"]);
        a.ok("group", "action: create, name: g");
        let callers = [a.child("kid"), a.hook(), a.tool(), sim.human(), a, b];
        for ((method, params), caller, seconds) in requests {
            let caller = if method == "hello" { &sim.connect() } else { caller.get(&callers) };
            caller.request(&method, &params);
            sim.pass(seconds);
        }
        sim.pass(120);
        let [late, later] = sim.agents(["late", "later"]);
        assert!(late.reaches(later.address()) && sim.human().sees().len() >= 2);
    });
}

#[test]
fn fuzz_a_hubs_visitors() {
    let visitors = ["bridge", "bridge", "console", "peer"]
        .map(|visitor| (Just(visitor), Samples::of(visitor).mangled(), 0..3u64));
    skep_fuzz::check(15, vec(Union::new(visitors), REQUESTS), |requests| {
        let (sim, person, laptop) = befriended(NO_GUARDS);
        let build = sim.bridge("build", &["x", "y"]);
        for (visitor, (method, params), seconds) in requests {
            let south = sim.south();
            let caller = match visitor {
                "bridge" => &laptop,
                "console" => &person,
                _ => &south,
            };
            caller.request(&method, &params);
            south.close();
            sim.pass(seconds);
        }
        sim.bridge("late", &["z"]);
        build.forward("y", "to: late/z, body: hi").result();
    });
}

#[test]
fn fuzz_what_a_hub_delivers() {
    let samples = Samples::of("hub");
    let delivery = |at: usize| {
        let mut sample = samples.params[0].clone();
        (sample["seq"], sample["message"]["id"]) = (json!(at), json!(format!("m{at}")));
        skep_fuzz::json(sample, &samples.params)
    };
    skep_fuzz::check(15, Vec::from_iter((1..=REQUESTS).map(delivery)), |deliveries| {
        let sim = linked();
        let [a, b] = sim.agents(["a", "b"]);
        for params in deliveries {
            sim.event(Event::Hub(FromHub::Frame(json!({ "method": "deliver", "params": params }))));
        }
        assert!(!a.texts().is_empty() && b.reaches("a"));
    });
}
