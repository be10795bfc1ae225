//! Runs that are due, and events that tasks wait for.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use skep_store::{Commit, Delivery, Event, EventWait, Lease, Queue, Status, Store};

use crate::kit::{Place, commit, create, id};

on_every_store!(
    an_event_goes_to_one_task_whether_it_comes_early_or_late,
    a_task_that_has_given_up_leaves_the_event_to_another,
    a_run_is_an_orphan_once_it_is_due,
);

fn queue() -> Queue {
    Queue { swarm: "swarm".into(), trigger: "t".into() }
}

async fn send(store: &dyn Store, name: &str, key: &str) -> bool {
    let event = Event {
        id: name.into(),
        key: Some(key.into()),
        data: json!(name).into(),
        ..Event::default()
    };
    let delivery = Delivery {
        queue: queue(),
        capacity: 10,
        events: vec![event],
        cursor: None,
        retries_failed: false,
        is_awaited: true,
    };
    store.enqueue(vec![delivery]).await.unwrap()[0][0]
}

async fn wait(store: &dyn Store, lease: &Lease, token: &str, gives_up: bool) -> Value {
    let wait =
        EventWait { queue: queue(), key: "k".into(), token: token.into(), until: None, gives_up };
    let note = store.await_event(lease, wait).await.unwrap();
    note.map_or(Value::Null, |note| {
        serde_json::from_str::<Value>(&note).unwrap()["event"]["data"].clone()
    })
}

async fn an_event_goes_to_one_task_whether_it_comes_early_or_late(place: Place) {
    let (owner, other) = (place.open(), place.open());
    let lease = create(&*owner, "r", Status::Running).await;
    assert!(send(&*other, "unrelated", "x").await && send(&*other, "early", "k").await);
    assert_eq!(wait(&*owner, &lease, "1", false).await, "early");
    assert_eq!(wait(&*owner, &lease, "1", false).await, "early");
    assert_eq!(wait(&*owner, &lease, "2", false).await, Value::Null);
    assert!(!send(&*other, "early", "k").await && send(&*other, "late", "k").await);
    assert_eq!(wait(&*owner, &lease, "2", true).await, "late");
    assert_eq!(owner.notes(&id("r"), 0).await.unwrap().len(), 2);

    assert_eq!(owner.backlog(&queue()).await.unwrap().depth, 1);
    owner.expire(&queue(), Timestamp::now() + Duration::from_secs(1)).await.unwrap();
    assert_eq!(owner.backlog(&queue()).await.unwrap().depth, 0);
}

async fn a_task_that_has_given_up_leaves_the_event_to_another(place: Place) {
    let store = place.open();
    let (first, second) =
        (create(&*store, "a", Status::Running).await, create(&*store, "b", Status::Running).await);
    assert_eq!(
        [wait(&*store, &first, "1", false).await, wait(&*store, &first, "1", true).await],
        [Value::Null, Value::Null]
    );
    send(&*store, "e", "k").await;
    assert_eq!(wait(&*store, &second, "1", false).await, "e");
}

async fn a_run_is_an_orphan_once_it_is_due(place: Place) {
    let (store, now) =
        (place.open(), Timestamp::from_second(Timestamp::now().as_second()).unwrap());
    let (earlier, later) = (now - Duration::from_secs(60), now + Duration::from_secs(3600));
    for (name, due) in [("earlier", earlier), ("later", later)] {
        let lease = create(&*store, name, Status::Running).await;
        store
            .commit(&lease, Commit { due: Some(due), ..commit(&[json!(1)], Status::Waiting) })
            .await
            .unwrap();
        store.release(&lease, 0).await.unwrap();
    }
    assert_eq!(store.orphans("swarm").await.unwrap(), [(id("earlier"), None)]);
    assert_eq!(store.next_due("swarm", now).await.unwrap(), Some(later));
}
