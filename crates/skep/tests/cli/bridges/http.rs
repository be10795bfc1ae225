//! `http`.

use serde_json::{Value, json};

use super::{call, serve};
use crate::kit::{Project, Started, assert_has};
use crate::server::{Server, calls, says};

const KEY: &str = "a-key-for-the-service";

fn service(more: &str) -> (Project, Started, String) {
    let project = Project::empty().with("KEY", KEY);
    let (server, url) = serve(&project, "python3", "service.py");
    let bridge = format!(
        "http: {{ base_url: '{url}/v1/', headers: {{ Authorization: '${{{{ secrets.KEY }}}}' }}, {more} operations: {{
          get: {{ path: '/{{action}}', description: Gets a thing. }}, post: {{ method: post, path: '/{{action}}' }} }} }}"
    );
    (project, server, bridge)
}

fn requests(project: &Project) -> Vec<Value> {
    project.lines("requests").iter().map(|line| serde_json::from_str(line).expect("JSON")).collect()
}

#[test]
fn arguments_become_the_path_and_the_query_or_the_body() {
    let (project, _server, bridge) = service("query: { v: 2 },");
    let results = call(
        &project,
        &bridge,
        &[
            (
                "get",
                json!({ "action": 7, "q": "a&b=c #é", "tag": ["x", 2], "none": null, "v": "mine" }),
            ),
            ("post", json!({ "action": "add", "name": "x", "none": null })),
            ("get", json!({ "action": "says", "type": "text/plain", "text": "{plain" })),
            ("get", json!({ "action": "says", "type": "application/json" })),
        ],
    );
    assert_eq!(
        json!(results),
        json!([
            ["GET /v1/7?q=a%26b%3Dc+%23%C3%A9&tag=x&tag=2&v=2", ""],
            ["POST /v1/add?v=2", r#"{"name":"x","none":null}"#],
            "{plain",
            null,
        ])
    );
    let form =
        bridge.replace("headers: {", "headers: { Content-Type: application/x-www-form-urlencoded,");
    assert_eq!(
        call(&project, &form, &[("post", json!({ "action": "add", "name": "x y" }))])[0][1],
        "name=x+y"
    );
    let post = &requests(&project)[1]["headers"];
    assert_eq!(
        (&post["authorization"], &post["content-type"]),
        (&json!(KEY), &json!("application/json"))
    );
    assert!(post["idempotency-key"].is_string());
}

#[test]
fn neither_an_argument_nor_a_redirect_leads_to_another_host() {
    let (project, _server, bridge) = service("");
    let elsewhere = Project::empty();
    let (_other, other) = serve(&elsewhere, "python3", "service.py");
    let get = |action: &str| ("get", json!({ "action": action }));
    let redirect = |method, more: Value| {
        let mut args = more;
        args["action"] = "redirect".into();
        (method, args)
    };
    let results = call(
        &project,
        &bridge,
        &[
            get(&other),
            get("a?b#c%2e"),
            get(".."),
            get("../admin"),
            get(""),
            redirect("get", json!({ "to": other })),
            redirect("get", json!({ "to": other.replace("http:", "") })),
            redirect("get", json!({ "to": "/v2/moved", "status": 301 })),
            redirect("get", json!({})),
        ],
    );
    let port = other.rsplit(':').next().unwrap();
    assert_eq!(results[0][0], format!("GET /v1/http%3A%2F%2F127.0.0.1%3A{port}"));
    assert_eq!(
        (&results[1][0], &results[7][0]),
        (&json!("GET /v1/a%3Fb%23c%252e"), &json!("GET /v2/moved"))
    );
    for (at, why) in [
        (2, "`..`"),
        (3, "`..`"),
        (4, "needs a value"),
        (5, "no other host"),
        (6, "no other host"),
        (8, "more than 5 times"),
    ] {
        assert_has(&results[at], &[why]);
    }
    assert_eq!(requests(&elsewhere).len(), 0);
}

#[test]
fn a_bad_response_fails_its_task_and_shows_no_secret() {
    let (project, server, bridge) = service("max_bytes: 100000,");
    let results = call(
        &project,
        &bridge,
        &[
            ("get", json!({ "action": "status", "is": 403 })),
            ("get", json!({ "action": "endless" })),
            ("get", json!({ "action": "says", "type": "application/problem+json", "text": "{" })),
            ("get", json!({ "action": "says", "type": "image/png", "text": "ÿ" })),
            ("get", json!({ "action": "busy", "for": 9000 })),
            ("get", json!([])),
        ],
    );
    let whys = [
        "`b.get`: 403 Forbidden: not for",
        "longer than 100000 bytes",
        "not the JSON",
        "not UTF-8",
        "wait 9000 s",
        "is an object",
    ];
    results.iter().zip(whys).for_each(|(result, why)| assert_has(result, &[why]));
    project.execute("grep", &["-r", KEY, "state"]).expect(1);
    drop(server);
    assert_has(
        &call(&project, &bridge, &[("get", json!({ "action": "x" }))])[0],
        &["cannot reach http://127.0.0.1:", "refused"],
    );
}

#[test]
fn all_tasks_keep_to_one_rate_and_share_a_pause() {
    let (project, _server, bridge) = service("rate: 10/s,");
    project.write("swarm.yaml", &format!(
        "steps: {{ s: {{ agent: b.get, for_each: [1, 2, 3, 4, 5, 6], args: {{ action: busy, for: 1 }} }} }}\nagents:\n  b:\n    {bridge}"
    ));
    project.run(&[], 0);
    let times = Vec::from_iter(requests(&project).iter().map(|it| it["at"].as_f64().unwrap()));
    // Six gaps of the rate, one of which the pause has lengthened. A busy machine only adds to them.
    assert_eq!(times.len(), 7);
    assert!(times[6] - times[0] >= 1.0, "{times:?}");
}

#[test]
fn a_server_error_is_retried_and_a_refusal_is_not() {
    let (project, _server, bridge) = service("");
    project.write("swarm.yaml", &format!(
        "steps: {{ s: {{ agent: b.get, for_each: [404, 500], retry: 2, optional: true, args: {{ action: status, is: '${{{{ item }}}}' }} }} }}\nagents:\n  b:\n    {bridge}"
    ));
    project.run(&[], 0);
    let count = |status| {
        requests(&project).iter().filter(|it| it["line"].to_string().contains(status)).count()
    };
    assert_eq!((count("404"), count("500")), (1, 3));
}

#[test]
fn a_model_calls_an_operation_and_never_sees_the_key() {
    let (project, _server, bridge) = service("");
    let model =
        Server::playing([calls("b__get", r#"{"action": "status", "is": 401}"#), says("Denied")]);
    project.write("swarm.yaml", &format!(
        "{}\nsteps: {{ s: {{ agent: m, task: Try }} }}\nagents:\n  m: {{ model: default, tools: [b.get] }}\n  b:\n    {bridge}",
        model.models()
    ));
    assert_eq!(project.run(&[], 0)["result"]["s"], "Denied");
    let sent = model.requests()[1].body.to_string();
    assert_has(&sent, &["Gets a thing.", "401 Unauthorized"]);
    assert!(!sent.contains(KEY) && !sent.contains("b__post"));
}

#[test]
fn a_response_is_read_in_its_charset_and_half_an_emoji_does_not_spoil_it() {
    let (project, _server, bridge) = service("");
    let says =
        |kind: &str, text: &str| ("get", json!({ "action": "says", "type": kind, "text": text }));
    let calls = [
        says("text/plain; charset=ISO-8859-1", "café"),
        says("application/json;charset=\"windows-1252\"", r#"["é"]"#),
        says("application/json", r#"["cut \ud83d", "\\ud83d"]"#),
    ];
    assert_eq!(
        json!(call(&project, &bridge, &calls)),
        json!(["café", ["é"], ["cut \u{fffd}", "\\ud83d"]])
    );
}
