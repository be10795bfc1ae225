//! Clients that babble, dawdle or never read.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde_json::{Value, json};
use skep_protocol::scp::{LINE_BYTES, PROTOCOL};

use super::{LIMITS, Relay};
use crate::kit::eventually;

const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

/// A connection with no manners of its own.
struct Raw(BufReader<UnixStream>);

impl Raw {
    fn open(relay: &Relay) -> Self {
        let stream = UnixStream::connect(&relay.dir.socket).expect("the broker listens");
        stream.set_read_timeout(PATIENCE).expect("a timeout");
        stream.set_write_timeout(PATIENCE).expect("a timeout");
        Self(BufReader::new(stream))
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).expect("the broker reads");
    }

    fn request(&mut self, method: &str, params: Value) -> io::Result<()> {
        let line = json!({ "jsonrpc": "2.0", "id": method, "method": method, "params": params });
        self.0.get_mut().write_all(format!("{line}\n").as_bytes())
    }

    /// Returns the next line, whatever it is.
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.request(method, params).expect("the broker reads");
        self.line().expect("an answer")
    }

    /// `None` once the broker has hung up.
    fn line(&mut self) -> Option<Value> {
        let mut line = String::new();
        self.0.read_line(&mut line).expect("the broker answers or hangs up");
        (!line.is_empty()).then(|| serde_json::from_str(&line).expect("a line of JSON"))
    }

    fn error(&mut self) -> Value {
        let error = &self.line().expect("an answer")["error"];
        json!([error["code"], error["message"]])
    }
}

fn busy_relay() -> Relay {
    let relay = Relay::new();
    relay.write(LIMITS, r#"{ "noteChars": 100000 }"#);
    relay.enrol(&["ann", "bob"]);
    relay
}

#[track_caller]
fn assert_others_are_served(relay: &Relay) {
    relay.by("ann", &["send", "bob", "still here"]).expect(0);
    assert_eq!(relay.read("bob"), ["still here"]);
}

#[test]
fn each_line_of_junk_gets_an_error_and_the_connection_goes_on() {
    let relay = busy_relay();
    let mut raw = Raw::open(&relay);
    raw.write(b"junk\n\xff\x00\xfe\n\r\n[1]\n{\"id\":1}\n");
    raw.write(format!("{}\n", "[".repeat(100_000)).as_bytes());
    assert_others_are_served(&relay);
    assert_eq!(
        [(); 5].map(|()| raw.error()),
        [
            json!([-32700, "parse error"]),
            json!([-32700, "parse error"]),
            json!([-32600, "a request is a JSON object"]),
            json!([-32600, "`method` is a string"]),
            json!([-32700, "parse error"]),
        ]
    );
    let greeting = raw.call("hello", json!({ "protocol": PROTOCOL, "human": true }));
    assert_eq!(greeting["result"]["endpoint"]["address"], "me/");
}

#[test]
fn half_a_line_stalls_nobody_and_is_never_acted_on() {
    let relay = busy_relay();
    let mut raw = Raw::open(&relay);
    raw.call("hello", json!({ "protocol": PROTOCOL, "claim": { "handle": "cat" } }));
    raw.write(br#"{"id":1,"method":"send","params":{"to":"bob","body":"unfinished"}}"#);
    assert_others_are_served(&relay);
    raw.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert_eq!(raw.line(), None);
    assert_eq!(relay.read("bob"), [""; 0]);
}

#[test]
#[ignore = "waits out the broker's 30 s: .ci/full runs it"]
fn soak_half_a_line_and_silence_are_cut_off() {
    let relay = busy_relay();
    let (mut half, mut silent) = (Raw::open(&relay), Raw::open(&relay));
    half.write(br#"{"id":1,"#);
    assert_eq!(half.error(), json!([-32600, "a line is complete within 30 s of its first byte"]));
    assert_eq!([half.line(), silent.line()], [None, None]);
}

#[test]
fn a_line_over_256_kib_is_refused_and_cut_off() {
    let relay = busy_relay();
    let mut raw = Raw::open(&relay);
    raw.write(format!("{}\n", "x".repeat(LINE_BYTES)).as_bytes());
    assert_eq!(raw.error(), json!([-32700, "parse error"]));
    raw.write("x".repeat(LINE_BYTES + 1).as_bytes());
    assert_eq!(raw.error(), json!([-32600, "a line is at most 256 KiB"]));
    assert_eq!(raw.line(), None);
    assert_others_are_served(&relay);
}

#[test]
fn a_client_that_never_reads_its_answers_is_cut_off() {
    let relay = busy_relay();
    let mut deaf = Raw::open(&relay);
    deaf.call("hello", json!({ "protocol": PROTOCOL, "claim": { "handle": "deaf" } }));
    relay.by("ann", &["send", "deaf", &"word ".repeat(12_000)]).expect(0);
    // More than the socket holds, and less than the broker does.
    for _ in 0..30 {
        deaf.request("inbox", json!({})).unwrap();
    }
    assert_others_are_served(&relay);
    let cut = eventually("the broker to hang up", || deaf.request("inbox", json!({})).err());
    assert!(matches!(cut.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset), "{cut}");
    assert_others_are_served(&relay);
}

#[test]
fn a_watcher_that_never_reads_is_told_once_that_it_lagged() {
    let relay = busy_relay();
    let (mut talker, mut watcher) = (relay.connect("talker").unwrap(), Raw::open(&relay));
    watcher.call("hello", json!({ "protocol": PROTOCOL, "human": true, "tty": true }));
    watcher.call("watch", json!({}));
    // 6 MB of events, where the broker keeps 4 MiB.
    for n in 0..100 {
        let note = format!("{n}{}", " word".repeat(12_000));
        talker.call_by_name::<Value>("status", &json!({ "note": note })).unwrap();
    }
    assert_others_are_served(&relay);
    watcher.request("whoami", json!({})).unwrap();
    let events = std::iter::from_fn(|| watcher.line().filter(|it| it["id"] != "whoami"));
    let types = Vec::from_iter(events.map(|event| event["params"]["type"].clone()));
    let kept = types.iter().take_while(|it| *it == "status").count();
    assert!((1..100).contains(&kept), "{kept}");
    assert_eq!(types[kept..], ["lagged"]);
}
