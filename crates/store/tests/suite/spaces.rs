//! Shared spaces and the cache.

use serde_json::{Value, json};
use skep_protocol::Code;
use skep_store::Write;

use crate::kit::{Place, key, write};

async fn a_shared_key_has_versions_merges_and_a_history(place: Place) {
    let store = place.open();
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

async fn keys_are_listed_by_their_literal_prefix(place: Place) {
    let store = place.open();
    for name in ["a%", "a%/é", "a%z", "a%\u{10ffff}", "ab", "b"] {
        write(&*store, json!({ "key": name, "value": 1 }), None).await.unwrap().unwrap();
    }
    let listed = store.list("swarm", "a%", Some(&key("a%"))).await.unwrap();
    assert_eq!(
        listed.iter().map(|entry| entry.key.key.as_str()).collect::<Vec<_>>(),
        ["a%/é", "a%z", "a%\u{10ffff}"]
    );
}

async fn appends_from_several_processes_all_land(place: Place) {
    let store = place.open();
    let stores = [store.clone(), place.open(), place.open()];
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

async fn the_cache_keeps_the_latest_value(place: Place) {
    let store = place.open();
    assert_eq!(store.recall("swarm", "name").await, Ok(None));
    for n in [1, 2] {
        store.keep("swarm", "name", json!(n).into(), None).await.unwrap();
    }
    assert_eq!(*store.recall("swarm", "name").await.unwrap().unwrap().value, 2);
}

async fn one_refused_change_takes_the_others_of_its_write_with_it(place: Place) {
    let store = place.open();
    let updates = json!([{ "key": "a", "value": 1 }, { "key": "b", "value": 1, "if_version": 7 }]);
    let updates = serde_json::from_value(updates).unwrap();
    let refused =
        store.write("swarm", Write { updates, writer: "w".into(), ..Write::default() }).await;
    assert!(refused.unwrap().is_err());
    assert_eq!(store.history("swarm", None, 0).await.unwrap(), []);
}

async fn any_text_comes_back_as_it_was_written(place: Place) {
    let (store, odd) = (place.open(), "\0\u{1}\u{2}'\"\\ 😀");
    let updates =
        serde_json::from_value(json!([{ "key": "k", "value": odd, "op_id": odd }])).unwrap();
    let written = Write { updates, writer: odd.into(), ..Write::default() };
    for _ in 0..2 {
        assert_eq!(store.write(odd, written.clone()).await, Ok(Ok(1)));
    }
    assert_eq!(*store.get(odd, &key("k")).await.unwrap().value, odd);
    assert_eq!(store.latest(odd, &key("k"), u64::MAX, 9).await.unwrap()[0].writer, odd);
    assert_eq!(store.spaces().await, Ok(vec![odd.into()]));
}

on_every_store!(
    a_shared_key_has_versions_merges_and_a_history,
    keys_are_listed_by_their_literal_prefix,
    appends_from_several_processes_all_land,
    the_cache_keeps_the_latest_value,
    one_refused_change_takes_the_others_of_its_write_with_it,
    any_text_comes_back_as_it_was_written,
);
