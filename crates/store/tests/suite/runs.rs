//! Journals, leases and notes.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::json;
use skep_store::{Common, Error, NewRun, RunFilter, Status};

use crate::kit::{Place, commit, create, id, journal, new_run, write};

async fn a_journal_comes_back_whole_and_in_order(place: Place) {
    let store = place.open();
    let lease = create(&*store, "r", Status::Running).await;
    create(&*store, "neighbour", Status::Running).await;
    let large = "x\u{0}é".repeat(2000);
    let mut records: Vec<_> = (1..2500).map(|n| json!(n)).collect();
    records.extend([
        json!({ "$": "not a hash", "$$": [large, { "$": large }], "n": [u64::MAX, 0.1] }),
        json!(large),
    ]);
    store.commit(&lease, commit(&records, Status::Running)).await.unwrap();
    drop(store);
    assert_eq!(journal(&*place.open(), "r").await[1..], records);
}

async fn a_large_value_is_stored_once_and_pruning_frees_it(place: Place) {
    let store = place.open();
    let lease = create(&*store, "r", Status::Running).await;
    let records: Vec<_> =
        (0..20).map(|n| json!({ "n": n, "value": "x".repeat(1 << 20) })).collect();
    store.commit(&lease, commit(&records, Status::Succeeded)).await.unwrap();
    create(&*store, "unfinished", Status::Waiting).await;
    drop(store);
    let bytes = place.exported().await.len();
    assert!((1 << 20..3 << 19).contains(&bytes), "{bytes}");

    let store = place.open();
    assert_eq!(store.prune(Timestamp::UNIX_EPOCH).await, Ok(0));
    assert_eq!(store.prune(Timestamp::now()).await, Ok(1));
    assert_eq!(store.run(&id("r")).await, Err(Error::NoSuchRun(id("r"))));
    assert_eq!(journal(&*store, "unfinished").await, [json!(0)]);
    assert!(place.exported().await.len() < 1000);
    if let Place::Folder(home) = &place {
        let files = std::fs::read_dir(home.path()).unwrap().flatten();
        assert!(files.map(|file| file.metadata().unwrap().len()).sum::<u64>() < 400_000);
    }
}

async fn a_live_owner_is_never_run_over_and_a_dead_one_is_replaced_at_once(place: Place) {
    let first = place.open();
    let second = place.open();
    create(&*first, "r", Status::Running).await;
    assert_eq!(
        second.claim(&id("r")).await,
        Err(Error::Owned { run: id("r"), pid: std::process::id() })
    );
    assert_eq!(
        second.create(new_run("r", commit(&[], Status::Running))).await,
        Err(Error::RunExists(id("r")))
    );
    drop(first);
    let interrupted = second
        .runs(RunFilter { status: Some(Status::Interrupted), limit: 9, ..RunFilter::default() })
        .await
        .unwrap();
    assert_eq!(interrupted.len(), 1);
    second.claim(&id("r")).await.unwrap();
    assert_eq!(second.run(&id("r")).await.unwrap().status, Status::Running);
}

async fn an_earlier_lease_can_write_nothing(place: Place) {
    let first = place.open();
    let (stale, second) = (create(&*first, "r", Status::Running).await, place.open());
    first.release(&stale, 0).await.unwrap();
    let lease = second.claim(&id("r")).await.unwrap();
    let fenced = Error::Fenced(id("r"));
    assert_eq!(first.verify(&stale).await, Err(fenced.clone()));
    assert_eq!(
        first.commit(&stale, commit(&[json!(1)], Status::Failed)).await,
        Err(fenced.clone())
    );
    assert_eq!(
        write(&*first, json!({ "key": "k", "value": 1 }), Some(stale.clone())).await,
        Err(fenced)
    );
    first.release(&stale, 0).await.unwrap();
    assert_eq!(second.verify(&lease).await, Ok(()));
    assert_eq!(journal(&*second, "r").await, [json!(0)]);
}

async fn a_run_takes_one_note_on_each_topic(place: Place) {
    let store = place.open();
    create(&*store, "r", Status::Waiting).await;
    for (topic, outcome) in [("a", Ok(())), ("b", Ok(())), ("a", Err(Error::AlreadyPosted))] {
        assert_eq!(store.post(&id("r"), topic, topic.into()).await, outcome);
    }
    let notes = store.notes(&id("r"), 1).await.unwrap();
    assert_eq!(notes.iter().map(|note| (note.number, &*note.body)).collect::<Vec<_>>(), [(2, "b")]);
}

async fn what_runs_have_in_common_comes_back_in_each_and_outlives_all_but_the_last(place: Place) {
    let store = place.open();
    let common = Common { digest: "d1".into(), json: r#"{"a":1}"#.into() };
    for (name, status) in
        [("old", Status::Succeeded), ("edited", Status::Running), ("new", Status::Running)]
    {
        let first = commit(&[json!(["d1", "d1"]), json!("d1")], status);
        store
            .create(NewRun { common: Some(common.clone()), ..new_run(name, first) })
            .await
            .unwrap();
    }
    store.rewrite(&id("edited"), Arc::new(|record| record)).await.unwrap();
    assert_eq!(store.prune(Timestamp::MAX).await, Ok(1));
    for name in ["edited", "new"] {
        assert_eq!(journal(&*store, name).await, [json!([{ "a": 1 }, "d1"]), json!("d1")]);
    }
}

async fn runs_are_listed_newest_first_by_status_and_text(place: Place) {
    let store = place.open();
    for (name, status) in
        [("Ab_1", Status::Failed), ("abc2", Status::Running), ("x", Status::Failed)]
    {
        create(&*store, name, status).await;
    }
    let names = async |filter| {
        let runs = store.runs(RunFilter { limit: 2, ..filter }).await.unwrap();
        Vec::from_iter(runs.iter().map(|it| it.id.to_string()))
    };
    let any = RunFilter::default;
    assert_eq!(names(any()).await, ["x", "abc2"]);
    assert_eq!(names(RunFilter { before: Some(id("abc2")), ..any() }).await, ["Ab_1"]);
    assert_eq!(names(RunFilter { status: Some(Status::Running), ..any() }).await, ["abc2"]);
    assert_eq!(names(RunFilter { containing: Some("aB_".into()), ..any() }).await, ["Ab_1"]);
    let swarms = vec!["other".into(), "swarm".into()];
    assert_eq!(
        names(RunFilter { swarms, status: Some(Status::Failed), ..any() }).await,
        ["x", "Ab_1"]
    );
}

async fn a_run_is_an_orphan_when_it_could_go_on_and_has_no_owner(place: Place) {
    let (first, second) = (place.open(), place.open());
    create(&*first, "cut", Status::Running).await;
    let parked = create(&*first, "parked", Status::Waiting).await;
    first.release(&parked, 0).await.unwrap();
    assert_eq!(second.orphans("swarm").await, Ok(Vec::new()));
    second.post(&id("parked"), "answer", "yes".into()).await.unwrap();
    drop(first);
    assert_eq!(second.orphans("swarm").await, Ok(vec![(id("cut"), None), (id("parked"), None)]));
    let lease = second.claim(&id("parked")).await.unwrap();
    second.release(&lease, 1).await.unwrap();
    assert_eq!(second.orphans("swarm").await, Ok(vec![(id("cut"), None)]));
}

async fn runs_are_found_by_their_questions_and_their_thread(place: Place) {
    let store = place.open();
    let mut leases = Vec::new();
    for name in ["first", "second"] {
        let new =
            NewRun { thread: Some("talk".into()), ..new_run(name, commit(&[], Status::Running)) };
        leases.push(store.create(new).await.unwrap());
    }
    let names = async |filter| {
        let runs = store
            .runs(RunFilter { limit: 9, swarms: vec!["swarm".into()], ..filter })
            .await
            .unwrap();
        Vec::from_iter(runs.iter().map(|run| run.id.to_string()))
    };
    let asking = || RunFilter { only_asking: true, ..RunFilter::default() };
    let in_thread = || RunFilter { thread: Some("talk".into()), ..RunFilter::default() };
    let question = skep_store::Commit { is_asking: true, ..commit(&[], Status::Running) };
    store.commit(&leases[0], question).await.unwrap();
    assert_eq!(names(asking()).await, ["first"]);
    assert_eq!(names(in_thread()).await, ["second", "first"]);
    store.commit(&leases[0], commit(&[], Status::Succeeded)).await.unwrap();
    assert_eq!(names(asking()).await, [""; 0]);
    assert_eq!(names(in_thread()).await, ["second"]);
}

on_every_store!(
    runs_are_found_by_their_questions_and_their_thread,
    a_journal_comes_back_whole_and_in_order,
    a_large_value_is_stored_once_and_pruning_frees_it,
    a_live_owner_is_never_run_over_and_a_dead_one_is_replaced_at_once,
    an_earlier_lease_can_write_nothing,
    a_run_takes_one_note_on_each_topic,
    what_runs_have_in_common_comes_back_in_each_and_outlives_all_but_the_last,
    runs_are_listed_newest_first_by_status_and_text,
    a_run_is_an_orphan_when_it_could_go_on_and_has_no_owner,
);
