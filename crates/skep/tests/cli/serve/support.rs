//! The template `support`, whose server is killed at each stage.

use std::fs::File;
use std::net::TcpListener;

use serde_json::{Value, json};

use super::{Site, launch, request};
use crate::examples::example;
use crate::kit::{Started, assert_has, eventually};

/// The text of the reply, as the page gets it.
fn chat(page: &str, message: &str) -> String {
    let reply = request(page, "POST /chat", &[], &json!({ "message": message }).to_string())
        .expect("the backend answers");
    let pieces = Vec::from_iter(
        reply.body.lines().map(|line| serde_json::from_str::<Value>(line).expect("JSON")),
    );
    pieces.iter().filter_map(|piece| piece["text"].as_str()).collect()
}

#[test]
fn a_refund_and_its_follow_up_happen_once_though_the_server_is_killed_at_each_stage() {
    let project = example("support");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let mut demo = project.command("python3");
    demo.args([
        "demo.py",
        "--port=0",
        "--settles-after=2",
        "--follow-up-after=3s",
        &format!("--skep=http://{address}"),
    ]);
    let _demo =
        Started(demo.stdout(File::create(project.path("shop.log")).unwrap()).spawn().unwrap());
    let page = project.await_lines("shop.log", 2).remove(1);
    let variables = project.lines("demo.env");
    let project = variables
        .iter()
        .filter_map(|line| line.split_once('='))
        .fold(project, |project, (name, value)| project.with(name, value));
    let (process, url) = launch(&project, &address, &[]);
    let mut site = Site { process, project, url };

    assert_has(chat(&page, "Where is order 1002?"), &["You have no order 1002"]);
    assert_has(chat(&page, "Sorry, it is 1001."), &["kettle"]);
    site.restart_in_place();
    // The order's number is only in the earlier turns.
    std::thread::scope(|scope| {
        scope.spawn(|| request(&page, "POST /chat", &[], r#"{"message": "I want a refund"}"#));
        eventually("the third run", || {
            (site.skep(&["runs", "list", "--json"]).json_lines().len() == 3).then_some(())
        });
        site.restart_in_place();
    });
    let id =
        site.skep(&["runs", "list", "--json"]).json_lines()[0]["run"].as_str().unwrap().to_owned();
    let kill_at = |site: &mut Site, step: &str| {
        let has_begun = || {
            site.skep(&["runs", "show", &id, "--json"]).json()["steps"][step]["status"] != "pending"
        };
        eventually(step, || has_begun().then_some(()));
        site.restart_in_place();
    };
    kill_at(&mut site, "review");
    site.skep(&["approve", &id, "--value", r#"{"amount": 25}"#]).expect(0);
    for step in ["refund", "paid", "rest", "follow_up"] {
        kill_at(&mut site, step);
    }
    eventually("the end", || {
        (site.skep(&["runs", "show", &id, "--json"]).json()["status"] == "succeeded").then_some(())
    });
    assert_eq!(
        site.lines("shop.log")[2..],
        [
            r#"refunds: {"order": "1001", "amount": 25}"#,
            r#"mail: {"to": "customer-1", "text": "Has your refund of 25 arrived?"}"#
        ]
    );
    assert_has(
        request(&page, "GET /history", &[], "").unwrap().body,
        &["I want a refund", "asked a colleague"],
    );
}
