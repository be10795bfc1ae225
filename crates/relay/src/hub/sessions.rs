//! Which endpoint a call to the remote MCP endpoint acts as (14.9).

use serde_json::{Map, Value, json};
use skep_protocol::scp::methods::Method;
use skep_protocol::scp::{Claim, Greeting, Hello, as_handle, check_handle, clean};
use skep_protocol::{refuse, require};

use super::{Hub, HubStep};
use crate::core::{Auth, Binding, DAY, Vacancy, call};
use crate::methods::{BindMcpSession, CloseMcpSession, CountUnread, OpenMcpSession};
use crate::model::{Credential, EndpointId, HandleParts, Machine, McpSession};
use crate::{ConnectionId, Result};

pub(super) const METHODS: [&str; 4] =
    [OpenMcpSession::NAME, BindMcpSession::NAME, CountUnread::NAME, CloseMcpSession::NAME];
const LABEL: &str = "mcp-remote";
/// How many sessions that have not joined one credential has.
const UNJOINED: usize = 64;
const IDLE_SECONDS: u64 = 30 * DAY;

fn session_key(by: &Credential, id: &str) -> String {
    format!("{}/{id}", by.id())
}

impl Hub {
    pub(super) fn perform_for_mcp(
        &mut self,
        connection: ConnectionId,
        by: &Credential,
        method: &str,
        params: Map<String, Value>,
    ) -> Result<HubStep> {
        match method {
            OpenMcpSession::NAME => {
                call(params, |OpenMcpSession { name }| Ok(self.open_session(by, name)))
            }
            BindMcpSession::NAME => {
                call(params, |bind| self.atomically(|hub| hub.bind_session(connection, by, bind)))
            }
            CountUnread::NAME => Ok(self
                .caller(connection)
                .map_or(0, |caller| self.unread_count(&caller.me.id))
                .into()),
            _ => call(params, |CloseMcpSession { session }| {
                self.store.delete_record::<McpSession>(&session_key(by, &session));
                Ok(())
            }),
        }
    }

    fn open_session(&self, by: &Credential, client: Option<String>) -> String {
        let mut unjoined = self.store.records_from::<McpSession>(by.id());
        unjoined.retain(|(_, session)| session.joined.is_none());
        unjoined.sort_by_key(|(_, session)| std::cmp::Reverse(session.seen));
        for (key, _) in unjoined.iter().skip(UNJOINED - 1) {
            self.store.delete_record::<McpSession>(key);
        }
        let harness = client
            .map(|name| clean::head(&as_handle(&name).replace(['.', '_'], "-"), 32).to_owned());
        let (harness, id) =
            (harness.filter(|harness| !harness.is_empty()), self.random_hex::<16>());
        let session = McpSession { harness, joined: None, seen: self.now };
        self.store.put_record(&session_key(by, &id), &session);
        id
    }

    /// The credential's own machine.
    fn client_machine(&self, by: &Credential) -> String {
        let machines = self.store.records::<Machine>();
        let own = machines.iter().find(|machine| {
            machine.credential == by.hash && !machine.is_bridged && machine.name.starts_with(LABEL)
        });
        let mut fresh = std::iter::repeat_with(|| format!("{LABEL}-{}", self.random_hex::<2>()));
        own.map(|machine| machine.name.clone())
            .or_else(|| fresh.find(|name| machines.iter().all(|machine| machine.name != *name)))
            .unwrap_or_default()
    }

    fn bind_session(
        &mut self,
        connection: ConnectionId,
        by: &Credential,
        BindMcpSession { session, name: join }: BindMcpSession,
    ) -> Result<()> {
        let key = session.map(|id| session_key(by, &id));
        let mut session = key.and_then(|key| Some((self.store.record::<McpSession>(&key)?, key)));
        let machine = self.client_machine(by);
        let is_there = |id: &EndpointId| self.store.living(id).filter(|row| !row.left);
        let joined = session.as_ref().and_then(|(session, _)| session.joined.clone());
        let joined = joined.and_then(|(name, id)| Some((name, is_there(&id)?)));
        let handle = match (&join, &joined) {
            (Some(_), _) if session.is_none() => {
                refuse!(InvalidParams, "joining takes the session id that `initialize` gave")
            }
            (Some(name), Some((own, row))) => {
                require!(
                    name == own,
                    InvalidParams,
                    "this session is {} already; relay_leave first",
                    row.address()
                );
                row.place().name.to_owned()
            }
            (Some(name), None) => self.free_name(&machine, name)?,
            (None, Some((_, row))) => row.place().name.to_owned(),
            (None, None) => LABEL.into(),
        };
        let mut labels = by.labels.clone();
        labels.insert("client".into(), LABEL.into());
        let by = Credential { labels, ..by.clone() };
        let bound = match self.store.on_machine(&machine, &handle) {
            Some(row) if !row.left => {
                self.bind_client_machine(&machine, &by)?;
                (Binding::lasting(&row, Auth::Session), Greeting::default())
            }
            left => {
                let harness = left
                    .and_then(|row| row.harness.clone())
                    .or(session.as_ref().and_then(|(session, _)| session.harness.clone()))
                    .or(Some(LABEL.into()));
                let rules = Map::from_iter(["in", "out"].map(|dir| (dir.into(), json!(["*"]))));
                let claim =
                    Claim { handle: Some(handle), harness, rules, exact: true, ..Claim::default() };
                let hello = Hello { claim: Some(claim.into()), ..Hello::default() };
                self.bind_client(&machine, &by, hello)?
            }
        };
        if let Some((session, key)) = &mut session {
            session.joined = join
                .map(|name| (name, bound.0.endpoint.clone()))
                .or(joined.map(|(name, row)| (name, row.id.clone())));
            session.seen = self.now;
            self.store.put_record(key, session);
        }
        self.greet(connection, bound).map(drop)
    }

    /// A row that no session has any longer is taken again, with its mail.
    fn free_name(&mut self, machine: &str, name: &str) -> Result<String> {
        check_handle(name)?;
        let sessions = self.store.records::<McpSession>().into_iter();
        let taken = Vec::from_iter(sessions.filter_map(|session| Some(session.joined?.1)));
        let wanted =
            format!("{machine}/{}", if name == LABEL { format!("{LABEL}-2") } else { name.into() });
        let handle = match self.search(&wanted, |_, row| row.left || !taken.contains(&row.id))? {
            Vacancy::Free(handle) => handle,
            Vacancy::Row(row) => {
                for (key, session) in self.store.records_from::<McpSession>("") {
                    if session.joined.as_ref().is_some_and(|(_, id)| *id == row.id) {
                        self.store.put_record(&key, &McpSession { joined: None, ..session });
                    }
                }
                row.handle.clone()
            }
        };
        Ok(HandleParts::of(&handle).name.into())
    }

    pub(super) fn sweep_sessions(&self) {
        for (key, session) in self.store.records_from::<McpSession>("") {
            if session.seen.plus(IDLE_SECONDS) < self.now {
                self.store.delete_record::<McpSession>(&key);
            }
        }
    }
}
