//! Mangled requests, with their addresses and selectors, from every kind of caller. The broker
//! neither panics nor fails to store, and goes on serving everyone else.

use serde_json::{Value, json};
use skep_fuzz::Mutator;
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

    fn mangled(&self, fuzz: &mut Mutator) -> (&str, Value) {
        let at = fuzz.dice.usize(..self.methods.len());
        (&self.methods[at], fuzz.json(&self.params[at], &self.params))
    }
}

#[test]
fn fuzz_a_brokers_clients() {
    let samples = Samples::of("broker");
    skep_fuzz::rounds(40, |fuzz| {
        let sim = Sim::with(NO_GUARDS);
        let [a, b] = sim.agents(["a", "b"]);
        a.ok("group", "action: create, name: g");
        let callers = [a.child("kid"), a.hook(), a.tool(), sim.human(), a, b];
        for _ in 0..REQUESTS {
            let (method, params) = samples.mangled(fuzz);
            let caller = if method == "hello" { &sim.connect() } else { fuzz.pick(&callers) };
            caller.request(method, &params);
            sim.pass(fuzz.dice.u64(..3));
        }
        sim.pass(120);
        let [late, later] = sim.agents(["late", "later"]);
        assert!(late.reaches(later.address()) && sim.human().sees().len() >= 2);
    });
}

#[test]
fn fuzz_a_hubs_visitors() {
    let [bridge, console, peer] = ["bridge", "console", "peer"].map(Samples::of);
    skep_fuzz::rounds(15, |fuzz| {
        let (sim, person, laptop) = befriended(NO_GUARDS);
        let build = sim.bridge("build", &["x", "y"]);
        for _ in 0..REQUESTS {
            let south = sim.south();
            let callers =
                [(&laptop, &bridge), (&laptop, &bridge), (&person, &console), (&south, &peer)];
            let (caller, samples) = fuzz.pick(&callers);
            let (method, params) = samples.mangled(fuzz);
            caller.request(method, &params);
            south.close();
            sim.pass(fuzz.dice.u64(..3));
        }
        sim.bridge("late", &["z"]);
        build.forward("y", "to: late/z, body: hi").result();
    });
}

#[test]
fn fuzz_what_a_hub_delivers() {
    let samples = Samples::of("hub");
    skep_fuzz::rounds(15, |fuzz| {
        let sim = linked();
        let [a, b] = sim.agents(["a", "b"]);
        for _ in 0..REQUESTS {
            let mut sample = samples.params[0].clone();
            (sample["seq"], sample["message"]["id"]) =
                (json!(sim.next()), json!(format!("m{}", sim.next())));
            let params = fuzz.json(&sample, &samples.params);
            sim.event(Event::Hub(FromHub::Frame(json!({ "method": "deliver", "params": params }))));
        }
        assert!(!a.texts().is_empty() && b.reaches("a"));
    });
}
