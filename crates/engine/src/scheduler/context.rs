//! A scope's versioned keys, and each reactor's place in their history.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;

use jiff::Timestamp;
use skep_protocol::{Cell, Change, Entry, Key, Place, Refusal, Space, Taint, Update};
use skep_swarm::Mode;

use super::{Run, Subject};
use crate::journal::{ScopeId, StepId, TaskId};

#[derive(Default)]
pub(crate) struct Context {
    slots: BTreeMap<Key, KeySlot>,
    pub(crate) history: Vec<Write>,
    /// The steps that wait for a key to exist.
    pub(super) waiters: HashMap<Key, Vec<StepId>>,
}

#[derive(Default)]
struct KeySlot {
    cell: Cell,
    /// The position in the history of each version.
    versions: Vec<usize>,
}

/// One version of a key.
pub(crate) struct Write {
    pub(crate) key: Key,
    pub(crate) version: u64,
    pub(crate) change: Change,
    pub(crate) at: Timestamp,
    pub(crate) by: Author,
}

#[derive(Clone)]
pub(crate) struct Author {
    /// A task's address.
    pub(crate) writer: String,
    pub(crate) step: Option<StepId>,
    /// It is absent for a write that a fork has taken over.
    pub(crate) task: Option<TaskId>,
    pub(super) hops: u32,
    pub(crate) private: Option<Taint>,
}

impl Author {
    fn apply(&self, change: &Change, cell: &mut Cell) {
        cell.apply(change);
        cell.private = self.private.clone().or(cell.private.take());
    }
}

fn place(key: &Key) -> Place {
    Place { space: Space::Run, key: key.clone() }
}

impl Context {
    pub(super) fn cell(&self, key: &Key) -> Option<&Cell> {
        self.slots.get(key).map(|slot| &slot.cell)
    }

    pub(crate) fn get(&self, key: &Key) -> Entry {
        self.cell(key).unwrap_or(&Cell::default()).entry(place(key))
    }

    pub(crate) fn list(&self, prefix: &str) -> impl Iterator<Item = Entry> {
        (self.slots.range::<str, _>((Bound::Included(prefix), Bound::Unbounded)))
            .take_while(move |(key, _)| key.as_str().starts_with(prefix))
            .map(|(key, slot)| slot.cell.entry(place(key)))
    }

    /// Says whether all of the writes may be made, one after another.
    pub(super) fn check<'a>(
        &self,
        updates: impl IntoIterator<Item = &'a Update>,
    ) -> Result<(), Refusal> {
        let mut trials = HashMap::<&Key, Cell>::new();
        let mut updates = updates.into_iter().peekable();
        while let Some(update) = updates.next() {
            let key = &update.key.key;
            let cell =
                trials.entry(key).or_insert_with(|| self.cell(key).cloned().unwrap_or_default());
            cell.check(update)?;
            // Applying copies a shared value, so the last one, often the only one, is left out.
            if updates.peek().is_some() {
                cell.apply(&update.change);
            }
        }
        Ok(())
    }

    /// The position in the history of the key's first version.
    pub(crate) fn first_write(&self, key: &Key) -> usize {
        self.after(key, 0).unwrap_or_default()
    }

    /// The position of the version of `key` that follows `version`.
    fn after(&self, key: &Key, version: u64) -> Option<usize> {
        self.slots.get(key)?.versions.get(version as usize).copied()
    }
}

/// How far a reactor has come with each key that it watches.
#[derive(Default)]
pub(super) struct Reactor {
    lanes: HashMap<Key, Lane>,
    /// The positions of the writes that it can react to now: at most one for each key.
    pub(super) due: BTreeSet<usize>,
}

#[derive(Default)]
struct Lane {
    /// The key as of the reactor's latest task. The history holds changes, not whole values.
    cell: Cell,
    busy: bool,
}

impl Run {
    /// Writes a new version of a key, wakes the steps that it concerns, and returns its number.
    pub(super) fn write(&mut self, scope: ScopeId, key: &Key, change: &Change, by: Author) -> u64 {
        let at = self.clock.now;
        let context = &mut self[scope].context;
        let slot = context.slots.entry(key.clone()).or_default();
        by.apply(change, &mut slot.cell);
        slot.versions.push(context.history.len());
        let version = slot.cell.version;
        context.history.push(Write { key: key.clone(), version, change: change.clone(), at, by });
        let waiters = context.waiters.remove(key).unwrap_or_default();
        self.agenda.extend(waiters.into_iter().map(Subject::Step));
        for reactor in self[scope].reactors.clone() {
            self.offer(reactor, key);
        }
        version
    }

    /// Lets a new reactor see what was written before it was added.
    pub(super) fn catch_up(&mut self, reactor: StepId) {
        let keys: Vec<_> = self[self[reactor].scope].context.slots.keys().cloned().collect();
        for key in &keys {
            self.offer(reactor, key);
        }
    }

    /// Makes the key's next version due, if the reactor watches the key and is free for it.
    fn offer(&mut self, reactor: StepId, key: &Key) {
        let step = &self[reactor];
        let watches = matches!(&step.def.mode, Mode::Watch(glob) if glob.matches(&place(key)));
        let lane = step.reactor.lanes.get(key);
        if !watches || step.closed.is_some() || lane.is_some_and(|lane| lane.busy) {
            return;
        }
        let seen = lane.map_or(0, |lane| lane.cell.version);
        if let Some(position) = self[step.scope].context.after(key, seen) {
            self[reactor].reactor.due.insert(position);
            self.agenda.insert(Subject::Step(reactor));
        }
    }

    /// Moves a reactor on to a write. Returns the key as the write left it, and the writer's hops.
    pub(super) fn enter_lane(&mut self, reactor: StepId, position: usize) -> (Entry, u32) {
        let write = &self[self[reactor].scope].context.history[position];
        let (key, change, by) = (write.key.clone(), write.change.clone(), write.by.clone());
        let reactor = &mut self[reactor].reactor;
        reactor.due.remove(&position);
        let lane = reactor.lanes.entry(key.clone()).or_default();
        lane.busy = true;
        by.apply(&change, &mut lane.cell);
        (lane.cell.entry(place(&key)), by.hops)
    }

    pub(super) fn leave_lane(&mut self, reactor: StepId, key: &Key) {
        if let Some(lane) = self[reactor].reactor.lanes.get_mut(key) {
            lane.busy = false;
        }
        self.offer(reactor, key);
    }
}
