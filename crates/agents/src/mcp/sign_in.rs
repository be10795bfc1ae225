//! Signing in to a server with OAuth, for `skep agents login`. The browser is the caller's part.

use rmcp::transport::auth::{
    AuthError, AuthorizationCallback, AuthorizationManager, InMemoryCredentialStore,
    OAuthClientConfig, WWWAuthenticateParams,
};
use skep_protocol::Failure;
use skep_swarm::{AgentKind, Oauth};
use url::Url;

use super::connect::{self, ServerAddress};
use super::logins::{Grant, Login, Logins};
use crate::Roster;
use crate::performer::Declaration;

/// An MCP server that is reached over HTTP.
pub struct RemoteServer<'a> {
    declaration: Declaration<'a>,
    url: Url,
    oauth: Oauth<String>,
    logins: Logins,
}

/// A sign-in that waits for the user to come back from its `page`.
pub struct SignIn {
    pub page: Url,
    manager: AuthorizationManager,
    store: InMemoryCredentialStore,
    client_secret: Option<String>,
    logins: Logins,
}

fn explain(error: AuthError) -> Failure {
    Failure::lasting(match error {
        AuthError::RegistrationFailed(why) => {
            format!(
                "skep cannot register itself there ({why}). Register a client by hand, and give it as `oauth: {{client_id}}`"
            )
        }
        other => other.to_string(),
    })
}

impl<'a> RemoteServer<'a> {
    /// Finds the agent of this name in the main swarm.
    pub fn named(roster: &'a Roster, name: &str) -> Result<Self, Failure> {
        let declaration = roster.declaration(roster.bundle.main_index(), name)?;
        let no_sign_in = |why| Err(Failure::lasting(format!("`{name}` has no sign-in: {why}")));
        let AgentKind::Mcp(server) = &declaration.agent.kind else {
            return no_sign_in("it is no MCP server");
        };
        let ServerAddress::Http { url, headers, oauth } = ServerAddress::to(server, declaration)?.0
        else {
            return no_sign_in("it runs on this machine, and takes its keys from `env`");
        };
        if headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization")) {
            return no_sign_in("it has an Authorization in its `headers`");
        }
        let logins = Logins::of(&url, &roster.host.stores);
        Ok(Self { declaration, url: url.parse().map_err(Failure::lasting)?, oauth, logins })
    }

    /// The address on this machine that the user's own client has registered, if there is one.
    pub fn redirect_uri(&self) -> Option<&str> {
        self.oauth.redirect_uri.as_deref()
    }

    /// Returns whether the user was signed in.
    pub fn sign_out(&self) -> Result<bool, Failure> {
        self.logins.update(|login| std::mem::take(login).grant.is_some())
    }

    /// Lists its tools, and so leaves its challenge, if it has one.
    async fn probe(&self) -> Result<(), Failure> {
        let AgentKind::Mcp(server) = &self.declaration.agent.kind else { return Ok(()) };
        let session = connect::open(server, self.declaration).await?;
        let listed = session.tools().await;
        session.close().await;
        listed.map(drop)
    }

    pub async fn begin(self, redirect_uri: &str) -> Result<SignIn, Failure> {
        if self.logins.read()?.challenge.is_none()
            && let Err(failure) = self.probe().await
            && failure.retryable
        {
            return Err(failure);
        }
        let Login { challenge, grant } = self.logins.read()?;
        let (mut manager, store) =
            self.logins.discover(challenge.as_deref()).await.map_err(explain)?;
        let mut scopes = self.oauth.scopes;
        if scopes.is_empty() {
            scopes = manager.select_initial_scopes(&[]).await;
        }
        // A call that was refused for want of a scope adds to those that the user has granted.
        let challenge = challenge.map(|header| WWWAuthenticateParams::parse(&header, &self.url));
        if let Some(lack) = challenge.filter(WWWAuthenticateParams::is_insufficient_scope) {
            scopes.extend(
                lack.scope.iter().flat_map(|wanted| wanted.split_whitespace()).map(Into::into),
            );
            scopes.extend(grant.into_iter().flat_map(|grant| grant.granted_scopes));
        }
        let scopes =
            Vec::from_iter(indexmap::IndexSet::<_>::from_iter(scopes.iter().map(String::as_str)));
        let client = match self.oauth.client_id {
            Some(id) => {
                let mut client = OAuthClientConfig::new(id, redirect_uri);
                client.client_secret = self.oauth.client_secret;
                client
            }
            None => {
                manager.register_client("skep", redirect_uri, &scopes).await.map_err(explain)?
            }
        };
        let client_secret = client.client_secret.clone();
        manager.configure_client(client).map_err(explain)?;
        let page =
            manager.get_authorization_url(&scopes).await.map_err(explain)?.parse::<Url>().ok();
        let page = page.filter(|page| matches!(page.scheme(), "http" | "https"));
        let page =
            page.ok_or_else(|| Failure::lasting("its page for signing in is no web address"))?;
        Ok(SignIn { page, manager, store, client_secret, logins: self.logins })
    }
}

impl SignIn {
    /// Whether the browser has come back to this address from this sign-in, and not from elsewhere.
    pub fn awaits(&self, callback: &Url) -> bool {
        let state = |url: &Url| {
            url.query_pairs().find(|(name, _)| name == "state").map(|(_, state)| state.into_owned())
        };
        state(callback) == state(&self.page)
    }

    pub async fn finish(&self, callback: &Url) -> Result<(), Failure> {
        let refusal = callback
            .query_pairs()
            .filter(|(name, _)| name == "error" || name == "error_description");
        let refusal = Vec::from_iter(refusal.map(|(_, words)| words));
        if !refusal.is_empty() {
            return Err(Failure::lasting(format!(
                "the sign-in was refused: {}",
                refusal.join(": ")
            )));
        }
        let AuthorizationCallback { code, csrf_token, issuer, .. } =
            AuthorizationCallback::from_redirect_url(callback.as_str()).map_err(explain)?;
        self.manager
            .exchange_code_for_token_with_issuer(&code, &csrf_token, issuer.as_deref())
            .await
            .map_err(explain)?;
        let grant = Grant::from_store(&self.store, self.client_secret.clone()).await?;
        self.logins.update(|login| login.grant = Some(grant))
    }
}
