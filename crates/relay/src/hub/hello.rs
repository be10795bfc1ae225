//! `hello` at a hub (14.1).

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use skep_protocol::scp::{Claim, EndpointKind, Greeting, Hello};
use skep_protocol::{refuse, require};

use super::Hub;
use super::uplink::Uplink;
use crate::core::{Auth, Bound, brief};
use crate::model::{Credential, Endpoint, Mirror, Power};
use crate::{ConnectionId, Door, Result, parse};

/// How often credentials are looked at again. A revocation takes effect at once.
const REVALIDATE_MS: u64 = 10_000;

#[derive(Deserialize)]
struct HubHello {
    machine: Option<String>,
    #[serde(default)]
    bridge: bool,
    #[serde(flatten)]
    hello: Hello,
}

#[derive(Serialize)]
pub(super) struct HubGreeting {
    #[serde(flatten)]
    greeting: Greeting,
    account: String,
    machine: Option<String>,
    #[serde(flatten)]
    for_bridge: Option<Mirrors>,
}

/// What a bridge is told of the account's other machines, and of other accounts'.
#[derive(Serialize)]
struct Mirrors {
    endpoints: Vec<Mirror>,
    others: [Mirror; 0],
}

impl Hub {
    pub(super) fn hello_at_hub(
        &mut self,
        connection: ConnectionId,
        door: &Door,
        credential: &Credential,
        params: Map<String, Value>,
    ) -> Result<HubGreeting> {
        self.check_hello(connection, &params)?;
        let HubHello { machine, bridge, hello } = parse::typed(params.into())?;
        require!(
            !hello.transient && hello.join.is_none(),
            InvalidParams,
            "a hook talks to its own machine's broker"
        );
        require!(
            !bridge || matches!(door, Door::Socket(_)),
            InvalidParams,
            "a bridge uses the WebSocket"
        );
        let bound = match machine.as_deref() {
            _ if hello.observe && !bridge => brief(&self.human(), Auth::Observer),
            None => refuse!(InvalidParams, "`machine` names the machine that this is on"),
            Some(machine) => {
                self.check_machine_name(machine)?;
                let is_own = credential.power == Power::Machine && credential.name == machine;
                require!(
                    is_own || !(bridge || hello.human),
                    Unauthorized,
                    "this credential is not the login of `{machine}`"
                );
                match (bridge, hello.human) {
                    (true, _) => self.bind_bridge(connection, machine),
                    (_, true) => self.bind_remote_human(machine, hello.tty),
                    _ => self.atomically(|hub| hub.bind_client(machine, credential, hello))?,
                }
            }
        };
        let mut greeting = self.greet(connection, bound)?;
        greeting.limits.insert("revalidateMs".into(), REVALIDATE_MS.into());
        let for_bridge = machine.as_deref().filter(|_| bridge).map(|own| self.mirrors_for(own));
        Ok(HubGreeting { greeting, account: self.account().into(), machine, for_bridge })
    }

    fn bind_bridge(&mut self, connection: ConnectionId, machine: &str) -> Bound {
        if let Some(older) = self.uplinks.insert(machine.into(), Uplink::new(connection)) {
            self.dismiss(older.connection, 4000, "a newer bridge has this machine");
        }
        self.edit_machine(machine, |machine, now| machine.seen = Some(now));
        brief(&self.human(), Auth::Observer)
    }

    fn mirrors_for(&self, machine: &str) -> Mirrors {
        let mut others = self.store.of_machine(None);
        others.retain(|row| row.place().machine != Some(machine));
        let endpoints = Vec::from_iter(others.iter().map(|row| self.mirror_of(row)));
        Mirrors { endpoints, others: [] }
    }

    fn bind_remote_human(&mut self, machine: &str, tty: bool) -> Bound {
        let handle = format!("{machine}/");
        let row = self.store.by_handle(&handle).unwrap_or_else(|| {
            self.store
                .add_endpoint(Endpoint { kind: EndpointKind::Human, ..self.new_endpoint(handle) })
        });
        brief(&row, if tty { Auth::Tty } else { Auth::Unverified })
    }

    pub(super) fn bind_client(
        &mut self,
        machine: &str,
        credential: &Credential,
        hello: Hello,
    ) -> Result<Bound> {
        self.bind_client_machine(machine, credential)?;
        let bound = match (hello.resume, hello.claim) {
            (Some(token), _) => self.bind_resumed(&token, Some(machine))?,
            (None, Some(claim)) => {
                // What tells processes apart on one machine means nothing here.
                let claim = Claim {
                    handle: claim.handle,
                    harness: claim.harness,
                    model: claim.model,
                    cwd: claim.cwd,
                    parent: claim.parent,
                    labels: claim.labels,
                    exact: claim.exact,
                    under: claim.under,
                    rules: claim.rules,
                    ..Claim::default()
                };
                let bound = self.bind_claim(&claim, Some(machine))?;
                self.keep_to_room(Some(&bound.0.endpoint))?;
                bound
            }
            (None, None) => refuse!(
                InvalidParams,
                "hello needs one of `bridge`, `claim`, `resume`, `human` and `observe`"
            ),
        };
        if let Some(row) = self.store.endpoint(&bound.0.endpoint) {
            let row = self.store.edit(&row, |row| row.labels.extend(credential.labels.clone()));
            self.check_labels(&row.labels)?;
        }
        Ok(bound)
    }
}
