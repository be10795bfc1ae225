//! Threads, long tool loops, and what goes to a model by reference.

use serde_json::{Value, json};

use crate::kit::{Project, assert_has};
use crate::server::{Request, Server, calls, says};

const BUDGET: usize = 2000;

fn is_summing_up(request: &Request) -> bool {
    request.body["messages"][0]["content"]
        .as_str()
        .is_some_and(|it| it.starts_with("Sum up this part"))
}

fn last_message(request: &Request) -> String {
    request.body["messages"].as_array().and_then(|it| it.last()).expect("a message")["content"]
        .to_string()
}

fn project(server: &Server, rest: &str) -> Project {
    Project::new(&format!("{}\n{rest}", server.models_with(&format!("budget: {BUDGET}"))))
}

/// At the four characters for a token that providers quote for English.
fn assert_within_budget(server: &Server) {
    let longest =
        server.requests().iter().map(|it| it.body.to_string().len()).max().expect("a request");
    assert!(longest <= 4 * BUDGET, "{longest}");
}

#[test]
fn a_thread_carries_on_within_its_budget_and_keeps_the_originals() {
    let server = Server::new(|number, request| match is_summing_up(request) {
        true => says("They talked of the zeroth topic."),
        false => says(format!("Answer {number}. {}", "Words fill this line. ".repeat(12))),
    });
    let project = project(
        &server,
        "
inputs: { say: { type: string } }
agents: { chat: { model: default } }
steps: { reply: { agent: chat, task: '${{ inputs.say }}' } }
result: ${{ steps.reply }}",
    );
    let ask = |thread: &str, say: &str| {
        project.skep(&["run", "--thread", thread, "--input", &format!("say={say}")]).expect(0);
        server.requests().last().unwrap().body.to_string()
    };
    let prompts = Vec::from_iter((0..9).map(|turn| ask("t", &format!("topic-{turn}"))));
    assert_has(&prompts[1], &["topic-0", "Answer 0."]);
    assert_has(&prompts[8], &["the zeroth topic", "topic-7"]);
    assert!(!prompts[8].contains("topic-0") && !ask("other", "hello").contains("topic"));
    let summaries = server.requests().into_iter().filter(is_summing_up).count();
    assert!((1..4).contains(&summaries), "{summaries}");
    assert_within_budget(&server);

    let first = project.column(&["memory", "search", "--thread", "t", "--limit", "1", "0"], "id");
    project.skep(&["memory", "forget", &first[0]]).expect(0);
    assert_eq!(project.column(&["memory", "list", "--thread", "t"], "id").len(), 8);
    assert!(!project.stores("zeroth") && !project.stores("Swarm: Answer 0."));
}

#[test]
fn a_long_loop_is_summed_up_once_even_across_a_crash_and_can_look_back() {
    let server = Server::new(|_, request| {
        let last = last_message(request);
        match last
            .split("page-")
            .nth(1)
            .and_then(|rest| rest.split(' ').next()?.parse::<u32>().ok())
        {
            _ if is_summing_up(request) => says("I have read some pages."),
            _ if last.contains("At byte") => says(last),
            Some(12) => calls("search_ref", r#"{"ref": "earlier", "query": "page-1 ends"}"#),
            page => calls("page", &json!({ "n": page.unwrap_or(0) + 1 }).to_string()),
        }
    });
    let project = project(
        &server,
        r#"
agents:
  page:
    output: text
    command: [sh, -c, 'echo $0 >> log; until [ $0 -lt 10 -o -e go ]; do sleep 0.02; done; printf "page-$0 %0900d ends" 0', '${{ args.n }}']
  reader: { model: default, tools: [page] }
steps: { s: { agent: reader, task: Read on } }"#,
    );
    let runner = project.start(&["run", "--id", "r"]);
    project.await_lines("log", 10);
    drop(runner);
    assert!(server.requests().iter().any(is_summing_up));
    project.write("go", "");
    let outcome = project.run(&[], 0);
    assert_has(&outcome["result"]["s"], &["page-1 000"]);
    assert_eq!(project.lines("log").join(" "), "1 2 3 4 5 6 7 8 9 10 10 11 12");
    let summaries = server.requests().into_iter().filter(is_summing_up).count();
    assert_eq!(
        [outcome["model_calls"].clone(), server.requests().len().into()],
        [14 + summaries; 2]
    );
    assert_within_budget(&server);
}

#[test]
fn a_large_argument_or_result_goes_by_reference() {
    let server = Server::playing([
        calls("search_ref", r#"{"ref": "args.book", "query": "needle"}"#),
        calls("dump", "{}"),
        calls("read_ref", r#"{"ref": "result.1.0", "from": 59990}"#),
        says("Found."),
    ]);
    let project = project(
        &server,
        r#"
agents:
  dump: { command: [cat, book], output: text }
  reader: { model: default, tools: [dump] }
steps:
  book: { agent: dump }
  s: { agent: reader, task: Look, args: { book: "${{ steps.book }}", hint: small } }"#,
    );
    project.write("book", &format!("{0}The needle is blue. {0}", "Only hay here. ".repeat(4000)));
    project.run(&[], 0);
    let told = Vec::from_iter(server.requests().iter().map(last_message));
    assert_has(&told[0], &["`args.book`, of 120020 bytes", "small"]);
    assert_has(&told[1], &["At byte 59", "needle is blue"]);
    assert_has(&told[2], &["`result.1.0`"]);
    assert_has(&told[3], &["Bytes 59990 to", "needle is blue"]);
    assert_within_budget(&server);
}

#[test]
fn files_and_images_are_shown_to_a_model_and_named_to_other_agents() {
    let server = Server::playing([calls("camera", "{}"), says("A dot.")]);
    let project = Project::new(&format!(
        r#"
{}
agents:
  camera: {{ command: [echo, '[{{"type": "image", "mimeType": "image/jpeg", "data": "c2hvdA=="}}]'] }}
  viewer: {{ model: default, tools: [camera] }}
steps:
  look: {{ agent: viewer, task: Compare, files: [dot.PNG, notes.txt] }}
  miss: {{ agent: viewer, files: absent.txt, optional: true }}"#,
        server.models()
    ));
    project.write("dot.PNG", "pixels");
    project.write("notes.txt", "It is round.");
    assert_has(
        &project.run(&[], 0)["steps"]["miss"]["error"],
        &["cannot pass the file absent.txt"],
    );
    let messages = server.requests()[1].body["messages"].clone();
    let images = |at: usize| messages[at]["content"][1]["image_url"]["url"].clone();
    assert_eq!(
        [images(1), images(4)],
        ["data:image/png;base64,cGl4ZWxz", "data:image/jpeg;base64,c2hvdA=="]
    );
    assert_has(&messages[0], &["It is round."]);
    assert!(!messages[3].to_string().contains("c2hvdA"));
    let trace = project.skep(&["runs", "trace", "r", "--json"]).json_lines();
    let refs = Value::from_iter(trace.iter().map(|it| it["context_capsule"]["refs"].clone()));
    assert_has(
        refs,
        &[&format!("file:{}", project.path("notes.txt").canonicalize().unwrap().display())],
    );
}

#[test]
fn a_plan_and_its_summary_stay_within_the_budget() {
    let server =
        Server::playing([says(json!({ "steps": { "s": { "agent": "a0" } } })), says("Done.")]);
    let agent = |n| {
        (
            format!("a{n}"),
            json!({ "description": "Counts. ".repeat(60), "command": ["seq", "20000"], "output": "text" }),
        )
    };
    let project = Project::new(&format!(
        "{}\nagents: {}",
        server.models_with("budget: 4000"),
        Value::from_iter((0..20).map(agent))
    ));
    project.skep(&["memory", "add", &"Count it all. ".repeat(500)]).expect(0);
    project.run(&["--goal", "Count"], 0);
    for request in server.requests() {
        let messages = request.body["messages"].as_array().unwrap();
        let bytes: usize = messages.iter().map(|it| it["content"].as_str().unwrap().len()).sum();
        assert!((6000..=3 * 4000).contains(&bytes), "{bytes}");
    }
}
