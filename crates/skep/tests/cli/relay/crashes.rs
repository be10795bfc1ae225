//! Killing the broker under load.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use serde_json::{Value, json};
use skep_relay_client::{CallError, Connection};

use super::{Relay, UNGUARDED, text};
use crate::kit::eventually;

const SENDERS: usize = 32;

/// A message's body and id.
type Message = (String, String);

#[derive(Default)]
struct Load {
    acknowledged: AtomicU64,
    /// How many sends lost their broker.
    interrupted: AtomicU64,
    is_over: AtomicBool,
}

/// `None` if the broker died. Any other failure is the test's.
fn unless_killed<T>(result: Result<T, CallError>) -> Option<T> {
    match result {
        Err(CallError::Absent | CallError::Closed) => None,
        result => Some(result.expect("the broker agrees")),
    }
}

/// Repeats each send until it is acknowledged, and returns them all.
fn keep_sending(relay: &Relay, handle: &str, load: &Load) -> Vec<Message> {
    let connect = || eventually("a broker", || unless_killed(relay.connect(handle)));
    let (mut client, mut sent) = (connect(), Vec::new());
    while !load.is_over.load(Ordering::Relaxed) {
        let body = format!("{handle} {}", sent.len());
        let params = json!({ "to": "sink", "body": body, "client_id": body });
        let result: Value = loop {
            if let Some(result) = unless_killed(client.call_by_name("send", &params)) {
                break result;
            }
            load.interrupted.fetch_add(1, Ordering::Relaxed);
            client = connect();
        };
        sent.push((body, text(&result["id"])));
        load.acknowledged.fetch_add(1, Ordering::Relaxed);
    }
    sent
}

fn whole_inbox(mut client: Connection) -> Vec<Message> {
    let (mut all, mut after) = (Vec::new(), json!(0));
    loop {
        let page: Value = client.call_by_name("inbox", &json!({ "after": after })).expect("a page");
        let messages = page["messages"].as_array().expect("a list of messages");
        if messages.is_empty() {
            return all;
        }
        all.extend(messages.iter().map(|it| (text(&it["body"]["text"]), text(&it["id"]))));
        after = page["next"].clone();
    }
}

/// The seed decides how many messages each broker acknowledges, at least, before it is killed.
fn survive(kills: u64, mut seed: u64) {
    let (relay, load) = (&Relay::new(), &Load::default());
    relay.write("limits.json", UNGUARDED);
    let serve = || relay.serve(&["--limits", "limits.json"]);
    let (_broker, mut acknowledged) = thread::scope(|scope| {
        let mut broker = serve();
        relay.enrol(&["sink"]);
        let start = |n| scope.spawn(move || keep_sending(relay, &format!("sender-{n}"), load));
        let senders = Vec::from_iter((0..SENDERS).map(start));
        for _ in 0..kills {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            let count = || load.acknowledged.load(Ordering::Relaxed);
            let moment = count() + 1 + (seed >> 33) % 300;
            eventually("more messages", || (count() >= moment).then_some(()));
            drop(broker);
            broker = serve();
        }
        load.is_over.store(true, Ordering::Relaxed);
        let sent = senders.into_iter().flat_map(|it| it.join().expect("the sender finishes"));
        (broker, Vec::from_iter(sent))
    });
    let mut stored = whole_inbox(relay.connect("sink").expect("the broker serves"));
    acknowledged.sort();
    stored.sort();
    assert_eq!(stored, acknowledged);
    assert!(load.interrupted.load(Ordering::Relaxed) >= kills);
}

#[test]
fn every_acknowledged_message_survives_sigkill_exactly_once() {
    survive(8, 1);
}

#[test]
#[ignore = "takes a minute: .ci/full runs it"]
fn soak_every_acknowledged_message_survives_200_sigkills_exactly_once() {
    survive(200, 2);
}
