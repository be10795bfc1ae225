//! What the commands print.

use std::fs;

use serde_json::json;

use crate::kit::{Project, assert_has, repository};

/// With every length of time replaced, since none is the same twice.
fn timeless(text: &str) -> String {
    regex_lite::Regex::new(r" *\b(\d+(\.\d+)?m?s|[\d-]{10}T[\d:]{8}Z)\b")
        .expect("a valid pattern")
        .replace_all(text, " TIME")
        .into()
}

#[test]
fn help() {
    let project = Project::empty();
    let pages =
        [&["--help"][..], &["run", "--help"], &["runs", "--help"], &["context", "put", "--help"]];
    insta::assert_snapshot!(pages.map(|args| project.skep(args).expect(0).stdout).join("\n---\n"));
    assert_has(project.skep(&["completions", "bash"]).expect(0).stdout, &["--save-plan"]);
}

#[test]
fn the_checked_in_schema_is_current() {
    let stored = fs::read_to_string(repository("docs/swarm.schema.json")).unwrap();
    assert!(
        Project::empty().skep(&["schema"]).stdout == stored,
        "run `skep schema > docs/swarm.schema.json`"
    );
}

#[test]
fn progress_the_tree_and_the_trace() {
    let project = Project::new(
        "
        agents:
          echo: { command: [cat], concurrency: 1 }
          down: { command: [sh, -c, 'printf \"no \\033[31mroute\" >&2; exit 7'] }
          child: { swarm: child.yaml }
        steps:
          each: { agent: echo, for_each: [1, 2], args: '${{ item }}', save: last }
          spare: { agent: down, needs: [each], fallback: [{ value: 0 }] }
          never: { value: 1, when: false, needs: [spare] }
          nested: { agent: child, needs: [never] }
          after: { value: '${{ steps.nested }}' }",
    );
    project.write("child.yaml", "steps: { verdict: { ask: 'Publish?' } }");
    let progress = project.skep(&["run", "--id", "r"]).expect(3).stderr;
    let [tree, trace] =
        ["show", "trace"].map(|view| project.skep(&["runs", view, "r"]).expect(0).stdout);
    let trace: Vec<_> = trace.lines().skip(1).collect();
    insta::assert_snapshot!(timeless(&format!("{progress}---\n{tree}---\n{}", trace.join("\n"))));
}

#[test]
fn bad_usage_names_its_cause() {
    let project = Project::new("inputs: { n: { type: integer } }\nresult: ${{ inputs.n }}");
    project.write("list.json", "[1]");
    fs::write(project.path("utf16.yaml"), [0xff, 0xfe, b'a', 0]).unwrap();
    let cases = [
        &["run", "nowhere"][..],
        &["run", "utf16.yaml"],
        &["run", "/dev/zero"],
        &["run"],
        &["run", "--input", "m=1"],
        &["run", "--input", "n=one"],
        &["run", "--input", "n=1", "--input", "n=2"],
        &["run", "--input-file", "list.json"],
        &["run", "--input", "n=1", "--goal", "count"],
        &["runs", "show", "absent"],
        &["context", "put", "k", "text"],
        &["init"],
    ];
    insta::assert_snapshot!(
        cases
            .map(|args| format!("{}\n{}", args.join(" "), project.skep(args).expect(2).stderr))
            .concat()
    );
}

#[test]
fn a_template_leaves_a_folders_readme_alone() {
    let project = Project::empty();
    project.write("README.md", "Mine");
    let said = project.skep(&["init", "review"]).expect(0).stdout;
    assert_has(said, &["SWARM.md says what it needs"]);
    project.skep(&["check"]).expect(0);
    assert_eq!(project.lines("README.md"), ["Mine"]);
    assert!(project.path("SWARM.md").is_file());
}

#[test]
fn likely_slips_in_a_sound_file_are_named() {
    let project = Project::new(
        "
        inputs: { day: { type: string, format: date } }
        agents: { a: { command: [pyhton3] } }
        steps: { s: { agent: a, args: '{{ inputs.day }}' } }",
    );
    let warnings = ["steps.s.args: this is plain text", "lacks the program `pyhton3`"];
    assert_has(project.skep(&["check"]).expect(0).stderr, &warnings);
    let refusal = project.skep(&["run", "--input", "day=03/04/2027"]).expect(2).stderr;
    assert_has(refusal, &[warnings[0], "is not a \"date\""]);
    project.write("swarm.yaml", "agents: { a: { command: [npx, @scope/name] } }");
    assert_has(project.skep(&["check"]).expect(2).stderr, &["needs quotes"]);
}

#[test]
fn inputs_come_from_flags_over_a_file_over_defaults() {
    let project = Project::new(
        "inputs: { a: { default: 1 }, b: { default: 1 }, c: { default: 1 } }\nresult: ${{ inputs }}",
    );
    project.write("inputs.json", "\u{feff}{\"b\": 2,\r\n\"c\": 2}\r\n");
    let outcome = project.run(&["--input-file", "inputs.json", "--input", "c=3"], 0);
    assert_eq!(outcome["result"], json!({ "a": 1, "b": 2, "c": 3 }));
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    let project = Project::new("steps: { s: { for_each: '${{ [0] * 2000 }}', value: 1 } }");
    project.run(&[], 0);
    let piped = project
        .execute("bash", &["-o", "pipefail", "-c", "$0 runs trace r | head -1", crate::kit::SKEP]);
    assert_eq!(piped.expect(0).stderr, "");
}

#[test]
fn a_secret_that_is_not_set_is_named_with_what_to_do() {
    let project = Project::new(
        "
        agents: { a: { command: ['true'], env: { K: '${{ secrets.UNSET }}' } } }
        steps: { s: { agent: a } }",
    );
    assert_has(project.skep(&["run"]).expect(1).stderr, &["export UNSET where skep runs"]);
}
