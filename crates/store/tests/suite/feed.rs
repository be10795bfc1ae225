//! Hearing of changes.

use std::time::Duration;

use serde_json::json;
use skep_store::{Status, Topic};
use tokio::time::timeout;

use crate::kit::{Place, commit, create, id};

/// The backstop alone would take a second for each of these, and so far longer than [`PATIENCE`].
const ROUNDS: u64 = 150;
const PATIENCE: Duration = Duration::from_secs(60);

async fn an_owner_hears_of_each_note_and_a_follower_of_each_commit_by_a_poke(place: Place) {
    let (owner, other) = (place.open(), place.open());
    let lease = create(&*owner, "r", Status::Running).await;
    let (mut notes, mut commits) =
        (owner.watch(Topic::Notes(id("r"))), other.watch(Topic::Run(id("r"))));
    let own = async {
        for round in 0..ROUNDS {
            while owner.notes(&id("r"), round).await.unwrap().is_empty() {
                notes.changed().await;
            }
            owner.commit(&lease, commit(&[json!(round)], Status::Running)).await.unwrap();
        }
    };
    let follow = async {
        for round in 0..ROUNDS {
            other.post(&id("r"), &round.to_string(), "{}".into()).await.unwrap();
            while other.journal(&id("r"), round + 1).await.unwrap().is_empty() {
                commits.changed().await;
            }
        }
    };
    timeout(PATIENCE, async { tokio::join!(own, follow) }).await.expect("no poke is lost");
}

async fn the_backstop_wakes_a_follower_and_leaves_a_settled_owner_alone(place: Place) {
    let (owner, other) = (place.open(), place.open());
    create(&*owner, "r", Status::Running).await;
    let (mut notes, mut orphans) =
        (owner.watch(Topic::Notes(id("r"))), owner.watch(Topic::Orphans));
    let mut commits = other.watch(Topic::Run(id("r")));
    for _ in 0..2 {
        timeout(PATIENCE, async { tokio::join!(commits.changed(), orphans.changed()) })
            .await
            .unwrap();
    }
    assert!(!notes.take_change());
}

on_every_store!(
    an_owner_hears_of_each_note_and_a_follower_of_each_commit_by_a_poke,
    the_backstop_wakes_a_follower_and_leaves_a_settled_owner_alone,
);
