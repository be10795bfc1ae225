//! Tokens, roles, Host and Origin, and TLS.

use serde_json::json;

use super::{ADMIN, NOTE, Site, token};
use crate::kit::{Project, assert_has, eventually};

#[test]
fn every_route_but_two_needs_a_token() {
    let site = Site::new(NOTE, &[]);
    let (document, mut open) = (site.get("/v1/openapi.json"), Vec::new());
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            let route = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            let statuses = ["", "Bearer wrong"]
                .map(|it| site.ask(&route, &[("Authorization", it)], "").status);
            open.extend((statuses != [401; 2]).then_some(path.as_str()));
        }
    }
    assert_eq!(open, ["/healthz", "/v1/webhooks/{swarm}/{trigger}"]);
}

#[test]
fn each_role_does_only_its_own_part() {
    let site = Site::new(&format!("{NOTE}triggers: {{ t: {{ topic: t }} }}"), &[]);
    let requests = [
        ("POST /v1/runs", json!({})),
        ("POST /v1/events", json!({ "topic": "t", "events": [] })),
        ("POST /v1/runs/r/answers", json!({ "approved": true })),
        ("GET /v1/runs", json!({})),
        ("POST /v1/runs", json!({ "goal": "Call anything" })),
        ("POST /v1/runs/r/cancel", json!({})),
        ("POST /v1/swarms/s/context", json!({ "key": "k", "value": 1 })),
    ];
    for (role, allowed) in [
        ("submit", vec![0, 1]),
        ("approve", vec![2]),
        ("read", vec![3]),
        ("admin", (0..7).collect()),
    ] {
        let bearer = token(&site, role, &["--role", role]);
        let passes = |at: &usize| {
            site.ask(requests[*at].0, &[("Authorization", &bearer)], &requests[*at].1.to_string())
                .status
                != 403
        };
        assert_eq!(Vec::from_iter((0..requests.len()).filter(passes)), allowed, "{role}");
    }
    let declared = json!({ "agents": { "x": { "command": ["true"] } } });
    assert_has(site.post("/v1/runs", declared).expect(422), &["unknown field `agents`"]);
}

#[test]
fn a_token_ends_when_it_is_revoked_or_expires() {
    let site = Site::new(NOTE, &[]);
    let status = |bearer: &str| site.ask("GET /v1/runs", &[("Authorization", bearer)], "").status;
    let (lasting, brief) = (
        token(&site, "a", &["--role", "read"]),
        token(&site, "b", &["--role", "read", "--expires", "1s"]),
    );
    eventually("the token to expire", || (status(&brief) == 401).then_some(()));
    assert_eq!(status(&lasting), 200);
    site.skep(&["tokens", "revoke", "a"]).expect(0);
    assert_eq!(
        (status(&lasting), site.column(&["tokens", "list"], "name")),
        (401, vec!["b".to_owned()])
    );
}

#[test]
fn another_site_cannot_reach_it_through_a_browser() {
    let site = Site::new(NOTE, &["--host", "skep.example"]);
    for (header, value, status) in [
        ("Host", "rebound.example", 403),
        ("Host", "SKEP.example:443", 200),
        ("Host", "localhost", 200),
        ("Origin", "https://other.example", 403),
        ("Origin", "null", 403),
        ("Origin", &site.url, 200),
    ] {
        assert_eq!(site.ask("GET /v1/runs", &[(header, value)], "").status, status, "{value}");
    }
}

#[test]
fn beyond_loopback_it_insists_on_tls() {
    assert_has(
        Project::new(NOTE).skep(&["serve", "--listen", "0.0.0.0:0"]).expect(2).stderr,
        &["--tls-cert"],
    );
}

#[test]
#[ignore = "needs openssl: .ci/run runs it"]
fn openssl_makes_a_certificate_that_it_serves() {
    let project = Project::new(NOTE);
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
                -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out chain.pem";
    project.execute("sh", &["-c", make]).expect(0);
    let site = Site::at(project, &["--tls-cert", "chain.pem", "--tls-key", "key.pem"]);
    let script = "import ssl, sys, urllib.request as web
request = web.Request(sys.argv[1] + '/v1/runs', headers={'Authorization': 'Bearer ' + sys.argv[2]})
print(web.urlopen(request, context=ssl.create_default_context(cafile='chain.pem')).read().decode())";
    assert_eq!(site.execute("python3", &["-c", script, &site.url, ADMIN]).expect(0).stdout, "[]\n");
}
