//! What every [`Store`] must do. Two handles on one folder stand for two processes.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use skep_protocol::{Code, Key, Refusal};
use skep_store::{
    Commit, Common, Delivery, Error, Event, Lease, Queue, RunFilter, RunId, Sqlite, Status, Store,
    Write,
};
use tempfile::TempDir;

fn open(home: &TempDir) -> Arc<dyn Store> {
    Arc::new(Sqlite::open(home.path(), Duration::from_secs(60)).expect("the store opens"))
}

fn fresh() -> (TempDir, Arc<dyn Store>) {
    let home = TempDir::new().expect("a folder");
    let store = open(&home);
    (home, store)
}

fn id(text: &str) -> RunId {
    text.parse().expect("a valid id")
}

fn key(text: &str) -> Key {
    text.parse().expect("a valid key")
}

fn commit(records: &[Value], status: Status) -> Commit {
    Commit { records: records.iter().map(Value::to_string).collect(), status }
}

async fn create(store: &dyn Store, name: &str, status: Status) -> Lease {
    store
        .create(&id(name), "swarm", commit(&[json!(0)], status), None, Vec::new())
        .await
        .expect("the run is new")
}

async fn journal(store: &dyn Store, name: &str) -> Vec<Value> {
    let mut records = Vec::new();
    loop {
        let page = store.journal(&id(name), records.len() as u64).await.expect("the run exists");
        if page.is_empty() {
            return records;
        }
        records.extend(page.iter().map(|text| serde_json::from_str::<Value>(text).expect("JSON")));
    }
}

async fn write(
    store: &dyn Store,
    update: Value,
    lease: Option<Lease>,
) -> Result<Result<u64, Refusal>, Error> {
    let update = serde_json::from_value(update).expect("an update");
    store
        .write("swarm", Write { updates: vec![update], writer: "w".into(), private: None, lease })
        .await
}

fn bytes(home: &TempDir) -> u64 {
    let files = std::fs::read_dir(home.path()).expect("the folder exists").flatten();
    files.filter_map(|file| Some(file.metadata().ok()?.len())).sum()
}

#[tokio::test]
async fn a_journal_comes_back_whole_and_in_order() {
    let (home, store) = fresh();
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
    assert_eq!(journal(&*open(&home), "r").await[1..], records);
}

#[tokio::test]
async fn a_large_value_is_stored_once_and_pruning_frees_it() {
    let (home, store) = fresh();
    let lease = create(&*store, "r", Status::Running).await;
    let records: Vec<_> =
        (0..20).map(|n| json!({ "n": n, "value": "x".repeat(1 << 20) })).collect();
    store.commit(&lease, commit(&records, Status::Succeeded)).await.unwrap();
    create(&*store, "unfinished", Status::Waiting).await;
    drop(store);
    assert!((1 << 20..3 << 19).contains(&bytes(&home)), "{}", bytes(&home));

    let store = open(&home);
    assert_eq!(store.prune(Timestamp::UNIX_EPOCH).await, Ok(0));
    assert_eq!(store.prune(Timestamp::now()).await, Ok(1));
    assert_eq!(store.run(&id("r")).await, Err(Error::NoSuchRun(id("r"))));
    assert_eq!(journal(&*store, "unfinished").await, [json!(0)]);
    assert!(bytes(&home) < 300_000, "{}", bytes(&home));
}

#[tokio::test]
async fn a_live_owner_is_never_run_over_and_a_dead_one_is_replaced_at_once() {
    let (home, first) = fresh();
    let second = open(&home);
    create(&*first, "r", Status::Running).await;
    assert_eq!(
        second.claim(&id("r")).await,
        Err(Error::Owned { run: id("r"), pid: std::process::id() })
    );
    assert_eq!(
        second.create(&id("r"), "swarm", commit(&[], Status::Running), None, Vec::new()).await,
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

#[tokio::test]
async fn an_earlier_lease_can_write_nothing() {
    let (home, first) = fresh();
    let (stale, second) = (create(&*first, "r", Status::Running).await, open(&home));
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

#[tokio::test]
async fn a_run_takes_one_note_on_each_topic() {
    let (_home, store) = fresh();
    create(&*store, "r", Status::Waiting).await;
    for (topic, outcome) in [("a", Ok(())), ("b", Ok(())), ("a", Err(Error::AlreadyPosted))] {
        assert_eq!(store.post(&id("r"), topic, topic.into()).await, outcome);
    }
    let notes = store.notes(&id("r"), 1).await.unwrap();
    assert_eq!(notes.iter().map(|note| (note.number, &*note.body)).collect::<Vec<_>>(), [(2, "b")]);
}

#[tokio::test]
async fn a_shared_key_has_versions_merges_and_a_history() {
    let (_home, store) = fresh();
    let updates = [
        (json!({ "key": "k", "value": { "a": 1, "b": 2 }, "if_version": 0 }), Ok(1)),
        (json!({ "key": "k", "value": 0, "if_version": 0 }), Err(Code::Conflict)),
        (json!({ "key": "k", "merge": { "a": null }, "op_id": "once" }), Ok(2)),
        (json!({ "key": "k", "merge": { "c": 3 }, "op_id": "once" }), Ok(2)),
        (json!({ "key": "k", "append": 1 }), Err(Code::Invalid)),
        (json!({ "key": "l", "append": 1 }), Ok(1)),
    ];
    for (update, expected) in updates {
        assert_eq!(
            write(&*store, update, None).await.unwrap().map_err(|refusal| refusal.code),
            expected
        );
    }
    assert_eq!(*store.get("swarm", &key("k")).await.unwrap().value, json!({ "b": 2 }));
    assert_eq!(store.get("another swarm", &key("k")).await.unwrap().version, 0);
    assert_eq!(store.history("swarm", Some(&key("k")), 0).await.unwrap().len(), 2);
    assert_eq!(store.history("swarm", None, 2).await.unwrap()[0].key, key("l"));
    assert_eq!(store.position("swarm").await, Ok(3));
}

#[tokio::test]
async fn keys_are_listed_by_their_literal_prefix() {
    let (_home, store) = fresh();
    for name in ["a%", "a%/é", "a%z", "ab", "b"] {
        write(&*store, json!({ "key": name, "value": 1 }), None).await.unwrap().unwrap();
    }
    let listed = store.list("swarm", "a%", Some(&key("a%"))).await.unwrap();
    assert_eq!(
        listed.iter().map(|entry| entry.key.key.as_str()).collect::<Vec<_>>(),
        ["a%/é", "a%z"]
    );
}

#[tokio::test]
async fn appends_from_several_processes_all_land() {
    let (home, store) = fresh();
    let stores = [store.clone(), open(&home), open(&home)];
    let appends = (0..60).map(|n| {
        let store = stores[n % 3].clone();
        tokio::spawn(async move { write(&*store, json!({ "key": "k", "append": n }), None).await })
    });
    for append in appends.collect::<Vec<_>>() {
        append.await.unwrap().unwrap().unwrap();
    }
    let entry = store.get("swarm", &key("k")).await.unwrap();
    let mut items: Vec<usize> = serde_json::from_value(Value::clone(&entry.value)).unwrap();
    items.sort();
    assert_eq!((entry.version, items), (60, (0..60).collect()));
}

#[tokio::test]
async fn the_cache_keeps_the_latest_value() {
    let (_home, store) = fresh();
    assert_eq!(store.recall("swarm", "name").await, Ok(None));
    for n in [1, 2] {
        store.keep("swarm", "name", json!(n).into(), None).await.unwrap();
    }
    assert_eq!(*store.recall("swarm", "name").await.unwrap().unwrap().value, 2);
}

#[tokio::test]
async fn one_refused_change_takes_the_others_of_its_write_with_it() {
    let home = TempDir::new().unwrap();
    let store = Sqlite::open(home.path(), Duration::from_secs(60)).unwrap();
    let updates = json!([{ "key": "a", "value": 1 }, { "key": "b", "value": 1, "if_version": 7 }]);
    let updates = serde_json::from_value(updates).unwrap();
    let refused = store
        .write("swarm", Write { updates, writer: "w".into(), private: None, lease: None })
        .await;
    assert!(refused.unwrap().is_err());
    assert_eq!(store.history("swarm", None, 0).await.unwrap(), []);
}

#[tokio::test]
async fn an_event_starts_one_run_by_priority_and_in_the_order_of_its_key() {
    let (_home, store) = fresh();
    let queue = Queue { swarm: "swarm".into(), trigger: "t".into() };
    let send = async |events: &[(&str, Option<&str>, i64)]| {
        let event = |&(id, key, priority): &(&str, Option<&str>, i64)| Event {
            id: id.into(),
            key: key.map(Into::into),
            priority,
            data: json!(id).into(),
            private: None,
        };
        let events = events.iter().map(event).collect();
        store
            .enqueue(vec![Delivery { queue: queue.clone(), capacity: 4, events, cursor: None }])
            .await
    };
    let ready = async || store.ready(&queue, 9).await.unwrap();
    let ids = async || Vec::from_iter(ready().await.into_iter().map(|it| it.event.id));
    let first = [("a1", Some("a"), 0), ("a2", Some("a"), 9), ("b", None, 5), ("a1", None, 0)];
    assert_eq!(send(&first).await, Ok(vec![vec![true, true, true, false]]));
    assert!(matches!(send(&[("c", None, 0), ("d", None, 0)]).await, Err(Error::QueueFull { .. })));
    assert_eq!(ids().await, ["b", "a1"]);

    let taken = vec![ready().await[1].number];
    let start = async |name| {
        store.create(&id(name), "swarm", commit(&[], Status::Running), None, taken.clone()).await
    };
    let lease = start("r").await.unwrap();
    assert_eq!(start("twice").await, Err(Error::EventTaken));
    assert_eq!(ids().await, ["b"]);
    store.commit(&lease, commit(&[], Status::Failed)).await.unwrap();
    assert_eq!(ids().await, ["a2", "b"]);
    assert_eq!(store.run_of(&queue, "a1").await, Ok(Some(Some(id("r")))));
    assert_eq!(send(&[("a1", None, 0), ("c", None, 0)]).await, Ok(vec![vec![false, true]]));
}

#[tokio::test]
async fn what_runs_have_in_common_comes_back_in_each_and_outlives_all_but_the_last() {
    let (_home, store) = fresh();
    let common = Common { digest: "d1".into(), json: r#"{"a":1}"#.into() };
    for (name, status) in
        [("old", Status::Succeeded), ("edited", Status::Running), ("new", Status::Running)]
    {
        let first = commit(&[json!(["d1", "d1"]), json!("d1")], status);
        store.create(&id(name), "swarm", first, Some(common.clone()), Vec::new()).await.unwrap();
    }
    store.rewrite(&id("edited"), Arc::new(|record| record)).await.unwrap();
    assert_eq!(store.prune(Timestamp::MAX).await, Ok(1));
    for name in ["edited", "new"] {
        assert_eq!(journal(&*store, name).await, [json!([{ "a": 1 }, "d1"]), json!("d1")]);
    }
}
