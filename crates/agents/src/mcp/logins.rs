//! The user's sign-in to one server, as this machine keeps it, and its renewal.

use std::fs::{self, File};
use std::path::PathBuf;

use jiff::Timestamp;
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, CredentialStore, InMemoryCredentialStore, OAuthClientConfig,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_protocol::text::root_cause;
use skep_protocol::{Failure, value};
use skep_store::MachineState;

use crate::Stores;

/// A token is renewed so many seconds before it expires.
const MARGIN_SECONDS: i64 = 30;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Login {
    /// The server's last `WWW-Authenticate`, which says where to sign in, and for which scopes.
    pub(super) challenge: Option<String>,
    pub(super) grant: Option<Grant>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Grant {
    pub(super) client_id: String,
    pub(super) client_secret: Option<String>,
    /// Who gave it. Its refresh token goes to nobody else.
    pub(super) issuer: Option<String>,
    pub(super) granted_scopes: Vec<String>,
    token_received_at: Option<i64>,
    /// The answer of the token endpoint, as in RFC 6749.
    token_response: Value,
}

impl Grant {
    /// Takes over what rmcp has been given, whose fields have the same names.
    pub(super) async fn from_store(
        store: &InMemoryCredentialStore,
        client_secret: Option<String>,
    ) -> Result<Self, Failure> {
        let credentials = store.load().await.map_err(Failure::passing)?;
        Ok(Self {
            client_secret,
            ..Self::deserialize(value::json(credentials)).map_err(Failure::passing)?
        })
    }

    fn access_token(&self) -> Option<String> {
        self.token_response["access_token"].as_str().map(Into::into)
    }

    fn is_about_to_expire(&self) -> bool {
        let life = self.token_received_at.zip(self.token_response["expires_in"].as_i64());
        life.is_some_and(|(start, seconds)| {
            start.saturating_add(seconds) - MARGIN_SECONDS.min(seconds / 2)
                <= Timestamp::now().as_second()
        })
    }
}

pub(super) struct Logins {
    url: String,
    stored: MachineState<Login>,
    lock: PathBuf,
}

impl Logins {
    /// A sign-in belongs to the server's address, whichever swarm names it.
    pub(super) fn of(url: &str, stores: &Stores) -> Self {
        let name = format!("login-{}", value::hash(url));
        Self {
            url: url.into(),
            lock: stores.locks.join(&name),
            stored: MachineState::new(&stores.logins, name),
        }
    }

    pub(super) fn read(&self) -> Result<Login, Failure> {
        self.stored.read().map_err(Failure::passing)
    }

    pub(super) fn update<R>(&self, change: impl FnOnce(&mut Login) -> R) -> Result<R, Failure> {
        self.stored.update(change).map_err(Failure::passing)
    }

    /// Finds the server's authorization server. What that grants goes into the store that is returned.
    pub(super) async fn discover(
        &self,
        challenge: Option<&str>,
    ) -> Result<(AuthorizationManager, InMemoryCredentialStore), AuthError> {
        skep_models::install_cryptography();
        let (mut manager, store) =
            (AuthorizationManager::new(&self.url).await?, InMemoryCredentialStore::new());
        let metadata = manager.resolve_metadata_from_challenge(challenge).await?.metadata;
        manager.set_metadata(metadata);
        manager.set_credential_store(store.clone());
        Ok((manager, store))
    }

    /// The token to send, if the user has signed in. It is renewed if it is old, or the `rejected` one.
    pub(super) async fn token(&self, rejected: Option<&String>) -> Result<Option<String>, Failure> {
        let is_spent = |grant: &&Grant| {
            grant.token_response["refresh_token"].is_string()
                && (grant.is_about_to_expire() || grant.access_token().as_ref() == rejected)
        };
        let mut login = self.read()?;
        if login.grant.iter().any(|grant| is_spent(&grant)) {
            // A refresh token may be good for one use only, so one process renews at a time.
            let _turn = self.take_turn().await.map_err(Failure::passing)?;
            login = self.read()?;
            if let Some(grant) = login.grant.as_ref().filter(is_spent) {
                login.grant = self.renew(grant, login.challenge.as_deref()).await?;
                self.update(|stored| stored.grant.clone_from(&login.grant))?;
            }
        }
        Ok(login.grant.and_then(|grant| grant.access_token()))
    }

    async fn take_turn(&self) -> std::io::Result<File> {
        self.lock.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::create(&self.lock)?;
        tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await?
    }

    /// Returns `None` if the user has to sign in again.
    async fn renew(
        &self,
        grant: &Grant,
        challenge: Option<&str>,
    ) -> Result<Option<Grant>, Failure> {
        let credentials = serde_json::from_value(value::json(grant)).map_err(Failure::passing)?;
        let renewal = async {
            let (mut manager, store) = self.discover(challenge).await?;
            let mut client = OAuthClientConfig::new(&grant.client_id, &self.url);
            client.client_secret.clone_from(&grant.client_secret);
            manager.configure_client(client)?;
            store.save(credentials).await?;
            manager.refresh_token().await.map(|_| store)
        };
        match renewal.await {
            Ok(store) => Grant::from_store(&store, grant.client_secret.clone()).await.map(Some),
            Err(AuthError::TokenRefreshRejected(_) | AuthError::AuthorizationRequired) => Ok(None),
            // The server has forgotten the client. rmcp passes RFC 6749's code for that on only as text.
            Err(AuthError::TokenRefreshFailed(why))
                if why.contains("invalid_client") || why.contains("unauthorized_client") =>
            {
                Ok(None)
            }
            Err(why) => {
                Err(Failure::passing(format!("cannot renew its sign-in: {}", root_cause(&why))))
            }
        }
    }
}
