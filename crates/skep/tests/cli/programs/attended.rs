//! Sessions that a person sits at, each in a terminal of tmux's.

use std::time::Duration;

use serde_json::json;

use super::Lab;
use crate::kit::{assert_has, eventually};

/// Longer than any harness takes to start a turn that it was going to.
const QUIET: Duration = Duration::from_secs(5);

impl Lab {
    pub(super) fn tmux(&self, args: &[&str]) -> String {
        self.execute("tmux", &[&["-S", "../tmux", "-f", "/dev/null"], args].concat()).stdout
    }

    pub(super) fn screen(&self, window: &str) -> String {
        self.tmux(&["capture-pane", "-p", "-t", window])
    }

    pub(super) fn screens(&self) -> String {
        self.tmux(&["list-sessions", "-F", "#S"]).lines().map(|it| self.screen(it)).collect()
    }

    #[track_caller]
    pub(super) fn await_screen(&self, window: &str, words: &str) {
        eventually(words, || self.screen(window).contains(words).then_some(()));
    }

    pub(super) fn open(&self, window: &str, argv: &[&str]) {
        self.tmux(&[&["new-session", "-d", "-x", "150", "-y", "50", "-s", window], argv].concat());
    }

    /// Types until the harness is there to show it.
    pub(super) fn draft(&self, window: &str, words: &str) {
        eventually("the harness to take keys", || {
            self.tmux(&["send-keys", "-t", window, "C-u"]);
            self.tmux(&["send-keys", "-t", window, "-l", words]);
            std::thread::sleep(Duration::from_secs(1));
            let screen = self.screen(window);
            screen
                .lines()
                .any(|line| {
                    line.contains(words) && !line.starts_with([words.as_bytes()[0] as char, '^'])
                })
                .then_some(())
        });
    }

    pub(super) fn submit(&self, window: &str, words: &str) {
        self.draft(window, words);
        self.tmux(&["send-keys", "-t", window, "Enter"]);
    }

    /// Waits for so many agents to be between two turns, and returns their handles.
    #[track_caller]
    pub(super) fn await_rest(&self, count: usize, can_be_woken: bool) -> Vec<String> {
        eventually("the sessions to rest", || {
            let listed = self.skep(&["list", "--json"]).json();
            let rows = listed["endpoints"].as_array()?.iter();
            let resting =
                rows.filter(|it| it["resting"] == true && it["wake"].is_string() == can_be_woken);
            let names = Vec::from_iter(
                resting.filter_map(|it| Some(it["address"].as_str()?[3..].to_owned())),
            );
            (names.len() == count).then_some(names)
        })
    }
}

pub(super) fn an_idle_session_is_woken_once_and_keeps_its_model(harness: &'static str) {
    let lab = Lab::installed(&[harness], &[]);
    let model = lab.model(harness);
    lab.open(
        "one",
        &[harness, "--model", if harness == "opencode" { "test/chosen" } else { "chosen" }],
    );
    lab.submit("one", "Begin");
    model.next().says("Resting now");
    let name = lab.await_rest(1, true).remove(0);
    lab.draft("one", "Half a thought");

    let sent = lab.by("bob", &["send", &name, "--notice", "Thanks"]).expect(0);
    assert_has(sent.stdout, &["is idle, and sees it at its next turn"]);
    std::thread::sleep(QUIET);
    assert!(!model.is_asked());

    let sent = lab.by("bob", &["send", &name, "The build is red"]).expect(0);
    assert_has(sent.stdout, &["is idle, and is being woken"]);
    lab.by("bob", &["send", &name, "On main"]).expect(0);
    let mut turn = model.next().has(&["Resting now"]).lacks("Half a thought");
    // It runs no prompt hook for a turn that another process starts.
    if harness == "qwen" {
        turn.has(&["read them with relay_inbox"]).uses("relay_inbox", json!({}));
        turn = model.next();
    }
    let turn = turn.has(&["The build is red\n</relay-message>"]);
    assert_eq!(turn.body["model"], "chosen");
    turn.uses("relay_whoami", json!({}));
    model.next().has(&["Thanks", "On main"]).says("On it");
    lab.await_rest(1, true);
    std::thread::sleep(QUIET);
    assert!(!model.is_asked());
    assert_has(lab.screen("one"), &["On it", "Half a thought"]);

    // Its waker is there again, also for a new broker.
    lab.skep(&["daemon", "stop"]).expect(0);
    lab.by("bob", &["send", &name, "Green again"]).expect(0);
    model.next().uses("relay_whoami", json!({}));
    model.next().has(&["Green again"]).says("Good");
}

pub(super) fn an_idle_session_is_said_to_be_beyond_waking(harness: &'static str) {
    let lab = Lab::installed(&[harness], &[]);
    let model = lab.model(harness);
    lab.open("one", &[harness]);
    lab.submit("one", "Begin");
    model.next().says("Resting now");
    let name = lab.await_rest(1, false).remove(0);
    assert_has(
        lab.by("bob", &["send", &name, "The build is red"]).stdout,
        &["is idle and cannot be woken"],
    );
    assert_has(lab.skep(&["list"]).stdout, &["idle, cannot be woken"]);
    lab.submit("one", "Go on");
    model.next().has(&["Go on", "The build is red\n</relay-message>"]).says("On it");
}
