//! Grants.

use std::rc::Rc;

use rusqlite::params;
use skep_protocol::scp::Instance;
use skep_protocol::value::sha256;

use super::{Store, json};
use crate::model::{Endpoint, EndpointId, Grant, GrantId};

impl Store {
    pub(crate) fn grant(&self, id: &GrantId) -> Option<Grant> {
        self.docs("SELECT doc FROM grants WHERE id = ?1", [id]).pop()
    }

    pub(crate) fn grant_by_token(&self, token: &str) -> Option<Grant> {
        self.grant(&GrantId::new(sha256(token)))
    }

    /// The latest grant that an endpoint spent.
    pub(crate) fn grant_of(&self, row: &Endpoint) -> Option<Grant> {
        self.grant(row.grant.as_ref()?)
    }

    pub(crate) fn spender_of(&self, grant: &Grant) -> Option<Rc<Endpoint>> {
        self.endpoint(grant.spender.as_ref()?)
    }

    pub(crate) fn put_grant(&self, grant: &Grant) {
        let put = "INSERT INTO grants VALUES (?1, ?2) ON CONFLICT DO UPDATE SET doc = ?2";
        self.run_durably(put, params![grant.id, json(grant)]);
    }

    /// Lists the grants that are unspent or whose worker has not exited, oldest first.
    pub(crate) fn pending_grants(&self) -> Vec<Grant> {
        let query = "SELECT doc FROM grants INDEXED BY grants_pending WHERE pending ORDER BY rowid";
        self.docs(query, [])
    }

    /// The newest comes first.
    pub(crate) fn pending_named(&self, name: &str) -> Vec<Grant> {
        let query = "SELECT doc FROM grants INDEXED BY grants_pending_by_name
                     WHERE pending AND name = ?1 ORDER BY rowid DESC";
        self.docs(query, [name])
    }

    pub(crate) fn pending_count(&self, issuer: &EndpointId) -> usize {
        let query =
            "SELECT count(*) FROM grants INDEXED BY grants_pending WHERE pending AND issuer = ?1";
        self.value(query, [issuer]).unwrap_or(0)
    }

    /// The pending grants that are bound to a process, oldest first.
    pub(crate) fn grants_bound_to(&self, key: &Instance) -> Vec<Grant> {
        self.docs("SELECT doc FROM grants WHERE pending AND process = ?1", [&key.0])
    }

    /// The grants of the attempts at a task. No index serves this, since only a retry asks.
    pub(crate) fn grants_for_task(&self, task: &str) -> Vec<Grant> {
        self.docs("SELECT doc FROM grants WHERE doc ->> '$.spawn.task' = ?1", [task])
    }

    /// An issuer's grants that are pending, or whose spender is present.
    pub(crate) fn grants_in_play(&self, issuer: &EndpointId) -> Vec<Grant> {
        let query = "SELECT doc FROM grants WHERE +issuer = ?1 AND NOT revoked AND rowid IN (
                         SELECT rowid FROM grants WHERE pending UNION ALL
                         SELECT rowid FROM grants
                         WHERE spender IN (SELECT id FROM endpoints WHERE present)
                     )";
        self.docs(query, [issuer])
    }

    /// Lists the grants that an endpoint issued, spent, or is the parent in.
    pub(crate) fn grants_naming(&self, endpoint: &EndpointId) -> Vec<Grant> {
        let query = "SELECT doc FROM grants WHERE issuer = ?1 OR under = ?1 OR spender = ?1";
        self.docs(query, [endpoint])
    }
}
