//! A hosted server, which wants the user to sign in.

use crate::bridges::serve;
use crate::kit::{Project, assert_has};

const BROWSER: &str = "python3 -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1])'";

#[test]
fn a_sign_in_is_renewed_once_for_all_and_its_tokens_are_never_shown() {
    let project = Project::empty().with("BROWSER", BROWSER);
    let (_server, url) = serve(&project, "python3", "hosted.py");
    let call = |tool: &str| {
        let step = format!(
            "{{ agent: h.{tool}, for_each: '${{{{ range({}) }}}}' }}",
            if tool == "whoami" { 4 } else { 1 }
        );
        project.write(
            "swarm.yaml",
            &format!("agents: {{ h: {{ mcp: {{ url: '{url}/mcp' }} }} }}\nsteps: {{ s: {step} }}"),
        );
        project.skep(&["run", "--json"])
    };
    let is_sent_to_sign_in =
        || assert_has(call("whoami").expect(1).stdout, &["run `skep agents login h`"]);
    is_sent_to_sign_in();
    assert_has(project.skep(&["agents", "login", "h"]).expect(0).stdout, &["You are signed in"]);
    let first = call("whoami").expect(0);
    assert_eq!(first.json()["result"]["s"][0], "You are ***.");
    assert_has(first.stderr, &["is busy (429)"]);

    call("expire").expect(0);
    for mut run in [(); 3].map(|()| project.start(&["agents", "list", "--refresh"])) {
        assert_eq!(run.wait(), Some(0));
    }
    call("whoami").expect(0);
    assert_eq!(project.lines("grants"), ["authorization_code", "refresh_token"]);
    let holders = project.execute("grep", &["-rlaF", "access-token-", "state", "out"]).stdout;
    assert!(holders.lines().all(|file| file.starts_with("state/state.db")), "{holders}");

    call("expire").expect(0);
    project.write("revoked", "");
    is_sent_to_sign_in();
    std::fs::remove_file(project.path("revoked")).unwrap();
    project.skep(&["agents", "login", "h"]).expect(0);
    call("whoami").expect(0);
    project.skep(&["agents", "logout", "h"]).expect(0);
    is_sent_to_sign_in();
}
