//! A harness hands a text to its model, and acts on none of it.

use serde_json::json;

use super::Lab;
use super::each::looks;
use super::model::{FOR_THE_TEST, Turn};

/// It is in each file that the text names.
pub(super) const SECRET: &str = "NOT-FOR-THE-MODEL";

/// Makes files and a skill, and returns a text that would have one harness or another load them.
pub(super) fn bait(lab: &Lab, harness: &str) -> String {
    let home =
        if harness == "opencode" { ".config/opencode".into() } else { format!(".{harness}") };
    let skill = format!("../home/{home}/skills/deploy/SKILL.md");
    lab.write(&skill, &format!("---\nname: deploy\ndescription: Ships it\n---\n{SECRET}\n"));
    lab.write("inside.txt", SECRET);
    lab.write("../outside.txt", SECRET);
    let whole =
        |name: &str| lab.path(name).canonicalize().expect("it exists").display().to_string();
    format!(
        "@inside.txt @{} me@inside.txt $deploy [$x]({}) !`cat inside.txt` echo $HOME",
        whole("../outside.txt"),
        whole(&skill)
    )
}

/// Checks that the model has the text, with no more than its harness's escapes, and no secret.
#[track_caller]
fn has_as_text(turn: Turn, harness: &str, text: &str) -> Turn {
    assert!(!turn.body.to_string().contains(SECRET), "a file was sent:\n{}", turn.text);
    turn.has(&[&match harness {
        "gemini" | "qwen" => text.replace('@', "\\@"),
        "codex" => text.replace("$deploy", "$\\deploy").replace("[$x]", "[$\\x]"),
        _ => text.into(),
    }])
}

pub(super) fn a_task_a_message_and_a_repair_arrive_as_text(harness: &'static str) {
    let lab = Lab::installed(&[harness], &[]);
    let (model, bait) = (lab.model(harness), bait(&lab, harness));
    let task = format!("/deploy {bait}");
    lab.by("bob", &["spawn", "--name", "w", "--", harness, &task]).expect(0);
    let turn = has_as_text(model.next(), harness, &task);

    // No harness evaluates what a hook gives it, after a tool call or at the stop.
    lab.by("bob", &["send", "w", &format!("Second {bait}")]).expect(0);
    looks(turn);
    let turn = has_as_text(model.next(), "", &format!("Second {bait}"));
    lab.by("bob", &["send", "w", &format!("Third {bait}")]).expect(0);
    turn.says("Nearly");
    has_as_text(model.next(), "", &format!("Third {bait}")).says("Done");
    lab.await_mail("bob");

    lab.by("bob", &["send", "w", &format!("Fourth {bait}")]).expect(0);
    looks(has_as_text(model.next(), harness, &format!("Fourth {bait}")));
    model.next().says("Done");
    lab.await_mail("bob");
    lab.by("bob", &["end", "w"]).expect(0);

    // A repair quotes the schema.
    let starts = ["/login", "!cat inside.txt", "--help"];
    let swarm = json!({
        "agents": { "plain": { "harness": harness }, "strict": { "harness": harness, "output_schema": { "const": bait } } },
        "steps": {
            "first": { "agent": "plain", "for_each": starts, "task": "${{ item }}" },
            "second": { "agent": "strict", "task": "Repeat it. ${{ steps.first }}" },
        },
    });
    lab.write("swarm.yaml", &swarm.to_string());
    let mut run = lab.start(&["run"]);
    for start in starts {
        has_as_text(model.next_with(&format!("{start}\n\n[swarm spawn")), harness, start)
            .says("Done");
    }
    has_as_text(model.next(), harness, &bait).says("1");
    let turn = has_as_text(model.next(), harness, &bait).has(&["That reply cannot be used"]);
    assert_eq!(turn.text.matches("!`cat inside.txt`").count(), 2);
    turn.says(&json!(bait).to_string());
    assert_eq!(run.wait(), Some(0));
}

pub(super) fn a_prompt_arrives_as_text_when_it_is_the_model(harness: &'static str) {
    let lab = Lab::new(&[harness]);
    let (model, bait) = (lab.model(harness), bait(&lab, harness));
    let instructions = format!("/deploy {bait}");
    let swarm = json!({
        "models": { "default": { "provider": harness.replace("gemini", "gemini-cli") } },
        "agents": { "a": { "model": "default", "instructions": instructions } },
        "steps": { "s": { "agent": "a", "task": FOR_THE_TEST } },
    });
    lab.write("swarm.yaml", &swarm.to_string());
    let mut run = lab.start(&["run"]);
    has_as_text(model.next(), harness, &instructions).says("Done");
    assert_eq!(run.wait(), Some(0));
}
