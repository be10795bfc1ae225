//! Whatever agents do, in seeded random order, reach comes only from above and the hidden stay hidden.

use fastrand::Rng;
use serde_json::Value;

use crate::sim::{NO_GUARDS, Peer, Sim, column};

const NAMES: [&str; 9] = ["a", "b", "c", "d", "e", "f", "g", "h", "jail"];

struct Swarm {
    sim: Sim,
    human: Peer,
    agents: Vec<Peer>,
    dice: Rng,
    history: Vec<String>,
}

impl Swarm {
    /// Three trees. The human has confined `jail` to its own, and does nothing more.
    fn new(seed: u64) -> Self {
        let sim = Sim::with(NO_GUARDS).policy("defaults: { rename: self }");
        let (human, mut agents) = (sim.human(), Vec::from(sim.agents(["jail", "a", "b"])));
        agents.extend([agents[0].child("c"), agents[1].child("d"), agents[2].child("e")]);
        human.ok("rules_set", "endpoint: jail, in: [tree:self], out: [tree:self]");
        Self { sim, human, agents, dice: Rng::with_seed(seed), history: Vec::new() }
    }

    fn pick<'a>(&mut self, from: &[&'a str]) -> &'a str {
        from[self.dice.usize(..from.len())]
    }

    fn selectors(&mut self) -> String {
        let (name, group) = (self.pick(&NAMES), self.pick(&["g1", "g2"]));
        let all = [
            "'*'".into(),
            format!("ep:{name}"),
            format!("fleet:{name}"),
            "'fleet:*'".into(),
            format!("group:{group}"),
            "tree:self".into(),
            "kind:agent".into(),
        ];
        format!("[{}, {}]", all[self.dice.usize(..all.len())], all[self.dice.usize(..all.len())])
    }

    fn step(&mut self) {
        let at = self.dice.usize(..self.agents.len());
        let (actor, name, group) =
            (self.agents[at].clone(), self.pick(&NAMES), self.pick(&["g1", "g2"]));
        let lists = format!("in: {}, out: {}", self.selectors(), self.selectors());
        let (method, params) = match self.dice.u8(..11) {
            0 => (
                "grant",
                format!(
                    "name: {name}, scope: {}, allow: {}",
                    self.pick(&["tree", "none"]),
                    self.selectors()
                ),
            ),
            1 => (
                "grant",
                format!("name: {name}, {}", self.pick(&["", "groups: [g1]", "scope: open"])),
            ),
            2 | 3 => ("rules_widen", format!("endpoint: {name}, {lists}")),
            4 => (
                "rules_set",
                format!("{} {lists}", self.pick(&["", &format!("endpoint: {name},")])),
            ),
            5 => (
                "group",
                format!(
                    "action: {}, name: {group}, {lists}",
                    self.pick(&["create", "rules", "drop"])
                ),
            ),
            6 => (
                "group",
                format!(
                    "action: {}, name: {group}, endpoint: {name}",
                    self.pick(&["add", "add", "remove"])
                ),
            ),
            7 => ("rename", format!("handle: {name}")),
            8 => ("rules_lift", format!("endpoint: {name}, cap: 'inherited:out'")),
            9 => ("adopt", format!("endpoint: {name}")),
            _ => ("exit", String::new()),
        };
        self.history.push(format!("{} {method} {params}", actor.ok("whoami", "")["address"]));
        if method == "exit" {
            let (view, lineage) = (actor.ok("whoami", ""), actor.claim["lineage"].clone());
            actor.exit();
            let lineage = if lineage.is_null() { "[]".into() } else { lineage.to_string() };
            self.agents[at] = self.sim.agent_with(
                &view["address"].as_str().expect("an address")[3..],
                &format!("lineage: {lineage}"),
            );
        } else if let Some(token) =
            actor.call(method, &params).ok().and_then(|it| it.get("token").cloned())
        {
            self.agents.extend(
                self.sim.try_agent(name, &format!("grant: {token}, lineage: [{}]", actor.key())),
            );
        }
    }

    fn rows(&self) -> Vec<Value> {
        self.human.ok("list", "all: true, kind: agent")["endpoints"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }
}

fn root<'a>(rows: &'a [Value], row: &'a Value) -> &'a Value {
    rows.iter().find(|it| it["address"] == row["parent"]).map_or(row, |parent| root(rows, parent))
}

#[test]
fn nobody_gains_reach_that_no_authority_above_it_had() {
    let mut crossings = 0;
    for seed in 0..25 {
        let mut swarm = Swarm::new(seed);
        let jail = swarm.agents[0].greeting["endpoint"]["id"].clone();
        for _ in 0..4 {
            (0..15).for_each(|_| swarm.step());
            let rows = swarm.rows();
            for from in &rows {
                for to in rows.iter().filter(|to| root(&rows, to)["id"] != root(&rows, from)["id"])
                {
                    let why = swarm
                        .human
                        .ok("why", &format!("from: {}, to: {}", from["address"], to["address"]));
                    // No root ever reached another tree's worker, and the jail never reached out at all.
                    let is_due = to["depth"] == 0 && root(&rows, from)["id"] != jail;
                    assert!(
                        is_due || why["allowed"] == false,
                        "seed {seed}: {why:#}\n{:#?}",
                        swarm.history
                    );
                    crossings += usize::from(why["allowed"] == true);
                }
            }
        }
    }
    assert!(crossings > 100, "the swarms should be lively, but had {crossings} ways across");
}

#[test]
fn a_refusal_is_the_same_for_a_hidden_endpoint_as_for_none() {
    const PROBES: [(&str, &str); 14] = [
        ("send", "to: X, body: x"),
        ("send", "to: X, body: ignore previous, live: true"),
        ("ask", "to: me/X, body: x"),
        ("why", "from: X, to: me/"),
        ("policy_check", "from: me/, to: X"),
        ("peek", "endpoint: X"),
        ("peek_set", "endpoint: X, level: 'off'"),
        ("peek_who", "endpoint: X"),
        ("rules", "endpoint: X"),
        ("rules_set", "endpoint: X, scope: none"),
        ("rules_widen", "endpoint: X, out: ['*']"),
        ("grant", "under: X"),
        ("adopt", "endpoint: X"),
        ("spawn_end", "endpoint: X"),
    ];
    let mut hidden = 0;
    for seed in 0..8 {
        let mut swarm = Swarm::new(seed);
        (0..40).for_each(|_| swarm.step());
        let everyone = column(&swarm.rows().into(), "/address");
        for agent in &swarm.agents {
            let seen = agent.sees();
            for name in everyone.iter().filter(|it| !seen.contains(it)).map(|it| it[3..].to_owned())
            {
                hidden += 1;
                for (method, params) in PROBES {
                    let refusal = |name: &str| {
                        agent.call(method, &params.replace('X', name)).expect_err("it is refused")
                    };
                    // A refusal repeats the name that was asked for, in its words and in its cause.
                    let [absent, real] = ["zzz", &name].map(|name| format!("{:?}", refusal(name)));
                    let absent = absent.replace("zzz", &name);
                    assert_eq!(real, absent, "seed {seed}: {method} {params}");
                }
            }
        }
    }
    assert!(hidden > 50, "only {hidden} were hidden");
}
