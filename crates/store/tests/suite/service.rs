//! Queues, servers and tokens.

use jiff::Timestamp;
use serde_json::json;
use skep_store::{
    Backlog, BatchRetry, Commit, Cursor, Delivery, Error, Event, NewRun, Queue, Role, Status, Token,
};

use crate::kit::{Place, commit, id, new_run};

async fn an_event_starts_one_run_by_priority_and_in_the_order_of_its_key(place: Place) {
    let store = place.open();
    let queue = Queue { swarm: "swarm".into(), trigger: "t".into() };
    let send = async |events: &[(&str, Option<&str>, i64)]| {
        let event = |&(id, key, priority): &(&str, Option<&str>, i64)| Event {
            id: id.into(),
            key: key.map(Into::into),
            priority,
            data: json!(id).into(),
            ..Event::default()
        };
        let events = events.iter().map(event).collect();
        store
            .enqueue(vec![Delivery {
                queue: queue.clone(),
                capacity: 4,
                events,
                cursor: None,
                retries_failed: false,
                is_awaited: false,
            }])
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
        store
            .create(NewRun { events: taken.clone(), ..new_run(name, commit(&[], Status::Running)) })
            .await
    };
    let lease = start("r").await.unwrap();
    assert_eq!(start("twice").await, Err(Error::EventTaken));
    assert_eq!(ids().await, ["b"]);
    store.commit(&lease, commit(&[], Status::Failed)).await.unwrap();
    assert_eq!(ids().await, ["a2", "b"]);
    assert_eq!(store.run_of(&queue, "a1").await, Ok(Some(Some(id("r")))));
    assert_eq!(send(&[("a1", None, 0), ("c", None, 0)]).await, Ok(vec![vec![false, true]]));
}

fn delivery(events: &[(&str, &str)]) -> Vec<Delivery> {
    let event = |&(id, data): &(&str, &str)| Event {
        id: id.into(),
        digest: Some(data.into()),
        key: Some(id.into()),
        data: json!(data).into(),
        hops: 3,
        ..Event::default()
    };
    let (queue, events) =
        (Queue { swarm: "swarm".into(), trigger: "t".into() }, events.iter().map(event).collect());
    vec![Delivery {
        queue,
        capacity: 9,
        events,
        cursor: None,
        retries_failed: true,
        is_awaited: false,
    }]
}

async fn an_id_with_other_data_refuses_its_whole_delivery(place: Place) {
    let store = place.open();
    assert_eq!(
        store.enqueue(delivery(&[("a", "1"), ("a", "1")])).await,
        Ok(vec![vec![true, false]])
    );
    for events in [[("b", "1"), ("a", "2")], [("b", "1"), ("b", "2")]] {
        assert!(matches!(store.enqueue(delivery(&events)).await, Err(Error::OtherData { .. })));
    }
    assert_eq!(
        store.enqueue(delivery(&[("a", "1"), ("b", "3")])).await,
        Ok(vec![vec![false, true]])
    );
}

async fn the_events_of_a_failed_batch_come_back_now_or_when_sent_again(place: Place) {
    let (store, queue) = (place.open(), delivery(&[]).remove(0).queue);
    for (name, retry) in [("later", BatchRetry::WhenSentAgain), ("now", BatchRetry::Now)] {
        let ids = [format!("{name}1"), format!("{name}2")];
        let events = [(&*ids[0], "x"), (&*ids[1], "y")];
        store.enqueue(delivery(&events)).await.unwrap();
        let ready = async || {
            let mut ready = store.ready(&queue, 9).await.unwrap();
            ready.retain(|queued| queued.event.id.starts_with(name));
            ready
        };
        let numbers = ready().await.iter().map(|queued| queued.number).collect();
        let new = NewRun { events: numbers, ..new_run(name, commit(&[], Status::Running)) };
        let lease = store.create(new).await.unwrap();
        store
            .commit(&lease, Commit { batch_retry: Some(retry), ..commit(&[], Status::Failed) })
            .await
            .unwrap();
        let is_taken_again = retry == BatchRetry::WhenSentAgain;
        assert_eq!(ready().await.is_empty(), is_taken_again);
        assert_eq!(store.enqueue(delivery(&events)).await, Ok(vec![vec![is_taken_again; 2]]));
        assert_eq!(store.enqueue(delivery(&events)).await, Ok(vec![vec![false; 2]]));
        assert_eq!(store.close_batch(&lease.run, 2).await, Ok(false));
        store.withdraw(&queue, false).await.unwrap();
        let back = ready()
            .await
            .into_iter()
            .map(|it| json!([it.event.data, it.event.hops, it.failed_batch]));
        assert_eq!(Vec::from_iter(back), [json!(["x", 3, name]), json!(["y", 3, name])]);
    }
    assert_eq!(store.backlog(&queue).await.unwrap().depth, 4);
    let pruned = store.prune(Timestamp::now() + std::time::Duration::from_secs(60)).await;
    assert_eq!(pruned, Ok(0), "the events still need what their batches did");
}

async fn a_cursor_never_moves_back_for_one_source(place: Place) {
    let (store, queue) = (place.open(), Queue { swarm: "s".into(), trigger: "t".into() });
    for (source, at, expected) in [("cron", 5, 5), ("cron", 3, 5), ("shared", 1, 1)] {
        let cursor = |at| Some(Cursor { source: source.into(), at });
        let delivery = Delivery {
            queue: queue.clone(),
            capacity: 1,
            events: Vec::new(),
            cursor: cursor(at),
            retries_failed: false,
            is_awaited: false,
        };
        store.enqueue(vec![delivery]).await.unwrap();
        assert_eq!(store.backlog(&queue).await, Ok(Backlog { depth: 0, cursor: cursor(expected) }));
    }
}

async fn a_swarm_is_served_while_its_server_lives(place: Place) {
    let (server, client) = (place.open(), place.open());
    server.serve("s").await.unwrap();
    assert_eq!((client.is_served("s").await, client.is_served("t").await), (Ok(true), Ok(false)));
    drop(server);
    assert_eq!(client.is_served("s").await, Ok(false));
}

async fn a_token_is_found_by_its_hash_until_it_is_revoked(place: Place) {
    let store = place.open();
    let token = Token {
        name: "t".into(),
        roles: vec![Role::Worker],
        agents: vec!["a".into()],
        created: Timestamp::UNIX_EPOCH,
        expires: None,
    };
    assert_eq!(store.add_token(token.clone(), "hash".into()).await, Ok(true));
    assert_eq!(store.add_token(token.clone(), "other".into()).await, Ok(false));
    assert_eq!(store.tokens(Some("hash".into())).await, Ok(vec![token]));
    assert_eq!(store.revoke_token("t").await, Ok(true));
    assert_eq!(store.tokens(None).await, Ok(Vec::new()));
}

on_every_store!(
    an_id_with_other_data_refuses_its_whole_delivery,
    the_events_of_a_failed_batch_come_back_now_or_when_sent_again,
    an_event_starts_one_run_by_priority_and_in_the_order_of_its_key,
    a_cursor_never_moves_back_for_one_source,
    a_swarm_is_served_while_its_server_lives,
    a_token_is_found_by_its_hash_until_it_is_revoked,
);
