//! The relay directory, the store, and the files of limits and policy.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use serde_json::json;

use super::{LIMITS, POLICY, Relay, UNGUARDED};
use crate::kit::{Project, SKEP, assert_has};

const SILENCE_ANN: &str = "{\n  \"rules\": [{ \"match\": \"ep:ann\", \"send_to\": [] }]\n}\n";

fn mode(path: &Path) -> String {
    format!("{:o}", fs::metadata(path).expect("the file exists").permissions().mode() & 0o777)
}

#[test]
fn the_directory_and_all_in_it_are_for_their_user_alone() {
    let relay = Relay::new();
    relay.in_shell("umask 022; $SKEP join ann").expect(0);
    let open = ["relay", "(", "-type", "d", "!", "-perm", "700", ")", "-o"];
    let open = [&open[..], &["(", "!", "-type", "d", "!", "-perm", "600", ")"]].concat();
    assert_eq!([mode(&relay.dir.socket), mode(&relay.dir.database())], ["600"; 2]);
    assert_eq!(relay.execute("find", &open).expect(0).stdout, "");
}

#[test]
fn a_directory_too_long_for_a_socket_works() {
    let relay = Relay::at(Project::empty(), &"long".repeat(40));
    relay.enrol(&["bob"]);
    relay.by("ann", &["send", "bob", "hello"]).expect(0);
    assert_eq!(relay.read("bob"), ["hello"]);
    let (socket, database) = (&relay.dir.socket, &relay.dir.database());
    assert_eq!([socket.parent().unwrap(), socket, database].map(mode), ["700", "600", "600"]);
}

#[test]
fn a_directory_that_others_can_write_to_is_refused() {
    let relay = Relay::new();
    fs::create_dir(&relay.dir.path).unwrap();
    fs::set_permissions(&relay.dir.path, Permissions::from_mode(0o770)).unwrap();
    assert_eq!(
        relay.skep(&["list"]).expect(1).stderr,
        format!("error: others can write to {0}; run `chmod 700 {0}`\n", relay.dir.path.display())
    );
}

#[test]
fn a_directory_that_is_a_symbolic_link_is_refused() {
    let relay = Relay::new();
    fs::create_dir(relay.path("real")).unwrap();
    symlink("real", &relay.dir.path).unwrap();
    for command in [&["list"][..], &["daemon", "--idle-exit", "1s"]] {
        assert_has(relay.skep(command).expect(1).stderr, &["relay is a symbolic link", "SCP_DIR"]);
    }
    assert_eq!(fs::read_dir(relay.path("real")).unwrap().count(), 0);
}

#[test]
fn a_store_from_a_newer_skep_or_no_store_at_all_is_refused() {
    let relay = Relay::new();
    relay.enrol(&["ann"]);
    relay.skep(&["daemon", "stop"]).expect(0);
    let script = "import sqlite3; db = sqlite3.connect('relay/relay.db'); \
        db.execute('PRAGMA user_version = 7'); db.close()";
    relay.execute("python3", &["-c", script]).expect(0);
    assert_has(relay.skep(&["list"]).expect(1).stderr, &["relay.db", "newer skep", "format 7"]);
    relay.write("relay/relay.db", &"junk ".repeat(1000));
    assert_has(relay.skep(&["list"]).expect(1).stderr, &["relay.db", "not a database"]);
}

#[test]
fn a_full_disk_is_named_and_what_was_acknowledged_stays() {
    let relay = Relay::new();
    relay.write(LIMITS, UNGUARDED);
    let cramped = ["-c", "trap '' XFSZ; ulimit -f 1000; exec $0 daemon", SKEP];
    let broker = relay.serve_with(relay.command("bash").args(cramped));
    relay.enrol(&["ann", "bob"]);
    let body = |n| format!("{n}{}", " word".repeat(4000));
    let mut sends = (0..100).map(|n| (n, relay.by("ann", &["send", "bob", &body(n)])));
    let (acknowledged, failed) = sends.find(|(_, ended)| ended.code != Some(0)).unwrap();
    drop(broker);
    // They may be more than one page of the inbox.
    let pages = std::iter::repeat_with(|| relay.read("bob")).take_while(|page| !page.is_empty());
    let kept = Vec::from_iter(pages.flatten());
    let is_whole = acknowledged > 0 && kept == Vec::from_iter((0..acknowledged).map(body));
    assert!(is_whole, "{} of {acknowledged} were kept; then {failed:?}", kept.len());
    assert_has(failed.expect(1).stderr, &["store", "full"]);
}

#[test]
fn a_bad_limits_file_is_named_with_its_fault() {
    let relay = Relay::new();
    for (limits, fault) in [
        (r#"{ "hopMaks": 1 }"#, "did you mean `hopMax`?"),
        (r#"{ "bodyBytes": null }"#, "`bodyBytes` is a whole number"),
        ("[]", "an object of names and numbers"),
        (r#"{ "hopMax": "#, "line 1"),
    ] {
        relay.write(LIMITS, limits);
        let foreground = relay.skep(&["daemon", "--idle-exit", "1s"]).expect(2);
        assert_has(foreground.stderr, &["limits.json", fault]);
        assert_has(relay.skep(&["list"]).expect(1).stderr, &["limits.json", fault]);
    }
}

#[test]
fn a_changed_policy_applies_at_once_and_a_broken_one_refuses_everything() {
    let relay = Relay::new();
    relay.enrol(&["ann", "bob"]);
    let (broker, send) = (relay.broker(), |from, to, body| relay.by(from, &["send", to, body]));
    send("ann", "bob", "open").expect(0);
    relay.write(POLICY, SILENCE_ANN);
    assert_has(send("ann", "bob", "silenced").expect(1).stderr, &["rules[0].send_to"]);
    send("bob", "ann", "unaffected").expect(0);
    for broken in [r#"{ "rules": ["#, r#"{ "rulez": [] }"#, ""] {
        relay.write(POLICY, broken);
        assert_has(send("bob", "ann", "closed").expect(1).stderr, &["policy"]);
        assert_has(relay.skep(&["policy"]).expect(1).stdout, &["Nothing is sent", "policy.json"]);
    }
    fs::remove_file(relay.path(POLICY)).unwrap();
    send("ann", "bob", "open again").expect(0);
    assert_eq!(
        json!([relay.read("bob"), relay.read("ann"), relay.broker()]),
        json!([["open", "open again"], ["unaffected"], broker])
    );
}

#[test]
fn limits_and_policy_may_have_a_byte_order_mark_and_crlf() {
    let relay = Relay::new();
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    relay.write("limits.json", &from_windows("{\n  \"bodyBytes\": 5\n}\n"));
    relay.write("policy.json", &from_windows(SILENCE_ANN));
    let _broker = relay.serve(&["--limits", "limits.json", "--policy", "policy.json"]);
    relay.enrol(&["ann", "bob"]);
    relay.by("bob", &["send", "ann", "short"]).expect(0);
    assert_has(relay.by("bob", &["send", "ann", "longer"]).expect(1).stderr, &["`bodyBytes` is 5"]);
    assert_has(relay.by("ann", &["send", "bob", "short"]).expect(1).stderr, &["rules[0].send_to"]);
}
