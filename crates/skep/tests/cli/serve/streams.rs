//! A run's live output.

use std::io::{BufRead, BufReader, Lines, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{ADMIN, Site, release};
use crate::kit::{Project, assert_has, repository};
use crate::server::{Answer, Server, says};

pub(super) struct Stream(Lines<BufReader<TcpStream>>);

impl Stream {
    pub(super) fn open(site: &Site, route: &str, body: &str) -> Self {
        let address = site.url.trim_start_matches("http://");
        let mut socket = TcpStream::connect(address).expect("the server listens");
        // A server says something every 15 s, so a longer one would never pass.
        socket.set_read_timeout(Some(std::time::Duration::from_secs(14))).expect("a socket");
        let head = format!(
            "Host: {address}\r\nAuthorization: Bearer {ADMIN}\r\nAccept: text/event-stream\r\nContent-Type: application/json"
        );
        write!(
            socket,
            "{route} HTTP/1.0\r\n{head}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        )
        .expect("it is sent");
        Self(BufReader::new(socket).lines())
    }

    /// Reads until the text has come to end so.
    pub(super) fn text_until(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            let (name, data) = self.next().unwrap_or_else(|| panic!("it ended after {text:?}"));
            text.extend(data["text"].as_str().filter(|_| name == "delta"));
        }
        text
    }
}

impl Iterator for Stream {
    type Item = (String, Value);

    fn next(&mut self) -> Option<Self::Item> {
        let mut field = |name| {
            self.0
                .by_ref()
                .map(|line| line.expect("it comes in time"))
                .find_map(|line| line.strip_prefix(name).map(str::to_owned))
        };
        Some((field("event: ")?, serde_json::from_str(&field("data: ")?).expect("JSON")))
    }
}

/// A worker that writes a secret and a redacted value in pieces, and then waits while `hold` exists.
pub(super) fn write_speaker(project: &Project) {
    let script = format!(
        "import os, sys, time
sys.path.insert(0, {:?})
from skep_worker import serve
def speak(task):
    for letter in f'key {{os.environ[\"K\"]}} card {{task.args[\"card\"]}} so far.':
        task.emit(letter)
    while os.path.exists('hold'):
        time.sleep(0.02)
    for n in range(300):
        task.progress(n)
    task.emit(' Done.')
    return 1
serve(speak)",
        repository("sdk/python")
    );
    project.write("speak.py", &script);
    project.write("hold", "");
}

pub(super) const SPEAKER: &str = "
redact: [card]
agents: { w: { worker: [python3, speak.py], env: { K: '${{ secrets.K }}' } } }
steps: { s: { agent: w, args: { card: '4111-1111' } } }";

#[test]
fn text_comes_while_the_task_works_masked_and_whole_for_a_late_reader() {
    let project = Project::new(SPEAKER).with("K", "made-up-value");
    write_speaker(&project);
    let site = Site::at(project, &[]);
    let mut first = Stream::open(&site, "POST /v1/runs", r#"{"id": "r"}"#);
    assert_eq!(first.text_until("so far."), "key *** card *** so far.");
    assert_eq!(
        Stream::open(&site, "GET /v1/runs/r/stream", "").text_until("so far."),
        "key *** card *** so far."
    );
    assert_has(site.skep(&["logs", "r"]).expect(0).stdout, &["key *** card *** so far."]);
    release(&site);
    let rest = Vec::from_iter(first);
    let progress = rest
        .iter()
        .filter(|(name, _)| name == "progress")
        .map(|(_, data)| data["progress"].clone());
    assert_eq!(Value::from_iter(progress), Value::from_iter(0..300));
    assert_eq!(rest[rest.len() - 2].1["text"], " Done.");
    assert_eq!(
        (&*rest[rest.len() - 1].0, &rest[rest.len() - 1].1["status"]),
        ("end", &json!("succeeded"))
    );
    assert!(!site.stores("so far"));
}

#[test]
fn a_retry_says_that_its_text_starts_over_and_a_question_comes_before_the_wait() {
    let half = json!({ "choices": [{ "index": 0, "delta": { "content": "Half an ans" } }] });
    let model = Server::playing([Answer::Stall(vec![half]), says("Whole.")]);
    let swarm = "agents: { m: { model: default } }\nsteps: { s: { agent: m, task: Go., timeout: 2s, retry: 1 }, q: { ask: Good?, needs: [s] } }";
    let site = Site::new(&format!("{}\n{swarm}", model.models()), &[]);
    let mut stream = Stream::open(&site, "POST /v1/runs", r#"{"id": "r", "thread": "t"}"#);
    stream.text_until("Half an ans");
    let events = Vec::from_iter(stream.by_ref().take(3));
    assert_eq!(
        events[0].1,
        json!({ "task": "s", "attempt": 2, "text": "Whole.", "restart": true })
    );
    assert_eq!([&events[1].0, &events[2].0], ["question", "waiting"]);
    site.post("/v1/runs/r/answers", json!({ "approved": true })).expect(202);
    assert_eq!(stream.last().unwrap().0, "end");
    assert_has(site.get("/v1/threads/t"), &["assistant", "Whole."]);
}
