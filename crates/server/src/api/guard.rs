//! Who may ask: the checks of Host, Origin and the bearer token.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, Request, State};
use axum::http::HeaderMap;
use axum::http::header::{AUTHORIZATION, AsHeaderName, HOST, ORIGIN};
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::Response;
use jiff::Timestamp;
use skep_protocol::value;
use skep_store::{Role, Token};

use super::error::{Code, Problem};
use super::ui::BrowserSession;
use crate::{Server, tokens};

pub(super) struct Guard {
    /// The names, besides `localhost` and addresses, under which it may be reached.
    pub(super) hosts: Vec<String>,
    /// The hash of `$SKEP_TOKEN`.
    pub(super) admin_hash: Option<String>,
    pub(super) has_tls: bool,
}

/// The scheme and authority under which a request reached the server.
#[derive(Clone)]
pub(super) struct RequestOrigin(pub(super) String);

/// The bearer of a valid token.
#[derive(Clone, Default)]
pub(super) struct Caller {
    pub(super) name: String,
    roles: Vec<Role>,
    agents: Vec<String>,
    /// The hash of its token.
    pub(super) hash: String,
    /// The token is in the store, as all but `$SKEP_TOKEN` are.
    is_stored: bool,
    /// Set if it is a signed-in browser, which sent this in the place of the token.
    pub(super) session: Option<BrowserSession>,
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    /// Takes the one that [`bearer`] has let in.
    async fn from_request_parts(head: &mut Parts, _: &S) -> Result<Self, Problem> {
        head.extensions
            .remove()
            .ok_or_else(|| Code::Unauthorized.because("the request has no token"))
    }
}

impl Caller {
    async fn of(server: &Server, hash: String) -> Result<Option<Self>, skep_store::Error> {
        let token = server.store().tokens(Some(hash.clone())).await?.pop();
        let token = token.filter(|token| token.expires.is_none_or(|end| end > Timestamp::now()));
        let Some(Token { name, roles, agents, .. }) = token else { return Ok(None) };
        Ok(Some(Self { name, roles, agents, hash, is_stored: true, session: None }))
    }

    /// Whether its token has been revoked or has expired since it was checked.
    pub(super) async fn has_lapsed(&self, server: &Server) -> bool {
        let is_signed_out =
            |session: &BrowserSession| server.dashboard.sessions.find(&session.hash).is_none();
        self.session.as_ref().is_some_and(is_signed_out)
            || (self.is_stored && matches!(Self::of(server, self.hash.clone()).await, Ok(None)))
    }

    /// The name under which what it does is recorded.
    pub(super) fn signature(&self) -> String {
        format!("token:{}", self.name)
    }

    pub(super) fn is_at_terminal(&self) -> bool {
        self.roles.contains(&Role::Terminal)
    }

    /// Whether it may take the tasks of this remote agent.
    pub(super) fn may_fill(&self, agent: &str) -> bool {
        self.roles.contains(&Role::Admin) || self.agents.iter().any(|name| name == agent)
    }

    /// The caller's thread of this name. Joining another's would tell what was said in it.
    pub(super) fn own(&self, thread: impl std::fmt::Display) -> String {
        if self.roles.contains(&Role::Admin) {
            thread.to_string()
        } else {
            format!("{:?}/{thread}", self.name)
        }
    }

    /// Any one of the roles will do.
    pub(super) fn require(&self, roles: &[Role]) -> Result<(), Problem> {
        if self.roles.iter().any(|role| *role == Role::Admin || roles.contains(role)) {
            return Ok(());
        }
        let needed = Vec::from_iter(roles.iter().map(|role| value::as_text(&value::json(role))));
        Err(Code::Forbidden
            .because(format!("this takes a token with the role {}", needed.join(" or "))))
    }
}

pub(super) fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

/// A page on another site can make a browser send requests here, also under a name of its own that
/// it has pointed at this address.
pub(super) async fn place(
    State(guard): State<Arc<Guard>>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let headers = request.headers();
    let named = request.uri().authority().cloned().or_else(|| header(headers, HOST)?.parse().ok());
    let authority = named.ok_or_else(|| Code::Forbidden.because("the request names no host"))?;
    let host = authority.host();
    let mut names = guard.hosts.iter().map(String::as_str).chain(["localhost"]);
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    if !is_address && !names.any(|name| name.eq_ignore_ascii_case(host)) {
        return Err(Code::Forbidden
            .because(format!("this server is not `{host}`, unless it is started with --host")));
    }
    let origin = header(headers, ORIGIN).and_then(|origin| origin.split_once("://"));
    if headers.contains_key(ORIGIN) && origin.is_none_or(|(_, origin)| authority != origin) {
        return Err(Code::Forbidden.because("a page of another origin may not call this server"));
    }
    let is_secure = guard.has_tls || header(headers, "x-forwarded-proto") == Some("https");
    let scheme = if is_secure { "https" } else { "http" };
    request.extensions_mut().insert(RequestOrigin(format!("{scheme}://{authority}")));
    Ok(next.run(request).await)
}

/// Runs before a body is read.
pub(super) async fn bearer(
    State((server, guard)): State<(Arc<Server>, Arc<Guard>)>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let given = header(request.headers(), AUTHORIZATION).and_then(|header| header.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let (_, token) = given.ok_or_else(|| {
        Code::Unauthorized
            .because("send `Authorization: Bearer TOKEN`; `skep tokens create` makes one")
    })?;
    server.check_store()?;
    // Hashes are compared, so the time that this takes tells nothing of a token.
    let hash = tokens::hash(token.trim());
    // The port is given up as soon as the server stops, while it still answers open connections.
    let session = server.dashboard.sessions.find(&hash).filter(|_| !server.stopping.is_cancelled());
    let hash = session.as_ref().map_or(hash, |session| session.token_hash.clone());
    let caller = if guard.admin_hash.as_ref() == Some(&hash) {
        Caller { name: "SKEP_TOKEN".into(), roles: vec![Role::Admin], hash, ..Caller::default() }
    } else {
        let unknown = || Code::Unauthorized.because("the token is unknown, revoked or expired");
        Caller::of(&server, hash).await?.ok_or_else(unknown)?
    };
    request.extensions_mut().insert(Caller { session, ..caller });
    Ok(next.run(request).await)
}
