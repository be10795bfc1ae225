//! What `list`, `rules`, `why` and `watch` show.

use serde_json::{Value, json};

use super::{Relay, steady};
use crate::kit::eventually;

/// `lead` has `api` and `web` under it, and `api` has `db`. `solo` is another root.
fn team() -> Relay {
    let relay = Relay::new();
    relay.enrol(&["lead", "api", "db", "web", "solo"]);
    for (parent, child) in [("api", "db"), ("lead", "api"), ("lead", "web")] {
        relay.by(parent, &["adopt", child]).expect(0);
    }
    relay
}

#[test]
fn the_tree_shows_who_is_under_whom_and_what_they_do() {
    let relay = team();
    let mut api = relay.connect("api").unwrap();
    api.call_by_name::<Value>("status", &json!({ "state": "blocked", "note": "needs a schema" }))
        .unwrap();
    relay.by("web", &["now", "--state", "done", "--title", "The login page"]).expect(0);
    relay.by("api", &["send", "db", "A schema, please."]).expect(0);
    insta::assert_snapshot!(relay.at_terminal(&["list", "--tree"]).expect(0).stdout);
}

#[test]
fn rules_show_each_list_and_who_set_it() {
    let relay = team();
    let show = || relay.by("api", &["rules"]).expect(0).stdout;
    let before = show();
    relay.by("api", &["rules", "set", "--in", "tree:self"]).expect(0);
    relay.by("lead", &["rules", "set", "api", "--scope", "parent", "--allow", "ep:web"]).expect(0);
    insta::assert_snapshot!(steady(&format!("{before}---\n{}", show())));
}

#[test]
fn why_names_a_command_that_lifts_the_refusal() {
    let mut screens = Vec::new();
    for (setter, rules) in [
        ("lead", &["rules", "set", "api", "--scope", "parent"][..]),
        ("api", &["rules", "set", "--out", "tree:parent"]),
        ("web", &["rules", "set", "--in", "tree:parent"]),
    ] {
        let relay = team();
        relay.by(setter, rules).expect(0);
        let why = || relay.at_terminal(&["why", "api", "web"]).expect(0).stdout;
        let refused = why();
        relay.by("api", &["send", "web", "refused"]).expect(1);
        let remedy = refused.split('`').find_map(|it| it.strip_prefix("skep ")).unwrap();
        relay.in_shell(&format!("$SKEP --as {setter} {remedy}")).expect(0);
        let allowed = why();
        relay.by("api", &["send", "web", "allowed"]).expect(0);
        assert_eq!(relay.read("web").last().unwrap(), "allowed");
        screens.push(format!("{refused}\n{allowed}"));
    }
    insta::assert_snapshot!(screens.join("---\n"));
}

#[test]
fn why_names_the_command_that_opens_the_way_into_another_tree() {
    let relay = team();
    let refused = relay.at_terminal(&["why", "solo", "api"]).expect(0).stdout;
    relay.by("solo", &["send", "api", "refused"]).expect(1);
    for remedy in refused.split('`').filter_map(|it| it.strip_prefix("skep ")) {
        let words = Vec::from_iter(remedy.split(' ').map(|it| it.trim_matches('\'')));
        relay.at_terminal(&words).expect(0);
    }
    relay.by("solo", &["send", "api", "allowed"]).expect(0);
    insta::assert_snapshot!(refused);
}

#[test]
fn watch_follows_live_and_sits_out_a_restart() {
    let relay = Relay::new();
    relay.enrol(&["ann", "bob"]);
    let _watcher = relay.start(&["watch"]);
    let await_line = |part: &str| {
        eventually(part, || relay.lines("out").iter().any(|it| it.contains(part)).then_some(()));
    };
    await_line("bob");
    let mut ann = relay.connect("ann").unwrap();
    ann.call_by_name::<Value>("status", &json!({ "note": "reading" })).unwrap();
    ann.call_by_name::<Value>("send", &json!({ "to": "bob", "body": "for bob alone" })).unwrap();
    await_line("ann → bob");
    insta::assert_snapshot!(steady(&relay.lines("out").join("\n")));

    relay.skep(&["daemon", "stop"]).expect(0);
    await_line("(some events were missed)");
    // Nothing says when the watcher is back, so there is news until it shows some.
    let mut notes = (0..).map(|n| format!("back {n}"));
    eventually("the watcher to follow again", || {
        relay.by("bob", &["now", &notes.next()?]).expect(0);
        relay.lines("out").into_iter().find(|it| it.contains("bob is working: back"))
    });
}
