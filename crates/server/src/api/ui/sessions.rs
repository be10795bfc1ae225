//! The browsers that are signed in to this process.
//!
//! A page cannot tell who listens on its port, and whoever does next is sent what the page sends and
//! can read what it has stored. So a page never keeps a token. It keeps a session, which stands for
//! a token and is known only in this process's memory, so that it is worthless once the port is free.

use std::sync::Mutex;
use std::time::Duration;

use jiff::Timestamp;
use skep_agents::lock;

use crate::tokens;

/// How many browsers one token may have signed in. One more signs the earliest out.
const PER_TOKEN: usize = 64;
pub(super) const SESSION_LIFE: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone)]
pub(in crate::api) struct BrowserSession {
    /// The hash of the secret that the page sends.
    pub(in crate::api) hash: String,
    /// The hash of the token whose roles it has, for as long as that token holds.
    pub(in crate::api) token_hash: String,
    /// The name of that token, if a link made it for this session alone.
    pub(super) own_token: Option<String>,
    expires: Timestamp,
}

#[derive(Default)]
pub(in crate::api) struct Sessions(Mutex<Vec<BrowserSession>>);

impl Sessions {
    /// Returns the secret of a new session.
    pub(super) fn open(&self, token_hash: String, own_token: Option<String>) -> String {
        let expires = Timestamp::now() + SESSION_LIFE;
        let (secret, mut all) = (tokens::fresh(), lock(&self.0));
        all.retain(|session| session.expires > Timestamp::now());
        let is_alike = |session: &BrowserSession| session.token_hash == token_hash;
        if all.iter().filter(|session| is_alike(session)).count() >= PER_TOKEN
            && let Some(earliest) = all.iter().position(is_alike)
        {
            all.remove(earliest);
        }
        all.push(BrowserSession { hash: tokens::hash(&secret), token_hash, own_token, expires });
        secret
    }

    /// Finds a session by the hash of its secret.
    pub(in crate::api) fn find(&self, hash: &str) -> Option<BrowserSession> {
        let found = lock(&self.0).iter().find(|session| session.hash == hash).cloned();
        found.filter(|session| session.expires > Timestamp::now())
    }

    pub(super) fn close(&self, hash: &str) {
        lock(&self.0).retain(|session| session.hash != hash);
    }

    pub(super) fn close_all(&self) -> Vec<BrowserSession> {
        std::mem::take(&mut lock(&self.0))
    }
}
