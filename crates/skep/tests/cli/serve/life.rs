//! Taking runs over, reloading, pruning, draining, and being killed.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{NOTE, Site, launch, release, request};
use crate::kit::{Project, assert_has, eventually};

#[test]
fn it_takes_over_what_was_cut_off_detached_or_answered() {
    let project = Project::new(&format!(
        "name: s{}",
        NOTE.replace("} } }\nresult", "} }, sure: { ask: Go?, needs: [s] } }\nresult")
    ));
    assert_has(project.skep(&["run", "--detach"]).expect(2).stderr, &["skep serve"]);
    project.write("hold", "");
    let runner = project.start(&["run", "--id", "cut"]);
    project.await_lines("log", 1);
    drop(runner);
    release(&project);
    let site = Site::at(project, &[]);
    assert_eq!(site.skep(&["run", "--detach", "--id", "handed"]).expect(0).stdout, "handed\n");
    site.await_runs("waiting", 2);
    for id in ["cut", "handed"] {
        site.skep(&["approve", id]).expect(0);
    }
    site.await_runs("succeeded", 2);
}

#[test]
fn an_edit_is_taken_in_and_a_broken_one_keeps_the_old_version() {
    let project = Project::new(
        "name: s\ncatalogue: [agents]\nsteps: { s: { agent: say } }\nresult: ${{ steps.s }}",
    );
    project.write("agents/say.yaml", "command: [echo, '1']");
    let site = Site::at(project, &[]);
    let result = || site.post("/v1/runs?wait=60", json!({})).expect(201)["result"].take();
    assert_eq!(result(), 1);
    site.write("agents/say.yaml", "command: [echo, '2']\nconcurency: 1");
    site.await_log("say.yaml:2");
    assert_eq!(result(), 1);
    site.write("agents/say.yaml", "command: [echo, '22']");
    eventually("the new manifest", || (result() == 22).then_some(()));
    site.write("swarm.yaml", "name: s\nresult: 3");
    eventually("the new file", || (result() == 3).then_some(()));
}

#[test]
fn sigterm_lets_runs_end_and_a_second_one_interrupts_them() {
    for (signals, status) in [(1, "succeeded"), (2, "interrupted")] {
        let mut site = Site::new(NOTE, &[]);
        site.write("hold", "");
        site.post("/v1/runs", json!({ "id": "r" })).expect(201);
        site.await_lines("log", 1);
        site.process.signal(Signal::TERM);
        site.await_log("draining");
        site.post("/v1/runs", json!({})).expect(503);
        assert_eq!(site.get("/v1/runs/r")["status"], "running");
        if signals == 2 {
            site.process.signal(Signal::TERM);
        } else {
            release(&site);
        }
        assert_eq!(site.process.wait(), Some(0));
        assert_eq!(site.skep(&["runs", "show", "r", "--json"]).json()["status"], status);
    }
}

#[test]
fn ended_runs_are_pruned_after_the_retention() {
    let site = Site::new(NOTE, &["--retention", "1s"]);
    site.post("/v1/runs", json!({})).expect(201);
    eventually("the run to be pruned", || (site.get("/v1/runs") == json!([])).then_some(()));
}

/// A sender repeats each event until it is acknowledged, while the server is killed again and again.
fn kill_under_load(events: usize, seed: u64) {
    let mut site = Site::new(
        "
inputs: { n: { type: integer } }
agents: { w: { worker: [python3, AGENTS/worker.py] } }
steps:
  count:
    agent: w
    writes: ['shared:*']
    args: { do: [[MEMORY_UPDATE, { key: 'shared:done/${{ inputs.n % 5 }}', append: '${{ inputs.n }}', op_id: once }]] }
triggers: { t: { topic: t, id: '${{ event.n }}', key: '${{ event.n % 5 }}', queue: 30 } }",
        &[],
    );
    let (url, mut chance, mut kills) =
        (Mutex::new(site.url.clone()), fastrand::Rng::with_seed(seed), 0);
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            for n in 0..events {
                let body = json!({ "topic": "t", "events": [{ "data": { "n": n } }] }).to_string();
                eventually("an acknowledgement", || {
                    let url = url.lock().expect("no panic").clone();
                    request(&url, "POST /v1/events", &[], &body).filter(|reply| reply.status == 202)
                });
            }
        });
        while !sender.is_finished() || kills < 3 {
            // Each life is longer than the last, so that even a slow machine gets on.
            std::thread::sleep(Duration::from_millis(chance.u64(20..400) + 20 * kills));
            site.restart(|_| ());
            (*url.lock().expect("no panic"), kills) = (site.url.clone(), kills + 1);
        }
    });
    let statuses = || {
        let runs = site.skep(&["runs", "list", "--json", "--limit", "100000"]).json_lines();
        runs.iter().fold(BTreeMap::<_, usize>::new(), |mut counts, run| {
            *counts.entry(run["status"].to_string()).or_default() += 1;
            counts
        })
    };
    let all = BTreeMap::from([(r#""succeeded""#.to_owned(), events)]);
    eventually("every event to be done", || (statuses() == all).then_some(()));
    let lists = site.get("/v1/swarms/s/context");
    let expected = Value::from_iter((0..5).map(|key| Value::from_iter((key..events).step_by(5))));
    assert_eq!(Value::from_iter((0..5).map(|key| lists[key]["value"].clone())), expected);
}

#[test]
fn killed_under_load_it_finishes_each_event_once_and_in_order() {
    kill_under_load(100, 1);
}

#[test]
#[ignore = "slow: .ci/full runs it"]
fn soak_a_server_that_is_killed_at_random() {
    kill_under_load(5000, 2);
}

#[test]
fn two_servers_on_one_store_start_each_event_once() {
    let site = Site::new(&format!("{NOTE}triggers: {{ t: {{ topic: t, concurrency: 2 }} }}"), &[]);
    let _second = launch(&site, "127.0.0.1:0", &[]);
    site.publish((0..40).map(|n| json!({ "n": n }))).expect(202);
    site.await_runs("succeeded", 40);
    assert_eq!(site.lines("log").len(), 40);
}

#[test]
fn an_answer_is_not_lost_on_a_server_that_cannot_act_on_it() {
    let swarm = "name: s\nagents: { a: { command: [echo, '${{ env.NEEDED }}'], approval: true } }\nsteps: { s: { agent: a } }";
    let project = Project::new(swarm);
    project.execute("env", &["NEEDED=1", crate::kit::SKEP, "run", "--id", "r"]).expect(3);
    project.skep(&["approve", "r"]).expect(0);
    let site = Site::at(project, &[]);
    site.await_log("NEEDED");
    drop(site.process);
    Site::at(site.project.with("NEEDED", "1"), &[]).await_runs("succeeded", 1);
}

#[test]
fn answered_runs_of_an_older_file_keep_to_its_agents_concurrency() {
    let swarm = "
agents: { one: { command: [sh, -c, 'mkdir lock && sleep 0.05 && rmdir lock'], concurrency: 1, approval: true } }
steps: { s: { agent: one } }
triggers: { t: { topic: t } }";
    let mut site = Site::new(swarm, &[]);
    site.publish(vec![json!({}); 4]).expect(202);
    let waiting = site.await_runs("waiting", 4);
    site.restart(|project| {
        project.write("swarm.yaml", &format!("name: s\ndescription: Edited{swarm}"));
        waiting.iter().for_each(|run| {
            drop(project.skep(&["approve", run["run"].as_str().unwrap()]).expect(0));
        });
    });
    site.await_runs("succeeded", 4);
}
