//! The one-time link, whose code the page trades for a token.

use std::time::{Duration, Instant};

use axum::{Extension, Json};
use jiff::Timestamp;
use serde::Deserialize;
use skep_agents::lock;
use skep_store::{Role, Token};

use super::Answer;
use crate::api::State;
use crate::api::error::Code;
use crate::api::guard::Caller;
use crate::{Server, tokens};

const LINK_LIFE: Duration = Duration::from_secs(15 * 60);
const TOKEN_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);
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
}

#[derive(Deserialize)]
pub(super) struct Entry {
    code: String,
}

pub(super) async fn enter(server: State, Json(Entry { code }): Json<Entry>) -> Answer<String> {
    let fits =
        |it: &mut Invitation| it.hash == tokens::hash(&code) && it.made.elapsed() < LINK_LIFE;
    let invitation = lock(&server.dashboard.invitation).take_if(fits).ok_or_else(|| {
        Code::Unauthorized
            .because("This link has been used, or is too old. Start `skep ui` again for another.")
    })?;
    let (store, secret, created) = (server.runs().store(), tokens::fresh(), Timestamp::now());
    for old in store.tokens(None).await? {
        if old.name.starts_with(TOKEN_MARK) && old.expires.is_some_and(|end| end < created) {
            store.revoke_token(&old.name).await?;
        }
    }
    let token = Token {
        name: format!("{TOKEN_MARK}{}", &invitation.hash[..8]),
        roles: [Role::Admin]
            .into_iter()
            .chain(invitation.is_at_terminal.then_some(Role::Terminal))
            .collect(),
        agents: Vec::new(),
        created,
        expires: Some(created + TOKEN_LIFE),
    };
    store.add_token(token, tokens::hash(&secret)).await?;
    Ok(Json(secret))
}

/// Signing out ends a token that came from a link. Any other is its owner's to revoke.
pub(super) async fn leave(server: State, caller: Extension<Caller>) -> Answer<bool> {
    Ok(Json(
        caller.name.starts_with(TOKEN_MARK)
            && server.runs().store().revoke_token(&caller.name).await?,
    ))
}
