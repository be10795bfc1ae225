//! Queues, servers and tokens.

use jiff::Timestamp;
use serde_json::json;
use skep_store::{Backlog, Cursor, Delivery, Error, Event, Queue, Role, Status, Token};

use crate::kit::{Place, commit, id};

async fn an_event_starts_one_run_by_priority_and_in_the_order_of_its_key(place: Place) {
    let store = place.open();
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

async fn a_cursor_never_moves_back_for_one_source(place: Place) {
    let (store, queue) = (place.open(), Queue { swarm: "s".into(), trigger: "t".into() });
    for (source, at, expected) in [("cron", 5, 5), ("cron", 3, 5), ("shared", 1, 1)] {
        let cursor = |at| Some(Cursor { source: source.into(), at });
        let delivery =
            Delivery { queue: queue.clone(), capacity: 1, events: Vec::new(), cursor: cursor(at) };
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
    an_event_starts_one_run_by_priority_and_in_the_order_of_its_key,
    a_cursor_never_moves_back_for_one_source,
    a_swarm_is_served_while_its_server_lives,
    a_token_is_found_by_its_hash_until_it_is_revoked,
);
