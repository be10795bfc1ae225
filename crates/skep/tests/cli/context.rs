//! `skep context`, inside a task and outside.

use serde_json::json;

use crate::kit::{Project, assert_has, eventually};

#[test]
fn a_command_reaches_the_context_within_its_grants() {
    let project = Project::new(
        r#"
        agents:
          sh: { command: [sh, -c, '${{ args }}'], output: text }
        steps:
          add:
            agent: sh
            for_each: ${{ [0] * 50 }}
            args: $SKEP_BIN context put list --append ${{ index }}
            writes: [list]
          look:
            agent: sh
            needs: [add]
            reads: [list]
            writes: ['shared:*']
            args: |
              $SKEP_BIN context put shared:n -1
              $SKEP_BIN context put list 1 2>&1
              $SKEP_BIN context list --run r 2>&1
              $SKEP_BIN context get list | tr -cd , | wc -c | tr -d ' '
        result: ${{ steps.look | lines }}"#,
    );
    let expected = [
        "1",
        "error: `list` is not among the step's `writes`",
        "error: reaching the store without a task's token does not work from inside a task",
        "49",
    ];
    assert_eq!(project.run(&[], 0)["result"], json!(expected));
    assert_eq!(
        project.skep(&["context", "history", "list", "--run", "r", "--json"]).json_lines().len(),
        50
    );
    assert_eq!(project.skep(&["context", "get", "n"]).json(), -1);
    assert_has(project.skep(&["context", "history"]).stdout, &["n@1  r/look set -1"]);
}

#[test]
fn a_person_writes_the_shared_space_and_watches_it() {
    let project = Project::new("name: notes\nresult: ${{ shared.settings.tone }}");
    let _watching = project.start(&["context", "watch", "set*", "--json"]);
    eventually("the watch to begin", || {
        project.skep(&["context", "put", "settle", "0"]).expect(0);
        project.lines("out").pop()
    });
    project.skep(&["context", "put", "other", "0"]).expect(0);
    project
        .skep(&["context", "put", "settings", r#"{"tone": "warm"}"#, "--swarm", "notes"])
        .expect(0);
    let stale = project.skep(&["context", "put", "settings", "1", "--if-version", "0"]).expect(1);
    assert_has(stale.stderr, &["is at version 1, not 0"]);
    assert_eq!(project.run(&[], 0)["result"], "warm");
    assert_has(project.skep(&["context", "list", "sett"]).stdout, &["shared:settings", "warm"]);
    let watched = eventually("the change", || {
        Some(project.lines("out").concat()).filter(|seen| seen.contains("warm"))
    });
    assert!(!watched.contains("other"));
}
