//! Long numbers keep every digit, wherever they come in.

use serde_json::{Value, json};

use crate::bridges::serve;
use crate::kit::{Project, assert_has};
use crate::server::{Server, calls, says};

/// As `digits.py` writes them too.
const WRITTEN: &str =
    r#"{"id": 123456789012345678901, "sum": 0.12345678901234567890, "n": 0.10000000000000001}"#;

fn kept() -> Value {
    json!({ "id": "123456789012345678901", "sum": "0.12345678901234567890", "n": 0.1 })
}

#[test]
fn from_every_kind_of_agent() {
    let project = Project::empty();
    let (_server, url) = serve(&project, "python3", "digits.py");
    project.write(
        "swarm.yaml",
        &"
agents:
  command: { command: [python3, AGENTS/digits.py, command] }
  worker: { worker: [python3, AGENTS/digits.py, worker] }
  stdio: { mcp: { command: [python3, AGENTS/digits.py, mcp] } }
  json: { mcp: { url: 'URL/json' } }
  events: { mcp: { url: 'URL/events' } }
  refusing: { mcp: { url: 'URL/refusing' } }
  http: { http: { base_url: 'URL', operations: { get: { path: /get } } } }
  a2a: { a2a: 'URL' }
steps:
  command: { agent: command, writes: [k] }
  socket: { value: '${{ context.k }}' }
  worker: { agent: worker }
  stdio: { agent: stdio.get }
  json: { agent: json.get }
  events: { agent: events.get }
  http: { agent: http.get }
  refusing: { agent: refusing.get, optional: true }
  a2a: { agent: a2a, args: { fits: 9007199254740991, over: 9007199254740993 } }"
            .replace("URL", &url),
    );
    let outcome = project.run(&[], 0);
    for step in ["command", "socket", "worker", "stdio", "json", "events", "http"] {
        assert_eq!(outcome["result"][step], kept(), "{step}");
    }
    let sent = json!({ "fits": 9_007_199_254_740_991_u64, "over": "9007199254740993" });
    assert_eq!(outcome["result"]["a2a"], json!([kept(), sent]));
    assert_has(&outcome["steps"]["refusing"]["error"], &["503", "come back later"]);
}

#[test]
fn from_a_models_call_and_its_answer() {
    let server = Server::playing([calls("note", WRITTEN), says(WRITTEN)]);
    let project = Project::new(&format!(
        "{}
agents:
  note: {{ command: [tee, heard] }}
  asker: {{ model: default, tools: [note], output_schema: {{ type: object }} }}
steps: {{ s: {{ agent: asker, task: Go }} }}",
        server.models()
    ));
    assert_eq!(project.run(&[], 0)["result"]["s"], kept());
    assert_eq!(project.lines("heard"), [kept().to_string()]);
}

#[test]
fn from_files_and_flags() {
    let project = Project::new(&format!(
        "
inputs: {{ flag: {{}}, file: {{}}, yaml: {{ default: &numbers {WRITTEN} }} }}
result:
  - ${{{{ inputs.flag }}}}
  - ${{{{ inputs.file }}}}
  - ${{{{ inputs.yaml }}}}
  - <<: *numbers"
    ));
    project.write("inputs.json", &format!(r#"{{"file": {WRITTEN}}}"#));
    let flags = ["--input", &format!("flag={WRITTEN}"), "--input-file", "inputs.json"];
    assert_eq!(project.run(&flags, 0)["result"], json!([kept(), kept(), kept(), kept()]));
}

#[test]
fn from_the_rows_of_a_file() {
    let project = Project::new("inputs: { id: {}, sum: {}, n: {} }\nresult: ${{ inputs }}");
    let table = "id,sum,n\n123456789012345678901,0.12345678901234567890,0.10000000000000001";
    for (name, rows) in [("rows.jsonl", WRITTEN), ("rows.csv", table)] {
        project.write(name, rows);
        assert_eq!(project.skep(&["run", "--each", name]).expect(0).json()["result"], kept());
    }
}

#[test]
fn where_only_a_number_will_do_a_long_one_is_refused() {
    let project = Project::new("inputs: { id: { type: integer } }\nresult: ${{ inputs.id }}");
    let refused = project.skep(&["run", "--input", "id=123456789012345678901"]).expect(2);
    assert_has(refused.stderr, &["123456789012345678901", "kept as text"]);
    assert_eq!(project.run(&["--input", "id=18446744073709551615"], 0)["result"], u64::MAX);
}

#[test]
fn a_service_that_takes_a_number_is_sent_one_with_every_digit() {
    let project = Project::empty();
    let (_server, url) = serve(&project, "python3", "service.py");
    project.write(
        "api.yaml",
        "
openapi: 3.1.0
paths:
  /orders/{id}:
    post:
      operationId: pay
      parameters: [{ name: id, in: path, schema: { type: integer } }]
      requestBody:
        content:
          application/json:
            schema: { properties: { sums: { items: { type: number } }, label: { type: string } } }",
    );
    let (id, sum) = ("123456789012345678901", "0.12345678901234567890");
    project.write(
        "swarm.yaml",
        &format!(
            "
agents: {{ shop: {{ openapi: {{ document: api.yaml, base_url: '{url}' }} }} }}
steps: {{ s: {{ agent: shop.pay, args: {{ id: {id}, body: {{ sums: [1, {sum}], label: {id} }} }} }} }}"
        ),
    );
    let sent =
        json!([format!("POST /orders/{id}"), format!(r#"{{"sums":[1,{sum}],"label":"{id}"}}"#)]);
    assert_eq!(project.run(&[], 0)["result"]["s"], sent);
}

#[test]
fn an_input_for_numbers_and_text_reads_a_number_where_that_loses_nothing() {
    let project =
        Project::new("inputs: { n: { type: [number, string] } }\nresult: ${{ inputs.n }}");
    let long = "123456789012345678901";
    for (given, read) in [("5", json!(5)), ("02134", json!("02134")), (long, json!(long))] {
        let ended = project.skep(&["run", "--json", "--input", &format!("n={given}")]).expect(0);
        assert_eq!(ended.json()["result"], read);
    }
}
