//! The connections that are open, and what each is bound to (6.6).

use std::collections::BTreeMap;

use skep_protocol::scp::Limit;

use super::Auth;
use crate::ConnectionId;
use crate::model::{Endpoint, EndpointId, Time};

/// What `hello` made of a connection.
#[derive(Debug, Clone)]
pub(crate) struct Binding {
    /// An [`Auth::Observer`] is bound to the human.
    pub(crate) endpoint: EndpointId,
    pub(crate) auth: Auth,
    /// It makes the endpoint connected.
    pub(super) counts: bool,
    /// Its claim came with a grant or a ticket, as a spawn's does.
    pub(super) vouched: bool,
    /// The waker's run that it lasts for.
    pub(crate) run: Option<u64>,
    pub(crate) cwd: Option<String>,
}

impl Binding {
    pub(crate) fn brief(endpoint: &Endpoint, auth: Auth) -> Self {
        let (endpoint, (counts, vouched, run, cwd)) = (endpoint.id.clone(), Default::default());
        Self { endpoint, auth, counts, vouched, run, cwd }
    }

    /// Makes a binding that keeps its endpoint connected.
    pub(crate) fn lasting(endpoint: &Endpoint, auth: Auth) -> Self {
        Self { counts: true, ..Self::brief(endpoint, auth) }
    }
}

#[derive(Debug)]
pub(crate) struct Connection {
    pub(super) pid: Option<u32>,
    opened: Time,
    /// This bounds how long its requests wait.
    pub(crate) wait: Limit,
    pub(crate) binding: Option<Binding>,
    pub(super) is_waker: bool,
    pub(super) is_watching: bool,
    /// The last hold under which it was offered deliveries to inject, and their numbers.
    pub(super) offer: Option<(String, Vec<u64>)>,
}

impl Connection {
    fn is_bound_to(&self, endpoint: &EndpointId) -> bool {
        let binding = self.binding.as_ref().filter(|binding| binding.auth != Auth::Observer);
        binding.is_some_and(|binding| binding.endpoint == *endpoint)
    }
}

#[derive(Default)]
pub(crate) struct Connections(BTreeMap<ConnectionId, Connection>);

impl Connections {
    pub(crate) fn open(&mut self, id: ConnectionId, pid: Option<u32>, opened: Time, wait: Limit) {
        let (binding, is_waker, is_watching, offer) = Default::default();
        self.0.insert(id, Connection { pid, opened, wait, binding, is_waker, is_watching, offer });
    }

    pub(crate) fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        self.0.remove(&id)
    }

    pub(crate) fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.0.get(&id)
    }

    pub(crate) fn edit(&mut self, id: ConnectionId, change: impl FnOnce(&mut Connection)) {
        self.0.entry(id).and_modify(change);
    }

    pub(crate) fn binding(&self, id: ConnectionId) -> Option<&Binding> {
        self.get(id)?.binding.as_ref()
    }

    fn matching(
        &self,
        is_wanted: impl Fn(&Connection) -> bool,
    ) -> impl Iterator<Item = ConnectionId> {
        self.0.iter().filter(move |(_, open)| is_wanted(open)).map(|(id, _)| *id)
    }

    pub(super) fn bound_to(&self, endpoint: &EndpointId) -> impl Iterator<Item = ConnectionId> {
        self.matching(|open| open.is_bound_to(endpoint))
    }

    pub(super) fn watchers(&self) -> impl Iterator<Item = ConnectionId> {
        self.matching(|open| open.is_watching)
    }

    pub(super) fn wakers_of(&self, endpoint: &EndpointId) -> impl Iterator<Item = ConnectionId> {
        self.matching(|open| open.is_waker && open.is_bound_to(endpoint))
    }

    pub(super) fn is_waker(&self, id: ConnectionId) -> bool {
        self.get(id).is_some_and(|open| open.is_waker)
    }

    /// Lists the connections that were open then, and have had no `hello` that succeeded.
    pub(super) fn unbound_since(&self, time: Time) -> impl Iterator<Item = ConnectionId> {
        self.matching(move |open| open.binding.is_none() && open.opened <= time)
    }

    pub(super) fn count_of_process(&self, pid: Option<u32>) -> usize {
        self.matching(|open| pid.is_some() && open.pid == pid).count()
    }

    /// How many connections make the endpoint connected.
    pub(super) fn count_for(&self, endpoint: &EndpointId) -> usize {
        let bindings = self.0.values().filter_map(|open| open.binding.as_ref());
        bindings.filter(|binding| binding.counts && binding.endpoint == *endpoint).count()
    }
}
