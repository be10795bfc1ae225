//! Runs, questions, keys and memory over HTTP.

use serde_json::{Value, json};

use super::{NOTE, Site, release};
use crate::kit::{Project, assert_has, repository};

#[test]
fn a_run_is_started_once_for_its_id_and_listed_in_pages() {
    let site = Site::new(NOTE, &[]);
    for (id, n, status) in [("a", 1, 201), ("a", 1, 200), ("b", 2, 201)] {
        let outcome =
            site.post("/v1/runs?wait=60", json!({ "id": id, "inputs": { "n": n } })).expect(status);
        assert_eq!(json!([outcome["status"], outcome["result"]]), json!(["succeeded", n]));
    }
    site.post("/v1/runs", json!({ "id": "a", "inputs": { "n": 3 } })).expect(409);
    assert_has(
        site.post("/v1/runs", json!({ "inputs": { "m": 1 } })).expect(422),
        &["unknown input `m`"],
    );
    assert_eq!(site.lines("log"), ["1", "2"]);
    assert_eq!(
        [
            site.get("/v1/runs?limit=1")[0]["run"].take(),
            site.get("/v1/runs?before=b")[0]["run"].take()
        ],
        ["b", "a"]
    );
    assert_has(
        site.ask("GET /metrics", &[], "").body,
        &[r#"skep_runs_total{swarm="s",status="succeeded"}"#, "skep_active_runs"],
    );
}

#[test]
fn a_question_is_answered_once_and_the_trace_goes_on_after_the_last_event_seen() {
    let site = Site::new("steps: { sure: { ask: Go?, save: answer } }", &[]);
    assert_eq!(
        site.post("/v1/runs?wait=60", json!({ "id": "r" })).expect(201)["status"],
        "waiting"
    );
    let (listed, since) =
        (site.get("/v1/questions"), &site.get("/v1/runs/r")["questions"][0]["since"]);
    assert_eq!(
        listed,
        json!([{ "run": "r", "swarm": "s", "id": "q0.0", "task": "sure", "question": "Go?", "call": null, "schema": null, "since": since, "until": null }])
    );
    let follow =
        |after: &str| site.ask("GET /v1/runs/r/trace", &[("Last-Event-ID", after)], "").body;
    let live = std::thread::scope(|scope| {
        let live = scope.spawn(|| follow(""));
        for status in [202, 409] {
            site.post("/v1/runs/r/answers", json!({ "approved": false, "note": "No" }))
                .expect(status);
        }
        live.join().unwrap()
    });
    let data = |text: &str| {
        Vec::from_iter(
            text.lines()
                .filter_map(|it| serde_json::from_str::<Value>(it.strip_prefix("data: ")?).ok()),
        )
    };
    let trace =
        [site.skep(&["runs", "trace", "r", "--json"]).json_lines(), vec!["succeeded".into()]]
            .concat();
    assert_eq!((data(&live), data(&follow("2"))), (trace.clone(), trace[2..].to_vec()));
    assert_eq!(
        site.get("/v1/runs/r/context")[0]["value"],
        json!({ "approved": false, "note": "No" })
    );
}

#[test]
fn a_full_server_says_when_to_come_back_and_a_run_can_be_cancelled() {
    let site = Site::new(NOTE, &["--max-runs", "1"]);
    site.write("hold", "");
    site.post("/v1/runs", json!({ "id": "r" })).expect(201);
    let refused = site.post("/v1/runs", json!({}));
    assert_has(&refused.head, &["429", "retry-after: 1"]);
    site.post("/v1/runs/r/cancel", json!({})).expect(202);
    assert_eq!(site.get("/v1/runs/r?wait=60")["status"], "cancelled");
    release(&site);
}

#[test]
fn an_agents_concurrency_holds_across_runs() {
    let site = Site::new(
        "
agents: { one: { command: [sh, -c, 'mkdir lock && sleep 0.05 && rmdir lock'], concurrency: 1 } }
steps: { s: { agent: one } }
triggers: { t: { topic: t } }",
        &[],
    );
    site.publish(vec![json!({}); 6]).expect(202);
    site.await_runs("succeeded", 6);
}

#[test]
fn a_swarms_keys_memory_and_agents_are_at_hand_but_no_other_swarms_runs() {
    let site = Site::new(NOTE, &[]);
    let write = |version| {
        site.post(
            "/v1/swarms/s/context",
            json!({ "key": "a/b", "append": 1, "if_version": version }),
        )
    };
    assert_eq!(write(0).expect(200), json!({ "version": 1 }));
    write(0).expect(409);
    assert_eq!(
        site.get("/v1/swarms/s/context?prefix=a/"),
        json!([{ "key": "a/b", "value": [1], "version": 1 }])
    );
    site.skep(&["memory", "add", "--scope", "user", "My own tide table"]).expect(0);
    let id =
        site.post("/v1/swarms/s/memory", json!({ "text": "High tide" })).expect(200)["id"].take();
    assert_eq!(site.get("/v1/swarms/s/memory?query=tides").as_array().map(Vec::len), Some(1));
    site.ask(&format!("DELETE /v1/swarms/s/memory/{}", id.as_str().unwrap()), &[], "").expect(204);
    assert_eq!(site.get("/v1/swarms/s/memory?query=tides"), json!([]));
    assert_eq!(site.get("/v1/swarms/s/agents?query=note")[0]["agent"], "note");

    site.write("other.yaml", "result: 1");
    site.run(&["other.yaml"], 0);
    site.ask("GET /v1/runs/r", &[], "").expect(404);
    assert_eq!(site.get("/v1/runs"), json!([]));
}

#[test]
fn the_openapi_document_is_the_one_that_is_checked_in() {
    let checked_in = std::fs::read_to_string(repository("docs/openapi.json")).unwrap();
    assert_eq!(
        Project::empty().skep(&["schema", "--api"]).stdout,
        checked_in,
        "run `skep schema --api > docs/openapi.json`"
    );
    assert_eq!(
        Site::new(NOTE, &[]).get("/v1/openapi.json"),
        serde_json::from_str::<Value>(&checked_in).unwrap()
    );
}

#[test]
#[ignore = "needs schemathesis: .ci/run runs it"]
fn schemathesis_finds_no_server_error() {
    let site = Site::new(&format!("{NOTE}triggers: {{ t: {{ topic: t }} }}"), &[]);
    site.post("/v1/runs?wait=60", json!({ "id": "r" })).expect(201);
    let bearer = format!("Authorization: Bearer {}", super::ADMIN);
    let checks =
        "not_a_server_error,response_schema_conformance,content_type_conformance,ignored_auth";
    let document = format!("{}/v1/openapi.json", site.url);
    // First with any names, and then with names that exist.
    for fixed in
        ["", "[parameters]\n\"path.swarm\" = \"s\"\n\"path.id\" = \"r\"\n\"path.trigger\" = \"t\""]
    {
        site.write("schemathesis.toml", fixed);
        let flags = [
            "--checks",
            checks,
            "--seed",
            "1",
            "--max-examples",
            "30",
            "--phases",
            "coverage,fuzzing",
        ];
        site.execute(
            "schemathesis",
            &[&["run", &document, "--header", &bearer], &flags[..]].concat(),
        )
        .expect(0);
    }
}
