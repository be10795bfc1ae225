//! A `stable-context/1` worker that answers every task at once, so that a benchmark measures the
//! runner and the round trip and nothing else.
//!
//! | Arguments         | Result                                         |
//! |-------------------|------------------------------------------------|
//! | `{"bytes": N}`    | N characters of text, different for every task |
//! | `{"clock": true}` | The wall-clock time, in seconds since 1970     |
//! | `{"gather": N}`   | null, once N such tasks are in flight together |
//! | anything else     | null                                           |

use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

fn main() -> io::Result<()> {
    let mut input = BufReader::new(io::stdin().lock());
    let mut output = BufWriter::new(io::stdout().lock());
    let ready = json!({"type": "AGENT_READY", "payload": {"protocol": "stable-context/1"}});
    send(&mut output, &ready)?;

    let (mut line, mut gathered) = (String::new(), Vec::new());
    loop {
        // Answers to a burst of tasks share a write, but none waits behind a read that may block.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
        line.clear();
        if input.read_line(&mut line)? == 0 {
            break;
        }
        if line.trim().is_empty() {
            continue;
        }
        let message: Value = serde_json::from_str(&line)?;
        if let Some(count) = message["payload"]["gather"].as_u64() {
            gathered.push(json!({"type": "TASK_RESULT", "correlation_id": message["message_id"]}));
            if gathered.len() as u64 == count {
                gathered.drain(..).try_for_each(|answer| send(&mut output, &answer))?;
            }
            continue;
        }
        let (kind, payload) = match message["type"].as_str() {
            Some("TASK_REQUEST") => ("TASK_RESULT", result(&message["payload"])),
            Some("PING") => ("PONG", Value::Null),
            Some("TERMINATE") => break,
            _ => continue,
        };
        let id = &message["message_id"];
        let answer = json!({"type": kind, "correlation_id": id, "payload": payload});
        send(&mut output, &answer)?;
    }
    output.flush()
}

fn send(output: &mut impl Write, message: &Value) -> io::Result<()> {
    serde_json::to_writer(&mut *output, message)?;
    output.write_all(b"\n")
}

fn result(args: &Value) -> Value {
    if let Some(length) = args["bytes"].as_u64() {
        Value::from(random_text(length))
    } else if args["clock"].as_bool() == Some(true) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        now.map_or(Value::Null, |now| Value::from(now.as_secs_f64()))
    } else {
        Value::Null
    }
}

/// Text that a store cannot deduplicate: every `RandomState` hashes with keys of its own.
fn random_text(length: u64) -> String {
    let state = RandomState::new();
    (0..length)
        .map(|position| char::from(ALPHABET[(state.hash_one(position) % 64) as usize]))
        .collect()
}
