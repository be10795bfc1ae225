//! A model server on loopback that plays a script, and keeps what it was sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

#[derive(Debug, Clone)]
pub(crate) struct Request {
    /// The request line and the headers, in lower case.
    pub(crate) head: String,
    pub(crate) body: Value,
    pub(crate) at: Instant,
}

#[derive(Clone)]
pub(crate) enum Answer {
    Body(Value),
    /// With `Retry-After: 1`.
    Status(u16),
    /// This `error`, with no `Retry-After`.
    Error(u16, Value),
    /// A stream of these events, each named by its `type` if it has one.
    Events(Vec<Value>),
    /// The same, after which the connection stays open and silent.
    Stall(Vec<Value>),
}

impl Answer {
    fn written(&self) -> String {
        let event = |event: &Value| match event["type"].as_str() {
            Some(name) => format!("event: {name}\ndata: {event}\n\n"),
            None => format!("data: {event}\n\n"),
        };
        let (status, header, body) = match self {
            Self::Body(body) => (200, "", body.clone()),
            Self::Error(status, error) => (*status, "", json!({ "error": error })),
            Self::Status(status) => (
                *status,
                "Retry-After: 1\r\n",
                json!({ "error": { "message": "scripted refusal" } }),
            ),
            Self::Events(events) | Self::Stall(events) => {
                let events = String::from_iter(events.iter().map(event));
                return format!(
                    "HTTP/1.1 200 X\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n{events}"
                );
            }
        };
        let (body, headers) = (
            body.to_string(),
            format!("Content-Type: application/json\r\n{header}Connection: close"),
        );
        format!("HTTP/1.1 {status} X\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    }
}

/// An OpenAI reply with this text.
pub(crate) fn says(text: impl ToString) -> Answer {
    chat(json!({ "role": "assistant", "content": text.to_string() }), "stop")
}

/// An OpenAI reply that calls a tool. `args` is JSON text, or should be.
pub(crate) fn calls(tool: &str, args: &str) -> Answer {
    let call = json!({ "id": "call_1", "type": "function", "function": { "name": tool, "arguments": args } });
    chat(json!({ "role": "assistant", "content": null, "tool_calls": [call] }), "tool_calls")
}

/// An OpenAI reply with a vector for each of a request's texts.
pub(crate) fn embeds(request: &Request, vector: impl Fn(&str) -> Vec<f32>) -> Answer {
    let texts = request.body["input"].as_array().expect("a list").iter().flat_map(Value::as_str);
    let data =
        texts.enumerate().map(|(index, it)| json!({ "index": index, "embedding": vector(it) }));
    let usage = json!({ "prompt_tokens": 1, "total_tokens": 1 });
    Answer::Body(json!({ "data": Value::from_iter(data), "model": "e", "usage": usage }))
}

fn chat(message: Value, finish: &str) -> Answer {
    let usage = json!({ "prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15 });
    Answer::Body(
        json!({ "choices": [{ "index": 0, "message": message, "finish_reason": finish }], "usage": usage }),
    )
}

pub(crate) struct Server {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Gives the answers in order, and 400 after them.
    pub(crate) fn playing(script: impl Into<Vec<Answer>>) -> Self {
        let script = script.into();
        Self::new(move |number, _| script.get(number).cloned().unwrap_or(Answer::Status(400)))
    }

    pub(crate) fn new(script: impl Fn(usize, &Request) -> Answer + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = requests.clone();
        std::thread::spawn(move || {
            let mut stalled = Vec::new();
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read(&stream) else { continue };
                let mut log = log.lock().expect("no panic");
                let answer = script(log.len(), &request);
                log.push(request);
                let _ = stream.write_all(answer.written().as_bytes());
                if matches!(answer, Answer::Stall(_)) {
                    stalled.push(stream);
                }
            }
        });
        Self { url, requests }
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.requests.lock().expect("no panic").clone()
    }

    /// All that it was sent, as one text.
    pub(crate) fn heard(&self) -> String {
        self.requests().iter().map(|request| request.body.to_string()).collect()
    }

    /// Like [`Self::models`], with more fields.
    pub(crate) fn models_with(&self, fields: &str) -> String {
        self.models().replace("name: m", &format!("name: m, {fields}"))
    }

    /// The line of a swarm file that makes this server its default model.
    pub(crate) fn models(&self) -> String {
        format!(
            "models: {{ default: {{ provider: openai, name: m, base_url: '{}/v1' }} }}",
            self.url
        )
    }
}

pub(crate) fn read(stream: &TcpStream) -> Option<Request> {
    let (mut reader, mut head) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut head).ok()? > 2 {}
    let head = head.to_lowercase();
    let length =
        head.lines().find_map(|line| line.strip_prefix("content-length: "))?.parse().ok()?;
    let mut body = vec![0; length];
    reader.read_exact(&mut body).ok()?;
    Some(Request { head, body: serde_json::from_slice(&body).ok()?, at: Instant::now() })
}
