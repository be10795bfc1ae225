//! Each provider's wire: what goes out, how a reply may end, and what a server refuses.

mod endings;
mod refusals;
mod settings;
mod streams;

use serde_json::{Value, json};

use crate::kit::{Project, assert_has, python, repository};
use crate::server::{Answer, Request, Server, calls, says};

#[derive(Debug, Clone, Copy)]
enum Wire {
    Messages,
    ChatCompletions,
    Responses,
    Gemini,
}

impl Wire {
    const ALL: [Self; 4] = [Self::Messages, Self::ChatCompletions, Self::Responses, Self::Gemini];

    /// A project whose agent `writer` has the tool `sky`. `fields` are added to its model.
    fn project(self, server: &Server, fields: &str) -> Project {
        let (provider, path) = match self {
            Self::Messages => ("anthropic", ""),
            Self::ChatCompletions => ("openai", "/v1"),
            Self::Responses => ("openai", "/v1/responses"),
            Self::Gemini => ("gemini", ""),
        };
        Project::new(&format!(
            "
        models: {{ default: {{ provider: {provider}, name: m, base_url: '{}{path}', key_env: KEY, {fields} }} }}
        agents:
          sky:
            command: [echo, drizzle]
            output: text
            description: The weather.
            input_schema: {{ type: object, properties: {{ city: {{ type: string }}, $day: {{ type: array }} }}, required: [city] }}
          writer: {{ model: default, instructions: Be brief., tools: [sky] }}
        steps: {{ s: {{ agent: writer, task: 'Pack what?' }} }}",
            server.url
        ))
        .with("KEY", "test-key")
    }

    /// Runs one tool loop, and returns its requests.
    fn converse(self, fields: &str, script: impl Into<Vec<Answer>>) -> Vec<Request> {
        let server = Server::playing(script);
        assert_answered(&self.project(&server, fields).run(&[], 0));
        server.requests()
    }

    fn script(self) -> [Answer; 2] {
        self.streams().map(Answer::Events)
    }
}

#[track_caller]
fn assert_answered(outcome: &Value) {
    assert_eq!(
        json!([outcome["result"]["s"], outcome["tokens"]]),
        json!(["A coat.", { "input": 20, "output": 10, "cached": 14 }])
    );
}

#[test]
fn each_wire_gets_back_what_it_sent_even_from_another_process() {
    let heads = [
        ["post /v1/messages ", "x-api-key: test-key"],
        ["post /v1/chat/completions ", "authorization: bearer test-key"],
        ["post /v1/responses ", "authorization: bearer test-key"],
        ["post /v1beta/models/m:streamgeneratecontent?alt=sse ", "x-goog-api-key: test-key"],
    ];
    for (wire, head) in Wire::ALL.into_iter().zip(heads) {
        let server = Server::playing(wire.script());
        let project = wire.project(&server, "");
        let swarm = project.lines("swarm.yaml").join("\n");
        project.write(
            "swarm.yaml",
            &swarm.replace("output: text", "output: text\n            approval: true"),
        );
        let task = project.run(&[], 3)["questions"][0]["task"].clone();
        project.skep(&["approve", "r", task.as_str().expect("an address")]).expect(0);
        assert_answered(&project.skep(&["runs", "resume", "r", "--json"]).expect(0).json());

        let requests = server.requests();
        assert_has(&requests[0].head, &head);
        assert_eq!(requests[1].body, wire.converse("", wire.script())[1].body);
        insta::assert_snapshot!(format!("{wire:?}"), format!("{:#}", requests[1].body));
    }
}

#[test]
fn a_server_may_ignore_stream_and_send_one_body() {
    let message = |block: Value, stop: &str| {
        let usage = json!({ "input_tokens": 3, "cache_read_input_tokens": 7, "output_tokens": 5 });
        Answer::Body(
            json!({ "type": "message", "content": [block], "stop_reason": stop, "usage": usage }),
        )
    };
    let call =
        json!({ "type": "tool_use", "id": "toolu_1", "name": "sky", "input": { "city": "Oslo" } });
    let text = json!({ "type": "text", "text": "A coat." });
    Wire::Messages.converse("", [message(call, "tool_use"), message(text, "end_turn")]);
    let cached = |mut answer: Answer| {
        if let Answer::Body(body) = &mut answer {
            body["usage"]["prompt_tokens_details"] = json!({ "cached_tokens": 7 });
        }
        answer
    };
    Wire::ChatCompletions
        .converse("", [calls("sky", r#"{"city":"Oslo"}"#), says("A coat.")].map(cached));
    let last =
        |events: Vec<Value>| Answer::Body(events.last().expect("an event")["response"].clone());
    Wire::Responses.converse("", Wire::Responses.streams().map(last));
    Wire::Gemini.converse("", Wire::Gemini.streams().map(|events| Answer::Body(events.into())));
}

#[test]
#[ignore = "needs the providers' SDKs: .ci/run installs them"]
fn python_sdks_of_the_providers_read_our_replies_and_accept_our_requests() {
    for wire in Wire::ALL {
        let mut bodies = Vec::from_iter(
            wire.converse("effort: low, max_tokens: 900", wire.script())
                .into_iter()
                .map(|request| request.body),
        );
        let server = Server::playing(wire.script());
        let project = wire.project(&server, "");
        let swarm = project.lines("swarm.yaml").join("\n");
        let schema =
            "output_schema: { type: object, properties: { n: { type: integer, minimum: 1 } } }";
        project.write(
            "swarm.yaml",
            &swarm.replace("tools: [sky]", schema).replace("task:", "files: [a.png, b.pdf], task:"),
        );
        std::fs::write(project.path("a.png"), b"\x89PNG\r\n\x1a\n\0").expect("it is writable");
        std::fs::write(project.path("b.pdf"), b"%PDF-1.4\n\xff\0").expect("it is writable");
        project.run(&[], 1);
        bodies.push(server.requests().remove(0).body);
        project.write("requests.json", &Value::from(bodies).to_string());

        let (server, script) =
            (Server::playing(wire.script()), repository("crates/skep/tests/agents/providers.py"));
        let read = project
            .execute(&python(), &[&script, &format!("{wire:?}"), &server.url])
            .expect(0)
            .json();
        assert_eq!(
            read,
            json!([["Let me look.", ["sky", { "city": "Oslo" }]], ["A coat."]]),
            "{wire:?}"
        );
    }
}
