//! Which endpoint a call to the remote MCP endpoint acts as (14.9). The methods here are between a
//! hub's own two halves, and on no wire.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use skep_protocol::scp::{Claim, Hello, as_handle, check_handle, clean};
use skep_protocol::{refuse, require};

use crate::Result;
use crate::broker::caller::{Auth, Binding};
use crate::broker::claim::Vacancy;
use crate::broker::dispatch::{Step, call};
use crate::broker::guards::DAY;
use crate::broker::{Broker, ConnectionId};
use crate::model::{Credential, EndpointId, HandleParts, Machine, McpSession};

const LABEL: &str = "mcp-remote";
/// How many sessions that have not joined one credential has.
const UNJOINED: usize = 64;
const IDLE_SECONDS: u64 = 30 * DAY;

#[derive(Deserialize)]
struct Params {
    session: Option<String>,
    /// The client's name, or the one that it joins under.
    name: Option<String>,
}

impl Broker {
    pub(super) fn perform_for_mcp(
        &mut self,
        connection: ConnectionId,
        by: &Credential,
        method: &str,
        params: Map<String, Value>,
    ) -> Result<Step> {
        call(params, |Params { session, name }| {
            let key = session.map(|id| format!("{}/{id}", by.id()));
            let session = key.and_then(|key| Some((self.store.record::<McpSession>(&key)?, key)));
            match method {
                "mcp_open" => Ok(self.open_session(by, name)),
                "mcp_bind" => {
                    self.atomically(|hub| hub.bind_session(connection, by, session, name))
                }
                "mcp_unread" => Ok(self
                    .caller(connection)
                    .map_or(0, |caller| self.unread_count(&caller.me.id))
                    .into()),
                _ => {
                    if let Some((_, key)) = &session {
                        self.store.delete_record::<McpSession>(key);
                    }
                    Ok(Value::Null)
                }
            }
        })
    }

    fn open_session(&self, by: &Credential, client: Option<String>) -> Value {
        let mut unjoined = self.store.records_from::<McpSession>(by.id());
        unjoined.retain(|(_, session)| session.joined.is_none());
        unjoined.sort_by_key(|(_, session)| std::cmp::Reverse(session.seen));
        for (key, _) in unjoined.iter().skip(UNJOINED - 1) {
            self.store.delete_record::<McpSession>(key);
        }
        let harness = client
            .map(|name| clean::head(&as_handle(&name).replace(['.', '_'], "-"), 32).to_owned());
        let session = McpSession {
            harness: harness.filter(|harness| !harness.is_empty()),
            joined: None,
            seen: self.now,
        };
        let id = self.random_hex::<16>();
        self.store.put_record(&format!("{}/{id}", by.id()), &session);
        id.into()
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

    /// Binds the connection, as `hello` would. With `join`, to an endpoint of the session's own.
    fn bind_session(
        &mut self,
        connection: ConnectionId,
        by: &Credential,
        mut session: Option<(McpSession, String)>,
        join: Option<String>,
    ) -> Result<Value> {
        let machine = self.client_machine(by);
        let is_there = |id: &EndpointId| self.reach().living(id).filter(|row| !row.left);
        let joined = session
            .as_ref()
            .and_then(|(session, _)| session.joined.clone())
            .and_then(|(name, id)| Some((name, is_there(&id)?)));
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
        let known = self.store.by_handle(&format!("{machine}/{handle}")).filter(|row| !row.left);
        let bound = match known {
            Some(row) => {
                self.bind_client_machine(&machine, &by)?;
                (Binding { counts: true, ..Binding::brief(&row, Auth::Session) }, json!({}))
            }
            None => {
                let left = self
                    .store
                    .by_handle(&format!("{machine}/{handle}"))
                    .and_then(|row| row.harness.clone());
                let harness = left
                    .or(session.as_ref().and_then(|(session, _)| session.harness.clone()))
                    .or(Some(LABEL.into()));
                let rules = Map::from_iter(["in", "out"].map(|dir| (dir.into(), json!(["*"]))));
                let claim =
                    Claim { handle: Some(handle), harness, rules, exact: true, ..Claim::default() };
                self.bind_client(
                    &machine,
                    &by,
                    Hello { claim: Some(claim.into()), ..Hello::default() },
                )?
            }
        };
        if let Some((session, key)) = &mut session {
            session.joined = join
                .map(|name| (name, bound.0.endpoint.clone()))
                .or(joined.map(|(name, row)| (name, row.id.clone())));
            session.seen = self.now;
            self.store.put_record(key, session);
        }
        let mut greeting = self.greet(connection, bound)?;
        Ok(greeting["endpoint"].take())
    }

    /// A row that no session has any longer is taken again, with its mail.
    fn free_name(&mut self, machine: &str, name: &str) -> Result<String> {
        check_handle(name)?;
        let taken = Vec::from_iter(
            self.store
                .records::<McpSession>()
                .into_iter()
                .filter_map(|session| Some(session.joined?.1)),
        );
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
        for (key, _) in self
            .store
            .records_from::<McpSession>("")
            .iter()
            .filter(|(_, session)| session.seen.plus(IDLE_SECONDS) < self.now)
        {
            self.store.delete_record::<McpSession>(key);
        }
    }
}
