//! Signing a browser in, by a one-time link or with a token, and out again.

use std::time::{Duration, Instant};

use axum::Json;
use jiff::Timestamp;
use serde::Deserialize;
use skep_agents::lock;
use skep_store::{Role, Token};

use super::sessions::SESSION_LIFE;
use crate::api::State;
use crate::api::error::{Code, JsonResult};
use crate::api::guard::Caller;
use crate::{Server, tokens};

const LINK_LIFE: Duration = Duration::from_secs(15 * 60);
const TOKEN_MARK: &str = "dashboard-";

pub(super) struct Invitation {
    hash: String,
    made: Instant,
    is_at_terminal: bool,
}

impl Server {
    /// A link that signs one browser in as an admin. The code is in its fragment, which no log sees.
    pub fn invite(&self, url: &str, is_at_terminal: bool) -> String {
        let code = uuid::Uuid::new_v4().simple().to_string();
        let invitation =
            Invitation { hash: tokens::hash(&code), made: Instant::now(), is_at_terminal };
        *lock(&self.dashboard.invitation) = Some(invitation);
        format!("{url}/#/enter/{code}")
    }

    /// Ends every session, and revokes the tokens that links made for them.
    pub(in crate::api) async fn sign_browsers_out(&self) {
        let sessions = self.dashboard.sessions.close_all();
        // Nobody has the secret of such a token, so one that stays behind is only a line in a list.
        if self.check_store().is_ok() {
            for name in sessions.into_iter().filter_map(|session| session.own_token) {
                let _ = self.store().revoke_token(&name).await;
            }
        }
    }
}

#[derive(Deserialize)]
pub(super) struct InvitationCode {
    code: String,
}

pub(super) async fn enter(server: State, Json(given): Json<InvitationCode>) -> JsonResult<String> {
    let fits = |invitation: &mut Invitation| {
        invitation.hash == tokens::hash(&given.code) && invitation.made.elapsed() < LINK_LIFE
    };
    let invitation = lock(&server.dashboard.invitation).take_if(fits).ok_or_else(|| {
        Code::Unauthorized
            .because("This link has been used, or is too old. Start `skep ui` again for another.")
    })?;
    let (store, created) = (server.store(), Timestamp::now());
    for old in store.tokens(None).await? {
        if old.name.starts_with(TOKEN_MARK) && old.expires.is_some_and(|end| end < created) {
            store.revoke_token(&old.name).await?;
        }
    }
    // The token's secret is thrown away. It is stored so that `skep tokens` can list and revoke it.
    let (name, hash) =
        (format!("{TOKEN_MARK}{}", &invitation.hash[..8]), tokens::hash(&tokens::fresh()));
    let mut roles = vec![Role::Admin];
    roles.extend(invitation.is_at_terminal.then_some(Role::Terminal));
    let expires = Some(created + SESSION_LIFE);
    let token = Token { name: name.clone(), roles, agents: Vec::new(), created, expires };
    store.add_token(token, hash.clone()).await?;
    Ok(Json(server.dashboard.sessions.open(hash, Some(name))))
}

/// Trades a token that was pasted into the page for a session, so that the page need not keep it.
pub(super) async fn sign_in(server: State, caller: Caller) -> JsonResult<String> {
    caller.require(&[Role::Approve, Role::Read])?;
    if caller.session.is_some() {
        return Err(Code::Forbidden.because("a browser's session cannot sign another browser in"));
    }
    Ok(Json(server.dashboard.sessions.open(caller.hash, None)))
}

/// Signing out ends the session, and a token that came from a link. Any other is its owner's to revoke.
pub(super) async fn leave(server: State, caller: Caller) -> JsonResult<()> {
    if let Some(session) = &caller.session {
        server.dashboard.sessions.close(&session.hash);
        if let Some(name) = &session.own_token {
            server.store().revoke_token(name).await?;
        }
    }
    Ok(Json(()))
}
