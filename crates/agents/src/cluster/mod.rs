//! The other nodes of a cluster, as a place for tasks that have no room on their run's own.
//!
//! Only a run's owner writes to the run. It lends a task to a node that says it has room, and the
//! task's signals come back as mail. So fencing the owner fences all of the run's tasks.

mod advert;
mod gates;
mod guest;
mod lacks;
mod loan;
mod mail;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use skep_protocol::fabric::Publication;
use skep_protocol::{Taint, value};
use skep_store::{Cluster, Node, Store};
use skep_swarm::Topics;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch};
use tokio::time::sleep;
use tokio_util::task::TaskTracker;

pub use self::advert::{Ability, Listed, Standing};
use self::advert::{Advert, PROTOCOL};
pub(crate) use self::gates::{ClusterGates, ClusterPass};
use self::guest::Guest;
pub use self::lacks::lacks;
use self::loan::Lent;
pub(crate) use self::mail::Need;
use self::mail::{Envelope, Life, Mail, Report};
use crate::fabric::Dispatch;
use crate::{Host, Joined, Offer, Roster, lock};

/// How many reports, events and messages may wait to be sent.
const OUTBOX: usize = 4096;
/// The most bytes of them that one transaction takes.
const PARCEL_BYTES: usize = 8 << 20;
const BACKOFF: Duration = Duration::from_secs(1);

type Outgoing = (Envelope, Option<OwnedSemaphorePermit>);

struct Peer {
    life: Life,
    /// This is its last advert, less what has been lent to it since and plus what has come back.
    advert: Advert,
}

#[derive(Default)]
struct State {
    life: u64,
    is_draining: bool,
    /// The keys are the nodes' ids.
    peers: HashMap<String, Peer>,
    /// The swarms whose tasks this node takes.
    rosters: Vec<Arc<Roster>>,
    lent: Lent,
    guests: HashMap<(Life, u64), Guest>,
}

/// This node's dealings with the others.
pub struct Peers {
    store: Arc<dyn Store>,
    state: Mutex<State>,
    /// Is touched when a peer may have room.
    room: watch::Sender<()>,
    /// What holds no permit is bounded by the number of tasks.
    outbox: mpsc::UnboundedSender<Outgoing>,
    unsent: tokio::sync::Mutex<mpsc::UnboundedReceiver<Outgoing>>,
    permits: Arc<Semaphore>,
    guests: TaskTracker,
}

impl Peers {
    /// `None` if the store is one machine's.
    pub fn new(store: Arc<dyn Store>) -> Option<Arc<Self>> {
        store.cluster()?;
        let ((outbox, unsent), (state, room, guests)) =
            (mpsc::unbounded_channel(), Default::default());
        let permits = Semaphore::new(OUTBOX).into();
        Some(Self { store, state, room, outbox, unsent: unsent.into(), permits, guests }.into())
    }

    pub fn cluster(&self) -> &dyn Cluster {
        self.store.cluster().expect("it was made for a cluster")
    }

    /// Tells the others how this node stands. Its `swarms`, `slots`, `free` and `workers` are filled in.
    pub async fn advertise(
        &self,
        host: &Host,
        rosters: Vec<Arc<Roster>>,
        standing: Standing,
    ) -> skep_store::Result<()> {
        let ability = |roster: &Arc<Roster>| Ability {
            name: roster.bundle().main().name.clone(),
            digest: roster.bundle().stored().0.clone(),
            lacks: roster.lacks(),
        };
        let (slots, free) = host.slots.as_ref().map_or((0, 0), |slots| (slots.total, slots.free()));
        let (swarms, workers) =
            (rosters.iter().map(ability).collect(), host.fabric.router.joined());
        let room =
            rosters.iter().flat_map(|roster| roster.room()).chain(host.fabric.router.capacities());
        let advert = Advert {
            standing: Standing { swarms, slots, free, workers, ..standing },
            protocol: PROTOCOL,
            room: room.map(|(need, room)| (need.line(), room)).collect(),
            tools: host.fabric.router.all_tools(),
            topics: host.fabric.topics(),
        };
        {
            let mut state = lock(&self.state);
            (state.rosters, state.is_draining) = (rosters, advert.standing.is_draining);
        }
        self.cluster().advertise(value::json(advert).to_string()).await
    }

    /// Follows the roll, and sends and receives mail. It never returns.
    pub async fn run(self: &Arc<Self>, host: &Arc<Host>) {
        let follow = async {
            let mut roll = self.cluster().roll();
            loop {
                self.call_roll(&roll.borrow_and_update().clone());
                let _ = roll.changed().await;
            }
        };
        let receive = async {
            loop {
                match self.cluster().receive().await {
                    Ok(mail) => mail.iter().for_each(|letter| self.open(host, letter)),
                    Err(_) => sleep(BACKOFF).await,
                }
            }
        };
        let send = async {
            let mut unsent = self.unsent.lock().await;
            while let Some(first) = unsent.recv().await {
                self.send_some(first, &mut unsent).await;
            }
        };
        tokio::join!(follow, receive, send);
    }

    /// Waits until the tasks of other nodes have ended here, and those nodes have been told.
    pub async fn drained(&self) {
        self.guests.close();
        self.guests.wait().await;
        let _ = self.permits.acquire_many(OUTBOX as u32).await;
    }

    /// Drops the tasks of other nodes, which learn of it when this one is off the roll.
    pub async fn leave(&self) {
        drop(std::mem::take(&mut *lock(&self.state)));
        self.cluster().leave().await;
    }

    fn call_roll(&self, roll: &[Node]) {
        let peer = |node: &Node| {
            let life = Life { node: node.id.clone(), number: node.life };
            let mut advert = Advert::of(node)?;
            advert.standing.is_draining |= !node.is_alive;
            Some((node.id.clone(), Peer { life, advert }))
        };
        let mut peers: HashMap<_, _> = roll.iter().filter_map(peer).collect();
        let life = peers.remove(self.cluster().me()).map_or(0, |me| me.life.number);
        let mut state = lock(&self.state);
        let is_same = std::mem::replace(&mut state.life, life) == life;
        let holds = |other: &Life| {
            is_same && peers.get(&other.node).is_some_and(|peer| peer.life == *other)
        };
        state.guests.retain(|(owner, _), _| holds(owner));
        if !is_same {
            state.lent.write_off();
        }
        // As mail, a loss waits behind the results that the node sent before it went.
        let me = self.me(&state);
        for (loan, taker) in state.lent.takers().filter(|(_, taker)| !holds(taker)) {
            self.post(&state, &me, Mail::Report { loan, report: Report::Lost(taker.loss()) }, None);
        }
        state.lent.tidy();
        state.peers = peers;
        self.room.send_replace(());
    }

    fn open(self: &Arc<Self>, host: &Arc<Host>, text: &str) {
        let Ok(Envelope { from, to, mail }) = serde_json::from_str(text) else {
            return tracing::warn!("another node sent what this one cannot read");
        };
        // The store knows of a new life before the roll here is called.
        if to.number > lock(&self.state).life {
            self.call_roll(&self.cluster().roll().borrow().clone());
        }
        match mail {
            Mail::Take { loan, need, task } => self.take(host, (from, loan), to, &need, *task),
            Mail::Answer { loan, ticket, answer } => self.answer(&(from, loan), ticket, answer),
            Mail::Stop { loan } => drop(lock(&self.state).guests.remove(&(from, loan))),
            Mail::Report { loan, report } => lock(&self.state).lent.hear(loan, report),
            Mail::Event { sender, event, private } => {
                host.fabric.announce_here(&sender, &event, private.as_ref());
            }
            Mail::Message(dispatch) => drop(host.fabric.deliver_here(&dispatch)),
        }
    }

    fn me(&self, state: &State) -> Life {
        Life { node: self.cluster().me().into(), number: state.life }
    }

    fn post(&self, state: &State, to: &Life, mail: Mail, permit: Option<OwnedSemaphorePermit>) {
        let _ = self.outbox.send((Envelope { from: self.me(state), to: to.clone(), mail }, permit));
    }

    async fn send_some(&self, first: Outgoing, unsent: &mut mpsc::UnboundedReceiver<Outgoing>) {
        let (mut parcel, mut permits, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        while let Some((envelope, permit)) = next {
            let text = value::json(&envelope).to_string();
            bytes += text.len();
            parcel.push((envelope.to.node, text));
            permits.push(permit);
            next = (bytes < PARCEL_BYTES).then(|| unsent.try_recv().ok()).flatten();
        }
        while self.cluster().send(&parcel).await.is_err() {
            sleep(BACKOFF).await;
        }
    }

    /// Sends mail, at most once, to each node that `wants` it. Says to how many.
    fn broadcast(&self, wants: impl Fn(&Peer) -> bool, mail: impl Fn() -> Mail) -> usize {
        let state = lock(&self.state);
        let post = |peer: &Peer| {
            let permit = self.permits.clone().try_acquire_owned().ok()?;
            self.post(&state, &peer.life, mail(), Some(permit));
            Some(())
        };
        state.peers.values().filter(|peer| wants(peer)).filter_map(post).count()
    }

    pub(crate) fn announce(
        &self,
        sender: &str,
        event: &Publication,
        private: Option<&Taint>,
    ) -> usize {
        let hears = |topics: &String| Topics::new(topics).matches(event.topic.as_str());
        let mail = || Mail::Event {
            sender: sender.into(),
            event: event.clone(),
            private: private.cloned(),
        };
        self.broadcast(|peer| peer.advert.topics.iter().any(hears), mail)
    }

    pub(crate) fn forward(&self, dispatch: &Dispatch) -> usize {
        let may_have = |peer: &Peer| {
            dispatch
                .mail
                .to
                .as_ref()
                .is_none_or(|id| id.rsplit('@').next() == Some(&peer.life.node))
        };
        self.broadcast(may_have, || Mail::Message(dispatch.clone()))
    }

    fn gather<T>(&self, mut from: impl FnMut(&Advert) -> Vec<T>) -> Vec<T> {
        lock(&self.state).peers.values().flat_map(|peer| from(&peer.advert)).collect()
    }

    pub(crate) fn workers(&self) -> Vec<Joined> {
        self.gather(|advert| advert.standing.workers.clone())
    }

    pub(crate) fn tools(&self) -> Vec<(String, Offer)> {
        self.gather(|advert| advert.tools.clone())
    }

    pub(crate) fn has_worker(&self, need: &Need) -> bool {
        let line = need.line();
        lock(&self.state).peers.values().any(|peer| peer.advert.room.contains_key(&line))
    }

    /// Whether another node takes the runs of this swarm.
    pub fn serves(&self, swarm: &str) -> bool {
        let swarms = self.gather(|advert| advert.standing.swarms.clone());
        swarms.iter().any(|served| served.name == swarm && served.lacks.is_none())
    }
}
