//! Peek: a short, redacted digest of an agent's turns, for those who may read it (13).

use std::rc::Rc;

use serde_json::{Value, json};
use skep_protocol::require;
use skep_protocol::scp::methods::{
    ListPeekers, PeekAt, PeekLevel, PeekSetting, Peekers, RecordTurn, Recorded, SetPeek,
};
use skep_protocol::scp::{Code, Peek, PeekTurn, Role};

use super::registry::Registry;
use super::{Auth, Caller, no_endpoint};
use crate::model::{Endpoint, Time, Turn};
use crate::{Result, digest};

const KEPT_TURNS: u32 = 20;
const LISTED_TOOLS: u32 = 20;
const QUOTED_BODIES: u32 = 50;
const TOTAL_BYTES: usize = 8 << 10;

fn level(on: bool) -> Option<String> {
    on.then(|| "local".into())
}

impl Registry {
    pub(super) fn peek_turn(&self, caller: &Caller, params: RecordTurn) -> Result<Recorded> {
        let RecordTurn { role, text } = params;
        require!(
            caller.auth == Auth::Hook,
            Unauthorized,
            "only a hook of the agent's own harness instance posts turns"
        );
        Ok(Recorded { stored: self.record_turn(&caller.me, role, &text) })
    }

    pub(super) fn record_turn(&self, row: &Endpoint, role: Role, text: &str) -> bool {
        if !row.peek {
            return false;
        }
        let mut delivered = self.store.newest(&row.id, Time(0), QUOTED_BODIES);
        delivered.retain(|delivery| delivery.life == row.life);
        let bodies =
            delivered.iter().filter_map(|got| Some(self.store.message(&got.message)?.body));
        let turn = Turn {
            endpoint: row.id.clone(),
            at: self.now,
            role,
            text: digest::for_storing(text, bodies),
        };
        if !turn.text.is_empty() {
            self.store.add_turn(&turn, KEPT_TURNS);
        }
        !turn.text.is_empty()
    }

    pub(super) fn may_peek(&self, viewer: &Caller, row: &Endpoint) -> bool {
        let (me, reach) = (&viewer.me, self.reach());
        let is_allowed =
            || reach.may_message(me, false, row) || (me.is_agent() && reach.governs(me, row));
        row.is_agent()
            && row.is_local()
            && viewer.auth != Auth::Observer
            && (viewer.is_tty() || me.id == row.id || (row.peek && is_allowed()))
    }

    pub(super) fn peek(&self, caller: &Caller, params: PeekAt) -> Result<Peek> {
        let wanted = params.turns.unwrap_or(3);
        require!((1..=10).contains(&wanted), InvalidParams, "`turns` is from 1 to 10");
        let row =
            self.resolve(&caller.me, &params.endpoint).filter(|row| self.may_peek(caller, row));
        let row = row.ok_or_else(|| {
            Code::NotFound.because(format_args!("{}, with peek on", no_endpoint(&params.endpoint)))
        })?;
        if !caller.is_tty() {
            self.count_peek(&caller.me, &row)?;
        }
        let stored = self.store.turns(&row.id);
        let (mut since, mut clipped, mut turns) =
            (row.reset.unwrap_or_default(), false, Vec::new());
        for (at, turn) in stored.iter().enumerate() {
            if at + wanted >= stored.len() {
                let (text, cut) =
                    digest::for_reading(&turn.text, if params.full { 2000 } else { 600 });
                let tools = (turn.role == Role::Assistant)
                    .then(|| self.store.tools(&row.id, [since, turn.at], LISTED_TOOLS));
                let (role, at, tools) = (turn.role, turn.at.stamp(), tools.unwrap_or_default());
                turns.push(PeekTurn { role, at, text, tools });
                clipped |= cut;
            }
            since = turn.at;
        }
        let bytes = |turns: &[PeekTurn]| turns.iter().map(|turn| turn.text.len()).sum::<usize>();
        while turns.len() > 1 && bytes(&turns) > TOTAL_BYTES {
            turns.remove(0);
        }
        let source = if turns.is_empty() { "status" } else { "digest" };
        let (by, auth) = (caller.me.address(), caller.auth.to_string());
        let detail = json!({ "by": by, "auth": auth, "turns": turns.len(), "bytes": bytes(&turns), "source": source, "level": level(row.peek) });
        self.audit("peek", &[&row, &caller.me], detail);
        Ok(Peek {
            endpoint: row.address(),
            at: self.now.stamp(),
            level: level(row.peek),
            source: source.into(),
            truncated: clipped || turns.len() < stored.len(),
            turns,
            recent_tools: self.store.tools(&row.id, [since, self.now], LISTED_TOOLS),
            status: row.status.clone(),
            title: row.title.clone(),
            unread: self.unread_count(&row.id),
        })
    }

    fn count_peek(&self, viewer: &Endpoint, row: &Endpoint) -> Result<()> {
        for (key, most, window, per) in [
            (format!("peek {} {}", viewer.id, row.id), 6, 60, "minute"),
            (format!("peek {}", row.id), 60, 3600, "hour"),
        ] {
            let why = format_args!("at most {most} peeks at one agent in the same {per}");
            self.check_excess(&key, most, window, why)?;
            self.store.tick(&key, self.now, window, "");
        }
        Ok(())
    }

    pub(super) fn peek_set(&self, caller: &Caller, params: SetPeek) -> Result<PeekSetting> {
        let SetPeek { endpoint, level: wanted } = params;
        let (row, on) =
            (self.own_or_governed(caller, endpoint.as_deref())?, wanted == PeekLevel::Local);
        let may_raise = caller.is_tty() || (caller.is_own() && row.id == caller.me.id);
        require!(
            !on || may_raise,
            ScopeRefused,
            "only the agent itself, or the human at a terminal, turns peek on"
        );
        self.store.edit(&row, |row| row.peek = on);
        self.store.trim_turns(&row.id, if on { KEPT_TURNS } else { 0 });
        let (by, auth) = (caller.me.address(), caller.auth.to_string());
        let detail = json!({ "by": by, "auth": auth, "target": row.address(), "before": level(row.peek), "after": level(on) });
        self.audit("peek_set", &[&row, &caller.me], detail);
        Ok(PeekSetting { endpoint: row.address(), peek: level(on) })
    }

    fn own_or_governed(&self, caller: &Caller, address: Option<&str>) -> Result<Rc<Endpoint>> {
        let row = self.find_agent(caller, address)?;
        let has_say = self.reach().is_or_governs(&caller.me, &row);
        if has_say { Ok(row) } else { Err(no_endpoint(address.unwrap_or_default())) }
    }

    pub(super) fn peek_who(&self, caller: &Caller, params: ListPeekers) -> Result<Peekers> {
        let ListPeekers { endpoint } = params;
        let row = self.own_or_governed(caller, endpoint.as_deref())?;
        if !self.sees(caller, &row) && caller.me.id.is_human() {
            return Err(no_endpoint(&endpoint.unwrap_or_default()));
        }
        Ok(Peekers { peeked_by: self.peekers(caller, &row, 50) })
    }

    /// Who peeked at an agent lately, newest first.
    pub(super) fn peekers(&self, caller: &Caller, row: &Endpoint, limit: u32) -> Vec<Value> {
        let peeks = self.store.peeks(&row.id, limit).into_iter().map(|mut peek| {
            if peek.about.last().is_some_and(|by| self.address_for(caller, by).is_none()) {
                peek.detail["by"] = "an ancestor or admin".into();
            }
            peek.detail["at"] = json!(peek.at.stamp());
            peek.detail
        });
        peeks.collect()
    }
}
