//! A client against a broker that the test plays.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::thread;

use serde_json::{Value, json};
use skep_protocol::scp::Hello;
use skep_protocol::scp::methods::{Inject, ReportActivity, ReportPrompt};
use skep_relay_client::{Client, RelayDir};

/// Serves one connection until `inject`, and returns the methods that it carried out. After `most`
/// of them it is stopping.
fn serve(listener: &UnixListener, most: usize) -> std::io::Result<Vec<Value>> {
    let (mut stream, _) = listener.accept()?;
    let mut served = Vec::new();
    for line in BufReader::new(stream.try_clone()?).lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let answer = if served.len() < most {
            served.push(request["method"].clone());
            json!({ "id": request["id"], "result": { "capabilities": [], "limits": {} } })
        } else {
            json!({ "id": request["id"], "error": { "code": -32000, "message": "going", "data": { "code": "unauthorized", "cause": "stopping" } } })
        };
        // The client may have hung up at the first refusal.
        let _ = stream.write_all(format!("{answer}\n").as_bytes());
        if request["method"] == "inject" {
            break;
        }
    }
    Ok(served)
}

#[test]
fn the_next_broker_gets_the_posted_requests_that_the_last_one_did_not_carry_out() {
    let folder = tempfile::tempdir().unwrap();
    let dir = RelayDir::at(folder.path()).unwrap();
    dir.prepare().unwrap();
    let listener = UnixListener::bind(&dir.socket).unwrap();
    let brokers = thread::spawn(move || [2, 9].map(|most| serve(&listener, most).unwrap()));
    let mut client = Client::saying(dir, Hello::default()).without_starting();
    client.post(ReportPrompt::default()).unwrap();
    client.post(ReportActivity::default()).unwrap();
    client.call(Inject::default()).unwrap();
    let served = json!(brokers.join().unwrap());
    assert_eq!(served, json!([["hello", "prompted"], ["hello", "event", "inject"]]));
}
