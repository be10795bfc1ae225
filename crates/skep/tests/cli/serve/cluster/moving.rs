//! `skep store export` and `import`.

use serde_json::json;

use super::database;
use crate::kit::{Project, assert_has};

/// A store with a run that waits, a shared key, a memory, a token and an added agent.
fn lived_in() -> Project {
    let project = Project::new(
        "name: s\nsteps: { sure: { ask: Go on? }, s: { agent: echo, args: { n: 1 }, needs: [sure] } }\nresult: ${{ steps.s }}",
    );
    project.write("echo/agent.yaml", "name: echo\ncommand: [cat]");
    for args in [
        &["agents", "add", "--yes", "./echo"][..],
        &["memory", "add", "Sodium cells are cheap"],
        &["tokens", "create", "ci", "--role", "read"],
    ] {
        project.skep(args).expect(0);
    }
    project.run(&[], 3);
    project
}

fn goes_on_from_the_export(project: &Project) {
    assert_has(project.skep(&["store", "import", "backup"]).expect(0).stderr, &["Imported"]);
    assert_has(
        project.skep(&["store", "import", "backup"]).expect(2).stderr,
        &["already has runs"],
    );
    assert_has(project.skep(&["memory", "search", "cell"]).expect(0).stdout, &["Sodium"]);
    assert_eq!(project.column(&["tokens", "list"], "name"), ["ci"]);
    project.skep(&["check"]).expect(0);
    project.skep(&["approve", "r"]).expect(0);
    assert_eq!(project.run(&[], 0)["result"], json!({ "n": 1 }));
}

#[test]
fn a_backup_opens_in_another_home() {
    let project = lived_in();
    project.skep(&["store", "export", "backup"]).expect(0);
    assert_has(
        project.skep(&["store", "import", "swarm.yaml"]).expect(2).stderr,
        &["not written by"],
    );
    assert_has(project.skep(&["nodes"]).expect(2).stderr, &["SKEP_STORE is not set"]);
    let home = project.path("other").display().to_string();
    goes_on_from_the_export(&project.with("SKEP_HOME", &home));
}

#[test]
#[ignore = "needs .ci/postgres"]
fn postgres_takes_over_from_sqlite_with_everything_kept() {
    let project = lived_in();
    project.skep(&["store", "export", "backup"]).expect(0);
    goes_on_from_the_export(&project.on(&database()));
}

#[test]
fn an_export_replaces_only_an_export_and_only_with_a_store_that_is_there() {
    let project = lived_in();
    let refused =
        |project: &Project, file: &str| project.skep(&["store", "export", file]).expect(2).stderr;
    assert!(refused(&project, "state/skep.db").contains("is not an export"));
    assert!(refused(&project, "swarm.yaml").contains("is not an export"));
    assert!(refused(&project, "absent/backup").contains("does not exist"));
    project.write("volume/backup", "");
    std::os::unix::fs::symlink("volume/backup", project.path("link")).expect("a link");
    (0..2).for_each(|_| drop(project.skep(&["store", "export", "link"]).expect(0)));
    let rows = project.lines("volume/backup");
    assert!(rows.len() > 2);
    assert!(
        refused(&Project::empty(), &project.path("link").to_string_lossy())
            .contains("there is no store")
    );
    assert_eq!(project.lines("volume/backup"), rows);
}
