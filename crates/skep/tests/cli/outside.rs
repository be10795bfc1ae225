//! Real programs by other people. They have to be installed, so only CI runs these tests.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::kit::{Project, Started, assert_has};

#[test]
#[ignore = "needs npm's MCP servers: .ci/run runs it"]
fn npm_filesystem_server() {
    let project = Project::new(
        "
        agents: { files: { mcp: { command: [mcp-server-filesystem, .] } } }
        steps:
          write: { agent: files.write_file, args: { path: note.txt, content: 'é ${{ 6 * 7 }}' } }
          read: { agent: files.read_text_file, args: { path: note.txt }, needs: [write] }
          missing: { agent: files.read_text_file, args: { path: absent.txt }, optional: true }
        result: ['${{ steps.read }}', '${{ errors.missing }}']",
    );
    let result = project.run(&[], 0)["result"].clone();
    assert_eq!(result[0], json!({ "content": "é 42" }));
    assert_has(&result[1], &["files.read_text_file", "ENOENT"]);
}

#[test]
#[ignore = "needs npm's MCP servers: .ci/run runs it"]
fn npm_memory_server_keeps_every_write_of_a_fan_out() {
    let project = Project::new(
        "
        agents: { graph: { mcp: { command: [mcp-server-memory] }, env: { MEMORY_FILE_PATH: '${{ env.GRAPH }}' } } }
        steps:
          add:
            agent: graph.create_entities
            for_each: ${{ range(50) }}
            args: { entities: [{ name: 'n${{ item }}', entityType: note, observations: [] }] }
          read: { agent: graph.read_graph, needs: [add] }
        result: ${{ steps.read.entities | length }}",
    );
    let file = project.path("graph.jsonl").display().to_string();
    assert_eq!(project.with("GRAPH", &file).run(&[], 0)["result"], 50);
}

fn use_everything(project: &Project, server: &str) {
    project.write(
        "swarm.yaml",
        &format!(
            "
        agents: {{ all: {{ mcp: {server} }} }}
        steps:
          sums: {{ agent: all.get-sum, for_each: [1, 2], args: {{ a: '${{{{ item }}}}', b: 3 }} }}
          typed: {{ agent: all.get-structured-content, args: {{ location: Chicago }} }}
          long: {{ agent: all.trigger-long-running-operation, args: {{ duration: 1, steps: 2 }} }}
          image: {{ agent: all.get-tiny-image }}"
        ),
    );
    let result = project.run(&[], 0)["result"].clone();
    assert_eq!(result["sums"], json!(["The sum of 1 and 3 is 4.", "The sum of 2 and 3 is 5."]));
    assert_eq!(result["typed"]["humidity"], 82);
    assert!(
        result["image"].as_array().expect("a list").iter().any(|block| block["type"] == "image")
    );
    assert_has(project.skep(&["runs", "trace", "r"]).stdout, &["TASK_PROGRESS"]);
}

#[test]
#[ignore = "needs npm's MCP servers: .ci/run runs it"]
fn npm_everything_server_on_stdio() {
    use_everything(&Project::empty(), "{ command: [mcp-server-everything, stdio] }");
}

#[test]
#[ignore = "needs npm's MCP servers: .ci/run runs it"]
fn npm_everything_server_over_both_transports_of_http() {
    // The server has no setting for its address, and would listen on every interface.
    const LOOPBACK_ONLY: &str = "--import=data:text/javascript,import{Server}from'node:net';const{listen}=Server.prototype;\
        Server.prototype.listen=function(p,f){return(listen.call(this,p,'127.0.0.1',f))}";
    for (transport, path) in [("streamableHttp", "mcp"), ("sse", "sse")] {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let project = Project::empty();
        let mut command = project.command("mcp-server-everything");
        command.arg(transport).env("PORT", port.to_string()).env("NODE_OPTIONS", LOOPBACK_ONLY);
        let mut server =
            Started(command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
        let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines();
        assert!(log.any(|line| line.unwrap().contains("on port")));
        use_everything(&project, &format!("{{ url: 'http://127.0.0.1:{port}/{path}' }}"));
    }
}

#[test]
#[ignore = "needs npm's MCP servers: .ci/run runs it"]
fn npm_everything_server_puts_its_question_to_a_person() {
    let project = Project::new(
        "agents: { all: { mcp: { command: [mcp-server-everything, stdio] } } }\n\
         steps: { s: { agent: all.trigger-elicitation-request } }",
    );
    let mut runner = project.start(&["run", "--id", "r", "--json"]);
    let asked = || {
        serde_json::from_str::<Value>(&project.skep(&["runs", "show", "r", "--json"]).stdout)
            .ok()?["questions"]
            .get(0)
            .cloned()
    };
    assert_has(
        crate::kit::eventually("the question", asked),
        &["`all` asks", r#""required":["name"]"#],
    );
    assert_has(
        project.skep(&["approve", "r", "--value", r#"{"name": 5}"#]).expect(2).stderr,
        &["does not fit"],
    );
    project.skep(&["approve", "r", "--value", r#"{"name": "Lamp"}"#]).expect(0);
    assert_eq!(runner.wait(), Some(0));
    assert_has(project.lines("out").concat(), &["Name: Lamp"]);
}

#[test]
#[ignore = "needs the MCP SDK: .ci/run runs it"]
fn python_server_that_asks_lets_other_calls_have_their_turns() {
    let project = Project::new(&format!(
        "agents: {{ shop: {{ mcp: {{ command: ['{}', AGENTS/asking.py] }} }} }}\nsteps: {{ s: {{ agent: shop.refund, for_each: [1, 2] }} }}",
        crate::kit::python()
    ));
    assert_eq!(project.run(&[], 3)["questions"].as_array().unwrap().len(), 2);
    project.skep(&["approve", "r", "--all", "--value", r#"{"amount": 5}"#]).expect(0);
    assert_has(&project.run(&[], 0)["result"]["s"][1], &["refunded 5"]);
}

fn run_with_real_model(swarm: &str, flags: &[&str]) -> Value {
    let url = std::env::var("SKEP_TEST_MODEL_URL").expect(".ci/model sets this");
    let models = format!(
        "models: {{ default: {{ provider: openai, name: m, base_url: '{url}', temperature: 0, max_tokens: 300 }} }}"
    );
    Project::new(&format!("{models}\n{swarm}")).skep(&[&["run", "--json"], flags].concat()).json()
}

#[test]
#[ignore = "needs llama.cpp and a model: .ci/full runs it"]
fn real_model_is_held_to_a_schema() {
    let outcome = run_with_real_model(
        "
agents:
  reader:
    model: default
    output_schema:
      type: object
      properties: { city: { enum: [Oslo, Lisbon, Kyoto] }, nights: { type: integer } }
      required: [city, nights]
      additionalProperties: false
steps: { s: { agent: reader, task: 'Extract the booking: I will stay in Lisbon for 3 nights.' } }",
        &[],
    );
    assert_eq!(
        json!([outcome["result"]["s"], outcome["model_calls"]]),
        json!([{ "city": "Lisbon", "nights": 3 }, 1]),
        "{outcome}"
    );
    assert!(outcome["tokens"]["input"].as_u64() > Some(10));
}

#[test]
#[ignore = "needs llama.cpp and a model: .ci/full runs it"]
fn real_model_plans_a_goal() {
    let swarm = "agents: { clock: { description: Tells the time., command: [echo, '\"noon\"'] } }";
    // So small a model loses count of its braces in a plan of two steps.
    let outcome =
        run_with_real_model(swarm, &["--goal", "Ask the clock for the time, in one step."]);
    assert_eq!(outcome["status"], "succeeded", "{outcome}");
    assert_has(&outcome["result"], &["noon"]);
}

#[test]
#[ignore = "needs llama.cpp and a model: .ci/full runs it"]
fn real_model_streams_its_reply_and_counts_its_tokens() {
    let url = std::env::var("SKEP_TEST_MODEL_URL").expect(".ci/model sets this");
    let model = format!(
        "{{ provider: openai, name: m, base_url: '{url}', temperature: 0, max_tokens: 100 }}"
    );
    let said = Project::new(&format!("models: {{ default: {model} }}"))
        .skep(&["doctor", "--model", "default"])
        .stdout;
    // So small a model does not always call a tool.
    assert_has(said, &["✓ A plain reply", "tokens in", "✓ A schema", "A tool loop"]);
}
