//! A model's API on loopback, served by the simulation's own thread so that it takes simulated time.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

/// The clock jumps to the next timer whenever bytes are under way. This keeps each such jump short.
const TICK: Duration = Duration::from_millis(20);
const THINKING: Duration = Duration::from_millis(2500);

/// Answers each prompt with what `reply` makes of its last turn, until it is dropped.
pub(crate) async fn serve(socket: &std::net::TcpListener, reply: impl Fn(&str) -> String) {
    let socket = TcpListener::from_std(socket.try_clone().expect("a socket")).expect("a socket");
    let callers = stream::unfold((), async |()| Some((socket.accept().await.ok()?.0, ())));
    // A caller may hang up, as its node does when it crashes.
    let answers =
        callers.for_each_concurrent(None, async |caller| _ = answer(caller, &reply).await);
    let ticks = async {
        loop {
            sleep(TICK).await;
        }
    };
    tokio::join!(answers, ticks);
}

async fn answer(caller: TcpStream, reply: impl Fn(&str) -> String) -> std::io::Result<()> {
    let (mut caller, mut head) = (BufReader::new(caller), String::new());
    while caller.read_line(&mut head).await? > "\r\n".len() {}
    let length = |line: &str| line.strip_prefix("content-length: ")?.parse().ok();
    let mut body = vec![0; head.lines().find_map(length).unwrap_or(0)];
    caller.read_exact(&mut body).await?;
    let request: Value = serde_json::from_slice(&body)?;
    let last = request["messages"].as_array().and_then(|turns| turns.last()).expect("a turn");
    let content = reply(last["content"].as_str().expect("a turn is text"));
    sleep(THINKING).await;
    let body = json!({
        "choices": [{ "message": { "role": "assistant", "content": content }, "finish_reason": "stop" }],
        "usage": { "prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2 },
    });
    let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\nconnection: close";
    caller.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
}
