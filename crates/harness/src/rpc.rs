//! One question to a JSON-RPC server on standard input and output.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

const PATIENCE: Duration = Duration::from_secs(30);

/// Starts a JSON-RPC server, greets it, and returns its answer to one request.
pub(crate) fn ask(
    server: &mut Command,
    hello: Value,
    ready: &str,
    (method, params): (&str, Value),
) -> io::Result<Value> {
    let mut server =
        server.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut input, output) =
        server.stdin.take().zip(server.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
    let ((tell, lines), until) = (mpsc::channel(), Instant::now() + PATIENCE);
    std::thread::spawn(move || {
        BufReader::new(output).lines().map_while(Result::ok).try_for_each(|line| tell.send(line))
    });
    let answer = |id: u64| loop {
        let left = until.saturating_duration_since(Instant::now());
        let line = lines
            .recv_timeout(left)
            .map_err(|_| io::Error::other("it exited, or was silent for 30 s"))?;
        let mut line: Value = serde_json::from_str(&line)?;
        match line["error"]["message"].as_str() {
            _ if line["id"] != id => {}
            Some(why) => return Err(io::Error::other(why)),
            None => return Ok(line["result"].take()),
        }
    };
    let mut converse = || {
        writeln!(
            input,
            "{}",
            json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello })
        )?;
        answer(1)?;
        writeln!(input, "{}", json!({ "jsonrpc": "2.0", "method": ready }))?;
        writeln!(
            input,
            "{}",
            json!({ "jsonrpc": "2.0", "id": 2, "method": method, "params": params })
        )?;
        answer(2)
    };
    let answered = converse();
    // A launcher's child hears of the end through its input.
    drop(input);
    let _ = server.kill().and_then(|()| server.wait());
    answered
}
