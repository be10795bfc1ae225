//! Workers: starting, steering and ending them, and what comes back.

use rustix::process::{Signal, kill_process};
use serde_json::json;

use super::{Relay, bodies, pid, steady};
use crate::kit::{Project, assert_has, eventually, is_alive};

const SPAWN: [&str; 6] = ["spawn", "--name", "w", "--", "sh", "worker.sh"];

/// Starts a script as the worker `w` of `lead`.
fn spawn(relay: &Relay, script: &str) {
    relay.write_worker(script);
    relay.by("lead", &SPAWN).expect(0);
}

fn await_mail(relay: &Relay) -> Vec<String> {
    bodies(&relay.by("lead", &["inbox", "--wait", "60", "--json"]).expect(0).json())
}

fn await_death(pid: &str) {
    eventually("the process to end", || (!is_alive(pid)).then_some(()));
}

#[test]
fn a_worker_inherits_settings_and_nothing_of_its_spawners_identity() {
    let marks = ["SCP_SESSION", "SCP_LABELS", "SCP_UNDER", "CLAUDECODE", "SKEP_TASK_TOKEN", "KEPT"];
    let project = marks.iter().fold(Project::empty(), |it, name| it.with(name, "spawners"));
    let relay = Relay::at(project, "relay");
    spawn(&relay, "env | grep =spawners; env | grep ^SCP_ | cut -d= -f1 | sort; echo $SCP_NAME");
    assert_eq!(
        await_mail(&relay),
        ["worker w finished (exit 0), not a relay agent\n\n\
            KEPT=spawners\nSCP_DIR\nSCP_GRANT\nSCP_NAME\nw"]
    );
}

#[test]
fn a_worker_joins_through_the_command_line_and_is_steered() {
    let relay = Relay::new();
    relay.write_worker(
        "cat > prompt; $SKEP_BIN send lead ready > /dev/null
        $SKEP_BIN inbox --wait 60 > steer; echo painted",
    );
    relay.by("lead", &[&SPAWN[..3], &["--prompt", "Paint it."], &SPAWN[3..]].concat()).expect(0);
    assert_eq!(await_mail(&relay), ["ready"]);
    relay.by("lead", &["send", "w", "Make it blue."]).expect(0);
    assert_eq!(
        steady(&await_mail(&relay).concat()),
        "worker me/w finished (exit 0)\n\npainted\n\nyour steer SHORT was read at TIME"
    );
    let (prompt, steer) = (relay.lines("prompt").join("\n"), relay.lines("steer").join("\n"));
    assert!(prompt.starts_with("Paint it.\n\n[swarm spawn: me/lead,"), "{prompt}");
    let key = prompt.split("key=\"").nth(1).unwrap().split('"').next().unwrap();
    assert_has(steer, &[&format!("relation=\"parent\" key=\"{key}\""), "\nMake it blue.\n"]);
}

#[test]
fn a_failed_worker_hands_back_its_code_and_both_streams() {
    let relay = Relay::new();
    spawn(&relay, "echo half done; echo no paint >&2; exit 7");
    assert_eq!(
        await_mail(&relay),
        ["worker w finished (exit 7), not a relay agent\n\nhalf done\n\n\
            stderr (last 1 KB):\nno paint"]
    );
}

#[test]
fn a_missing_program_is_named_and_leaves_its_name_free() {
    let relay = Relay::new();
    relay.enrol(&["lead"]);
    for wait in [&[][..], &["--wait"]] {
        let failed = relay.by("lead", &[&SPAWN[..3], wait, &["--", "./absent"]].concat());
        assert_eq!(
            failed.expect(1).stderr,
            "error: cannot start `./absent`: there is no such program\n"
        );
    }
    spawn(&relay, "true");
    assert_eq!(await_mail(&relay), ["worker w finished (exit 0), not a relay agent"]);
}

#[test]
fn wait_passes_sigterm_on_and_exits_with_the_workers_code() {
    for (trap, code, output) in
        [("trap 'echo bye; exit 9' TERM", 9, &["up", "bye"][..]), ("", 143, &["up"])]
    {
        let relay = Relay::new();
        relay.write_worker(&format!("{trap}\nsleep 600 & echo up; wait"));
        let mut waiter = relay.start(&[&["--as", "lead", "spawn", "--wait"], &SPAWN[1..]].concat());
        relay.await_lines("out", 1);
        waiter.signal(Signal::TERM);
        assert_eq!(json!([waiter.wait(), relay.lines("out")]), json!([code, output]));
        assert_has(await_mail(&relay).concat(), &[&format!("(exit {code})")]);
    }
}

#[test]
fn end_leaves_no_grandchild_even_one_that_ignores_sigterm() {
    let relay = Relay::new();
    spawn(&relay, "sh -c 'trap \"\" TERM; echo $$ > grandchild; exec sleep 600' & wait");
    let grandchild = relay.await_lines("grandchild", 1).concat();
    assert_eq!(relay.by("lead", &["end", "w"]).expect(0).stdout, "Ended w.\n");
    relay.lines("workers").concat().split(' ').chain([&*grandchild]).for_each(await_death);
    assert_eq!(await_mail(&relay), ["worker w finished (exit 143), not a relay agent"]);
}

#[test]
fn a_killed_supervisor_takes_its_worker_along_and_is_reported() {
    let relay = Relay::new();
    spawn(&relay, "exec sleep 600");
    let supervisor = relay.await_lines("workers", 1)[0].split(' ').next().unwrap().parse();
    kill_process(pid(supervisor.unwrap()).unwrap(), Signal::KILL).unwrap();
    assert_eq!(
        await_mail(&relay),
        ["worker w finished (exit 255), not a relay agent\n\nstderr (last 1 KB):\n\
            its supervisor was killed, so it was ended, and its output and exit code are lost"]
    );
    relay.lines("workers").concat().split(' ').for_each(await_death);
}

#[test]
fn a_worker_has_its_time_to_exit_when_every_process_is_told_to_stop() {
    let relay = Relay::new();
    spawn(
        &relay,
        "trap 'sleep 0.5; echo saved; exit 0' TERM; echo >ready; while :; do sleep 0.05; done",
    );
    relay.await_lines("ready", 1);
    let supervisor = relay.lines("workers")[0].split(' ').next().unwrap().to_owned();
    let found = std::process::Command::new("pgrep")
        .args(["-P", &supervisor, "-f", "^worker-keeper"])
        .output();
    let keeper = String::from_utf8(found.unwrap().stdout).unwrap();
    for process in [keeper.trim(), &supervisor] {
        kill_process(pid(process.parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    }
    assert_has(await_mail(&relay).concat(), &["exit 0", "saved"]);
}

#[test]
fn a_persons_worker_outlives_the_terminal_and_reports_to_the_humans_inbox() {
    let relay = Relay::new();
    relay.write_worker("until [ -e go ]; do sleep 0.05; done; echo painted");
    assert_has(relay.skep(&SPAWN).expect(1).stderr, &["no terminal"]);
    assert_eq!(
        relay.at_terminal(&SPAWN).expect(0).stdout,
        "Started w. Its result comes to `skep inbox`, and `skep end w` ends it.\n"
    );
    relay.write("go", "");
    assert_eq!(
        bodies(&relay.at_terminal(&["inbox", "--wait", "60", "--json"]).expect(0).json()),
        ["worker w finished (exit 0), not a relay agent\n\npainted"]
    );
}
