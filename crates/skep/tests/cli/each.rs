//! `skep run --each`.

use serde_json::{Value, json};

use crate::kit::{Ended, Project, assert_has};

const SWARM: &str = "
inputs: { zip_code: { type: string }, n: { type: integer, default: 7 } }
agents:
  note: { command: [sh, -c, 'echo $0 >> log; [ $0 != 13 ] && until [ $0 != 2 -o ! -e hold ]; do sleep 0.02; done', '${{ args.n }}'] }
steps: { s: { agent: note, args: { n: '${{ inputs.n }}' } } }
result: ['${{ inputs.zip_code }}', '${{ inputs.n }}']
triggers:
  sum: { topic: t, batch: { size: 2 }, inputs: { zip_code: all, n: '${{ events | map(attribute=\"v\") | map(\"int\") | sum }}' } }
";

fn field(ended: Ended, name: &str) -> Value {
    ended.json_lines().iter().map(|line| line[name].clone()).collect()
}

#[test]
fn a_file_gives_the_same_runs_however_it_was_saved() {
    for text in [
        "{\"zip_code\": \"02134\", \"n\": 1}\n{\"zip_code\": \"a,b\"}\n{\"zip_code\": \"a,b\"}\n",
        "\u{feff}{\"zip_code\": \"02134\", \"n\": 1}\r\n\r\n{\"zip_code\": \"a,b\"}\r\n{\"zip_code\": \"a,b\"}",
        "zip_code, n\n 02134, 01\n\"a,b\",\n\"a,b\"\n",
        "\u{feff}Zip Code;N;\r\n02134;1;\r\n;;\r\na,b;;\r\na,b;;\r\n",
        "Note,zip_code,n,Note\nx,02134,1,y\nx,\"a,b\"\nz,\"a,b\"\n",
        "Orders, May\n\nn\tZIP-CODE\n1\t02134\n\ta,b\n\ta,b\n",
    ] {
        let project = Project::new(SWARM);
        project.write("rows", text);
        let results = field(project.skep(&["run", "--each", "rows"]).expect(0), "result");
        assert_eq!(results, json!([["02134", 1], ["a,b", 7], ["a,b", 7]]), "{text}");
        assert_eq!(project.lines("log").len(), 3);
    }
}

#[test]
fn a_bad_row_is_named_before_anything_starts() {
    for (text, why) in [
        ("zip_code,n\na,1\nb,many\n", "rows:3: `n` is `many`; write a number"),
        ("zip_code,n\na,1,2\n", "rows:2: it has 3 cells"),
        ("zip_code,count\na,1\n", "only if each input has a column"),
        ("zip_cod,n\na,1\n", "did you mean `zip_code`"),
        ("Note,zip_cod,n\nx,a,1\n", "did you mean `zip_code`"),
        ("{\"zip_code\": \"a\"}\n{\"zip_code\":\n", "rows:2: a line must be one whole JSON value"),
        ("zip_code,n\r\n\r\na,1\r\nb,many\r\nc,\"1,000\"\r\n", "rows:5: `n` is `1,000`"),
        ("", "it is empty"),
        ("v\n1\n", "name their --trigger"),
        ("[\n  {}\n]\n", "rows:1: this opens a list"),
        ("n,zip_code\n1,\"a\n2,b\n", "rows:2: a quote that opens here"),
        ("zip_code,n\na,12 #3\n", "`n` is `12 #3`"),
        ("zip_code;n\na;1.234\n", "group thousands"),
    ] {
        let project = Project::new(SWARM);
        project.write("rows", text);
        assert_has(project.skep(&["run", "--each", "rows"]).expect(2).stderr, &[why]);
        assert_eq!(project.lines("log"), [""; 0]);
    }
}

#[test]
fn other_columns_are_left_out_unless_one_is_a_slip() {
    let project = Project::new(
        "inputs: { level: { enum: [low, high] }, rate: { type: number } }\nresult: ${{ inputs }}",
    );
    let each = |rows: &str| {
        project.write("rows", rows);
        project.skep(&["run", "--each", "rows", "--input", "level=low", "--input", "rate=1"])
    };
    assert_has(each("level,date\nhigh,May\n").expect(0).stderr, &["name no input: `date`"]);
    assert_has(each("levle,rate\nhigh,2\n").expect(2).stderr, &["did you mean `level`"]);
    assert_has(each("level,rate\nhgih,2\n").expect(2).stderr, &["rows:2", "hgih", "high"]);
}

#[test]
fn it_goes_on_where_it_was_killed_and_one_failure_stops_no_other_row() {
    let project = Project::new(SWARM);
    project.write("rows", "n\n1\n2\n13\n4\n");
    project.write("hold", "");
    let command = ["run", "--each", "rows", "--concurrency", "1", "--input", "zip_code=x"];
    let runner = project.start(&command);
    project.await_lines("log", 2);
    drop(runner);
    std::fs::remove_file(project.path("hold")).unwrap();
    project.write("rows", "n\n1\n2\n13\n5\n");
    for _ in 0..2 {
        assert_eq!(
            field(project.skep(&command).expect(1), "status"),
            json!(["succeeded", "succeeded", "failed", "succeeded"])
        );
        assert_eq!(project.lines("log"), ["1", "2", "2", "13", "5"]);
    }
    project.skep(&[&command[..], &["--retry-failed"]].concat()).expect(1);
    assert_eq!(project.lines("log")[5..], ["13"]);
}

#[test]
fn results_from_before_an_edit_are_said_to_be_so() {
    let project = Project::new("inputs: { n: {} }\nresult: old");
    project.write("rows", "n\n1\n");
    let is_told = || project.skep(&["run", "--each", "rows"]).expect(0).stderr.contains("changed");
    assert_eq!([is_told(), is_told()], [false; 2]);
    project.write("swarm.yaml", "inputs: { n: {} }\nresult: new");
    assert!(is_told());
}

#[test]
fn rows_go_through_a_trigger_as_its_events() {
    let project = Project::new(SWARM);
    project.write("rows", "v\n10\n20\n40\n");
    let ended = project.skep(&["run", "--each", "rows", "--trigger", "sum"]).expect(0);
    assert_eq!(field(ended, "result"), json!([["all", 30], ["all", 40]]));
}

#[test]
fn all_answered_rows_go_on_and_a_repeated_id_is_named() {
    let project = Project::new(
        "
inputs: { n: { type: integer } }
steps: { sure: { ask: Go? } }
triggers: { t: { topic: t, id: '${{ event.n }}', concurrency: 1 } }",
    );
    project.write("rows", "n\n1\n2\n3\n1\n");
    let each = |code| project.skep(&["run", "--each", "rows", "--trigger", "t"]).expect(code);
    for line in &each(3).json_lines()[..3] {
        project.skep(&["approve", line["run"].as_str().unwrap()]).expect(0);
    }
    assert_eq!(
        field(each(0), "status"),
        json!(["succeeded", "succeeded", "succeeded", "duplicate"])
    );
}

#[test]
fn an_events_cells_are_numbers_where_the_inputs_declare_one_by_that_name() {
    let project = Project::new(
        "
        inputs: { rows: { type: array, items: { properties: { heat: { type: number } } } } }
        triggers: { t: { topic: t, batch: { size: 2 }, inputs: { rows: '${{ events }}' } } }
        steps: { s: { value: '${{ inputs.rows }}' } }",
    );
    let each = || project.skep(&["run", "--each", "t.csv", "--trigger", "t"]);
    project.write("t.csv", "id,heat\n007,20.5\nb,99\nTotal,119.5\n");
    assert_has(each().expect(2).stderr, &["t.csv:4", "footer"]);
    project.write("t.csv", "id;heat\na;1.250\n");
    assert_has(each().expect(2).stderr, &["t.csv:2", "group thousands"]);
    project.write("t.csv", "id,heat\na,1\nb,2,3\nc,4\n");
    assert_has(each().expect(2).stderr, &["t.csv:3: it has 3 cells"]);
    project.write("t.csv", "Ovens\nid,heat\n007,20.5\n10115,99\n");
    assert_has(each().expect(0).stderr, &["line 2 is taken as the header"]);
    let rows = json!([{ "id": "007", "heat": 20.5 }, { "id": "10115", "heat": 99 }]);
    assert_eq!(field(each().expect(0), "result"), json!([{ "s": rows }]));
}

#[test]
fn an_events_columns_are_spelt_as_the_swarm_spells_them() {
    for header in ["Oven ID,heat_c,Note", "oven_id,Heat C,Note", "OVEN-ID,HEAT_C,Note"] {
        let project = Project::new(
            r#"
            inputs: { row: { properties: { heat_c: { type: number } } }, note: { default: x } }
            triggers:
              t: { topic: t, key: "${{ event['Oven ID'] }}", inputs: { row: "${{ event }}" } }
            result: ${{ inputs.row }}"#,
        );
        project.write("t.csv", &format!("{header}\n007,20.5,new\n"));
        let ended = project.skep(&["run", "--each", "t.csv", "--trigger", "t"]).expect(0);
        let row = json!({ "Oven ID": "007", "heat_c": 20.5, "Note": "new" });
        assert_eq!(field(ended, "result"), json!([row]), "{header}");
    }
}
