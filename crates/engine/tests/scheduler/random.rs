//! Random swarms whose outcome does not depend on the order in which their tasks end.

use fastrand::Rng;
use serde_json::{Map, Value, json};

use crate::sim::yaml;

/// A chain, so that what has to be undone when it fails is always the same.
const CHILD: &str = "
inputs: { n: {}, fail: { default: 0 }, ask: { default: false } }
steps:
  book: { agent: a, args: { give: '${{ inputs.n }}', takes: 2 }, undo: { agent: b, args: { give: '${{ result }}' } } }
  check: { ask: 'Go on?', when: '${{ inputs.ask }}', needs: [book] }
  pay: { agent: single, args: { give: '${{ steps.book }}', fail: '${{ inputs.fail }}' }, needs: [check] }
result: ${{ steps.pay }}
";

pub(crate) fn swarm(seed: u64) -> Value {
    let rng = &mut Rng::with_seed(seed);
    let count = rng.usize(2..7);
    let doomed = rng.usize(..3 * count);
    let mut steps = Map::new();
    for at in 0..count {
        let earlier: Vec<_> = (0..at)
            .filter(|_| rng.u8(..3) == 0)
            .map(|n| format!("${{{{ steps.s{n} }}}}"))
            .collect();
        let mut step = step(rng, at, json!([at, earlier]));
        if at == doomed {
            step = json!({ "agent": "a", "retry": rng.u8(..2), "args": { "fail": 9, "takes": rng.u8(1..20), "after": earlier } });
        } else if step["agent"].is_string() && rng.bool() {
            step["undo"] =
                json!({ "agent": "b", "args": { "give": "${{ result }}", "takes": rng.u8(1..4) } });
        }
        steps.insert(format!("s{at}"), step);
    }
    if rng.bool() {
        let echo = json!({ "watch": "key/*", "agent": "a", "args": { "give": "${{ change.version }}" }, "save": "echo/${{ change.key }}" });
        steps.insert("echo".into(), echo);
        steps.insert(
            "last".into(),
            json!({ "needs": ["echo"], "value": "${{ context['echo/key/1'] | default('none') }}" }),
        );
    }
    let result: Vec<_> = steps
        .keys()
        .filter(|name| *name != "echo")
        .map(|name| format!("${{{{ steps.{name} }}}}"))
        .collect();
    let triggers = json!({ "t": { "topic": "t", "key": "${{ event.key }}" } });
    json!({ "steps": steps, "result": result, "triggers": triggers, "children": { "child": yaml(CHILD) } })
}

fn step(rng: &mut Rng, at: usize, give: Value) -> Value {
    let (takes, agent) = (rng.u8(1..12), ["a", "single"][rng.usize(..2)]);
    let args = |fail: u8| json!({ "give": give, "takes": takes, "fail": fail });
    let write =
        |key: &str, op: u8| json!({ "MEMORY_UPDATE": { "key": key, "append": at, "op_id": op } });
    match rng.u8(..19) {
        0 => json!({ "value": give, "save": format!("key/{at}") }),
        1 => json!({ "value": give, "when": rng.bool() }),
        2 => {
            json!({ "agent": agent, "args": args(rng.u8(..3)), "retry": 2, "save": format!("shared:k{at}") })
        }
        3 => json!({ "agent": agent, "args": args(9), "retry": rng.u8(..2), "optional": true }),
        4 => {
            json!({ "agent": agent, "args": args(9), "fallback": [{ "cached": true }, { "agent": "b" }, { "value": give }] })
        }
        5 => {
            json!({ "agent": agent, "args": { "takes": 5000, "after": give }, "timeout": "1s", "fallback": [{ "agent": "b", "args": args(0) }] })
        }
        6 => json!({
            "agent": agent, "for_each": [0, 1, 2], "optional": true, "save": format!("key/{at}/${{{{ index }}}}"),
            "args": { "give": ["${{ item }}", give], "takes": "${{ 9 - item }}", "fail": format!("${{{{ 1 if item == {} else 0 }}}}", rng.u8(..5)) },
        }),
        7 => json!({
            "agent": agent, "args": { "give": "${{ previous | default(0) + 1 }}", "after": give },
            "repeat": { "until": "${{ result == 3 }}", "max": 3 }, "save": format!("key/{at}"),
        }),
        8 => {
            json!({ "agent": "guarded", "args": args(rng.u8(..2)), "retry": 1, "approval": "Sure?" })
        }
        9 => json!({ "ask": "Well?", "when": "${{ shared.absent | default(true) }}" }),
        10 => json!({
            "agent": "caller", "writes": ["*", "shared:*"],
            "args": { "give": give, "do": [write("log", 1), write("shared:log", 2), write("log", 3)], "writes": [{ "key": "shared:log", "append": at }] },
        }),
        11 => json!({ "agent": "caller", "args": { "after": give, "do": [
            { "IO_REQUEST": { "tool": "a", "args": args(0) } },
            { "APPROVAL": { "question": "May I?" } },
            { "IO_REQUEST": { "tool": "a", "args": args(0) } },
            { "SPAWN_AGENT": { "agent": "guarded", "args": args(rng.u8(..2)) } },
        ] } }),
        13 => json!({ "sleep": format!("{}ms", takes * 10), "for_each": [give] }),
        14 => json!({ "wait": format!("signal_{at}"), "for_each": [1, give] }),
        15 => json!({ "wait": "never", "timeout": "1h", "fallback": [{ "value": give }] }),
        16 => json!({ "wait": { "trigger": "t", "key": "k${{ index }}" }, "for_each": [1, give] }),
        17 => json!({ "ask": "Now?", "timeout": "1h", "fallback": [{ "ask": "And now?" }] }),
        12 => {
            json!({ "agent": "child", "for_each": [1, 2], "args": { "n": ["${{ item }}", give], "ask": rng.bool() } })
        }
        _ => {
            json!({ "agent": "child", "args": { "n": give, "fail": 1 }, "retry": rng.u8(..2), "optional": true })
        }
    }
}
