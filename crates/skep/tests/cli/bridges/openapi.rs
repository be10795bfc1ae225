//! `openapi`.

use serde_json::json;

use super::{call, serve};
use crate::kit::{Project, assert_has};
use crate::server::{Server, says};

const DOCUMENT: &str = "openapi: 3.0.3
servers: [{ url: 'URL/{version}', variables: { version: { default: v3 } } }]
paths:
  x-note: not a path
  /pets/{id}:
    parameters: [{ $ref: '#/components/parameters/id' }]
    get:
      parameters:
        - { name: fields, in: query, explode: false, schema: { type: array, items: { type: string } } }
        - { name: Host, in: header }
        - { name: x-key, in: header, required: true }
        - { name: since, in: query, schema: { type: string } }
    put:
      operationId: pets/replace
      requestBody: { content: { application/xml: {}, application/json: { schema: { $ref: '#/components/schemas/Pet' } } } }
    post:
      operationId: photo
      requestBody: { content: { multipart/mixed: {} } }
  '/broken/{a': { get: { operationId: broken } }
  /elsewhere: { get: { operationId: 查询, servers: [{ url: /v4 }] } }
components:
  parameters:
    id: { name: id, in: path, required: true, schema: { type: integer, minimum: 0, exclusiveMinimum: true } }
  schemas:
    Pet:
      type: object
      required: [id, name]
      properties:
        id: { type: integer, readOnly: true }
        name: { type: string, nullable: true }
        parent: { $ref: '#/components/schemas/Pet' }
";

#[test]
fn a_document_in_a_file_gives_the_operations_however_it_was_saved() {
    let project = Project::empty();
    let (_server, url) = serve(&project, "python3", "service.py");
    let document = DOCUMENT.replace("URL", &url);
    for saved in [document.clone(), format!("\u{feff}{}", document.replace('\n', "\r\n"))] {
        project.write("api.yaml", &saved);
        let results = call(
            &project,
            "openapi: { document: api.yaml, headers: { X-Key: k } }",
            &[
                ("get_pets_id", json!({ "id": 1, "fields": ["a", "b"], "since": null })),
                ("pets_replace", json!({ "id": 1, "body": { "name": null } })),
                ("get_pets_id", json!({ "id": 1, "Host": "elsewhere" })),
                ("pets_replace", json!({ "id": "one" })),
                ("photo", json!({ "id": 1, "body": {} })),
                ("phot", json!({})),
                ("broken", json!({})),
                ("get_elsewhere", json!({})),
            ],
        );
        assert_eq!(
            json!(results[..2]),
            json!([["GET /v3/pets/1?fields=a%2Cb", ""], ["PUT /v3/pets/1", r#"{"name":null}"#]])
        );
        let whys = [
            "'Host' was unexpected",
            "at /id",
            "multipart/mixed",
            "did you mean `photo`",
            "its path in the document",
            "a server of its own",
        ];
        results[2..].iter().zip(whys).for_each(|(result, why)| assert_has(result, &[why]));
    }
}

const FORMS: &str = "openapi: 3.0.3
paths:
  /charges:
    post:
      operationId: charge
      parameters: [{ name: created, in: query, style: deepObject, explode: true, schema: { type: object } }]
      requestBody:
        content:
          application/x-www-form-urlencoded:
            encoding: { items: { style: deepObject, explode: true } }
            schema: { type: object }
  /files:
    post:
      operationId: upload
      requestBody:
        content:
          multipart/form-data:
            schema: { type: object, properties: { file: { type: string, format: binary }, purpose: { type: string } } }
";

#[test]
fn a_form_has_the_documents_styles_and_only_a_steps_own_files_are_uploaded() {
    let project = Project::empty();
    let (_server, url) = serve(&project, "python3", "service.py");
    project.write("api.yaml", FORMS);
    project.write("docs/note.txt", "The note.");
    project.write(
        "swarm.yaml",
        &format!(
            "agents: {{ b: {{ openapi: {{ document: api.yaml, base_url: '{url}' }} }} }}
steps:
  charge: {{ agent: b.charge, args: {{ created: {{ gt: 5 }}, body: {{ amount: 7, items: [{{ price: a&b }}] }} }} }}
  listed: {{ agent: b.upload, files: [docs/note.txt], args: {{ body: {{ file: docs/note.txt, purpose: proof }} }} }}
  inline: {{ agent: b.upload, args: {{ body: {{ file: {{ name: 'a\".csv', text: '1,2' }} }} }} }}
  unlisted: {{ agent: b.upload, args: {{ body: {{ file: docs/note.txt }} }}, optional: true }}"
        ),
    );
    let outcome = project.run(&[], 0);
    let sent = |step: &str| outcome["result"][step][1].as_str().unwrap().to_owned();
    assert_eq!(
        outcome["result"]["charge"],
        json!(["POST /charges?created%5Bgt%5D=5", "amount=7&items%5B0%5D%5Bprice%5D=a%26b"])
    );
    let file =
        "name=\"file\"; filename=\"note.txt\"\r\nContent-Type: text/plain\r\n\r\nThe note.\r\n";
    assert_has(sent("listed"), &[file, "name=\"purpose\"\r\n\r\nproof\r\n"]);
    assert_has(sent("inline"), &["filename=\"a%22.csv\"", "1,2"]);
    assert_has(&outcome["steps"]["unlisted"]["error"], &["lists in `files`"]);
    assert_eq!(project.lines("requests").len(), 3);
}

#[test]
fn a_document_that_cannot_be_used_says_why() {
    let project = Project::empty();
    for (document, more, why) in [
        ("swagger: '2.0'", "", "Swagger 2"),
        ("{ broken", "", "`api.yaml`"),
        ("{ openapi: 3.1.0, paths: {} }", "", "give it a `base_url`"),
        (DOCUMENT, "operations: [x]", "unknown operation `x`"),
    ] {
        project.write("api.yaml", document);
        assert_has(
            &call(
                &project,
                &format!("openapi: {{ document: api.yaml, {more} }}"),
                &[("x", json!({}))],
            )[0],
            &[why],
        );
    }
}

#[test]
fn a_fetched_document_neither_gets_the_key_of_another_host_nor_sends_it_to_one() {
    let (project, host) = (Project::empty(), Project::empty());
    let ((_api, api), (_docs, docs)) =
        (serve(&project, "python3", "service.py"), serve(&host, "python3", "service.py"));
    let document = json!({ "openapi": "3.1.0", "servers": [{ "url": api }], "paths": { "/x": { "get": {} } } });
    let bridge = |more: &str| {
        format!(
            "openapi: {{ document: '{docs}/says?type=text/plain&text={document}', headers: {{ X-Key: sesame }}, {more} }}"
        )
    };
    assert_eq!(
        call(&project, &bridge(&format!("base_url: '{api}'")), &[("get_x", json!({}))])[0][0],
        "GET /x"
    );
    assert!(!host.lines("requests").concat().contains("sesame"));
    assert_has(&call(&project, &bridge(""), &[("get_x", json!({}))])[0], &["on another host"]);
    assert_eq!(project.lines("requests").len(), 1);
}

#[test]
#[ignore = "needs FastAPI: .ci/run installs it"]
fn fastapi_is_called_and_planned_for_by_its_own_document() {
    let project = Project::empty().with("KEY", "open-sesame");
    let python = crate::kit::python();
    let (_server, url) = serve(&project, &python, "shop_api.py");
    let bridge = format!(
        "openapi: {{ document: '{url}/openapi.json', headers: {{ Authorization: 'Bearer ${{{{ secrets.KEY }}}}' }} }}"
    );
    let results = call(
        &project,
        &bridge,
        &[
            ("find", json!({ "name": "螺丝 #4?", "tag": ["a", "b"], "x-trace": "t" })),
            (
                "add",
                json!({ "dry": true, "body": { "name": "kit", "price": 2, "note": null, "parts": [{ "name": "nut", "price": 1 }] } }),
            ),
            ("login_login_post", json!({ "body": { "user": "a&b" } })),
            ("remove", json!({ "number": 3 })),
            ("add", json!({ "body": { "name": "kit", "price": -1 } })),
            ("find", json!({ "name": "x", "x-trace": "a\r\nAuthorization: other" })),
        ],
    );
    assert_eq!(
        json!(results[..4]),
        json!([["螺丝 #4?", ["a", "b"], "t"], { "dry": true, "inner": ["nut"] }, "a&b", null])
    );
    assert_has(&results[4], &["422", "greater than 0"]);
    assert_has(&results[5], &["the header `x-trace`"]);

    let plan = json!({ "steps": { "s": { "agent": "b.find", "args": { "name": "nut" } } }, "result": "${{ steps.s[0] }}" });
    let model = Server::playing([says(plan), says("Found")]);
    project.write("swarm.yaml", &format!("{}\nagents:\n  b:\n    {bridge}", model.models()));
    assert_eq!(project.run(&["--goal", "Find the nut"], 0)["result"], "nut");
    assert_has(&model.requests()[0].body, &["b.find", "Finds a part by its name.", "price"]);
}

#[test]
fn a_large_schema_that_refers_to_itself_is_described_in_few_words() {
    let project = Project::empty();
    let node = json!({ "$ref": "#/components/schemas/Node" });
    let fields = serde_json::Value::from_iter((0..300).map(|at| (format!("f{at}"), node.clone())));
    let post = json!({ "post": { "requestBody": { "content": { "application/json": { "schema": node } } } } });
    let document = json!({ "openapi": "3.1.0", "paths": { "/n": post }, "components": { "schemas": { "Node": { "properties": fields } } } });
    let model = Server::playing([says("Done")]);
    project.write("api.json", &document.to_string());
    project.write("swarm.yaml", &format!(
        "{}\nsteps: {{ s: {{ agent: m, task: Look }} }}\nagents:\n  m: {{ model: default, tools: [b] }}\n  b: {{ openapi: {{ document: api.json, base_url: '{}' }} }}",
        model.models(), model.url
    ));
    project.run(&[], 0);
    assert!((1000..4000).contains(&model.requests()[0].body["tools"].to_string().len()));
}

const LOOSE: &str = "openapi: 3.0.3
paths:
  /files:
    post:
      operationId: upload
      requestBody: { content: { multipart/form-data: { schema: { type: object, properties: { file: { type: string } } } } } }
  /csv: { put: { operationId: csv, requestBody: { content: { text/csv: { schema: { type: string, format: binary } } } } } }
  /svg: { put: { operationId: svg, requestBody: { content: { image/svg+xml: { schema: { type: string, format: binary } } } } } }
  /any: { put: { operationId: any, requestBody: { content: { '*/*': { schema: { type: string, format: binary } } } } } }
  /sheet: { put: { operationId: sheet, requestBody: { content: { application/vnd.openxmlformats-officedocument.spreadsheetml.sheet: {} } } } }
  /charges:
    post:
      operationId: charge
      parameters: [{ name: filter, in: query, schema: { type: object } }, { name: account, in: query }]
      requestBody:
        content:
          application/x-www-form-urlencoded:
            encoding: { metadata: { style: deepObject } }
            schema: { type: object, additionalProperties: false, properties: { amount: { type: integer }, metadata: { type: object } } }
";

#[test]
fn a_file_goes_out_whole_however_it_is_declared_and_a_form_says_only_what_was_meant() {
    let project = Project::empty();
    let (_server, url) = serve(&project, "python3", "service.py");
    project.write("api.yaml", LOOSE);
    project.write("note.txt", "The note.");
    let mut steps = json!({
        "upload": { "agent": "b.upload", "files": ["note.txt"], "args": { "body": { "file": "note.txt" } } },
        "charge": { "agent": "b.charge", "args": { "body": { "amount": "${{ (19.99 * 100) | round }}", "metadata": {} } } },
        "slip": { "agent": "b.charge", "args": { "body": { "ammount": 5 } }, "optional": true },
        "spread": { "agent": "b.charge", "args": { "filter": { "account": "other" } }, "optional": true },
    });
    let whole = ["csv", "svg", "any", "sheet"];
    for name in whole {
        steps[name] = json!({ "agent": format!("b.{name}"), "files": ["note.txt"], "args": { "body": "note.txt" } });
    }
    let agents = json!({ "b": { "openapi": { "document": "api.yaml", "base_url": url } } });
    project.write("swarm.yaml", &json!({ "agents": agents, "steps": steps }).to_string());
    let outcome = project.run(&[], 0);
    let sent = |step: &str| &outcome["result"][step][1];
    assert_eq!(whole.map(sent), ["The note."; 4]);
    assert_has(sent("upload"), &["filename=", "The note."]);
    assert_eq!(sent("charge"), "amount=1999");
    assert_has(&outcome["steps"]["slip"]["error"], &["ammount"]);
    assert_has(
        &outcome["steps"]["spread"]["error"],
        &["would be taken for the argument `account`"],
    );
}
