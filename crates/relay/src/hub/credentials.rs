//! Issuing and revoking the account's credentials (14.1). Only their hashes are kept.

use serde_json::json;
use skep_protocol::scp::{Limit, clean};
use skep_protocol::{refuse, require};

use super::Hub;
use crate::core::DAY;
use crate::methods::{
    CreateCredential, CredentialList, CredentialRevoked, CredentialView, Empty, IssueCredential,
    Issued, ListCredentials, RevokeCredential, SignOut,
};
use crate::model::{Credential, Machine, Power};
use crate::{Result, parse};

const MOST: usize = 256;
const LONGEST_DAYS: u64 = 3650;
/// A credential that has expired is still listed for so long.
const LISTED_SECONDS: u64 = 30 * DAY;

impl Hub {
    pub(super) fn credentials(
        &self,
        by: &Credential,
        _: ListCredentials,
    ) -> Result<CredentialList> {
        let mut all = self.store.records::<Credential>();
        all.retain(|listed| listed.revoked.is_none() && !self.is_earlier_console(listed));
        all.sort_by_key(|credential| credential.created);
        let view = |credential: Credential| CredentialView {
            id: credential.id().into(),
            own: credential.hash == by.hash,
            name: credential.name,
            power: credential.power,
            labels: credential.labels,
            created_at: credential.created.stamp(),
            expires_at: credential.expires.stamp(),
        };
        Ok(CredentialList { credentials: all.into_iter().map(view).collect() })
    }

    pub(super) fn credential_create(
        &mut self,
        _: &Credential,
        CreateCredential(order): CreateCredential,
    ) -> Result<Issued> {
        require!(
            order.power != Power::Console,
            InvalidParams,
            "only `skep hub console` signs a browser in"
        );
        self.issue(order)
    }

    pub(super) fn issue(&mut self, order: IssueCredential) -> Result<Issued> {
        let IssueCredential { name, power, days, labels, hash, replace } = order;
        require!(
            (1..=64).contains(&name.chars().count()) && clean::line(&name) == name,
            InvalidParams,
            "a credential's name is one line of 1 to 64 characters"
        );
        parse::no_credential("name", &name)?;
        self.check_labels(&labels)?;
        let days = days.unwrap_or(match power {
            Power::Machine => 365,
            Power::Api | Power::Mcp => 90,
            Power::Console => 7,
        });
        require!(
            (1..=LONGEST_DAYS).contains(&days),
            InvalidParams,
            "a credential lasts from 1 to {LONGEST_DAYS} days"
        );
        let all = self.store.records::<Credential>();
        let valid = all.iter().filter(|credential| self.valid(&credential.hash).is_ok());
        require!(
            power == Power::Console || valid.count() < MOST,
            TooLarge,
            "the account has {MOST} credentials; revoke some"
        );
        let (secret, hash) = match hash {
            Some(hash) => {
                let is_hash = parse::is_hex(&hash, 64) && hash == hash.to_lowercase();
                require!(
                    is_hash,
                    InvalidParams,
                    "this link is cut short; copy all of what `skep login` printed"
                );
                require!(
                    self.store.record::<Credential>(&hash).is_none(),
                    InvalidParams,
                    "this link has been used"
                );
                (None, hash)
            }
            None => {
                let (secret, hash) =
                    self.new_token(if power == Power::Machine { "scp_d" } else { "scp_t" });
                (Some(secret), hash)
            }
        };
        let (created, expires) = (self.now, self.now.plus(days * DAY));
        let credential = Credential { hash, name, power, labels, created, expires, revoked: None };
        match power {
            Power::Machine => self.bind_bridged_machine(&credential, replace)?,
            Power::Console => self.consoles.extend([credential.hash.clone()]),
            Power::Api | Power::Mcp => {}
        }
        self.store.put_record(&credential.hash, &credential);
        self.is_introduced = false;
        let detail = json!({ "name": credential.name, "power": power });
        self.audit_with_reference("credential", &[], Some(credential.id().into()), detail);
        Ok(Issued { id: credential.id().into(), secret, expires_at: expires.stamp() })
    }

    /// A machine that logs in again keeps its endpoints, and what waits for them.
    fn bind_bridged_machine(&mut self, credential: &Credential, replace: bool) -> Result<()> {
        let name = &credential.name;
        self.check_machine_name(name)?;
        let Some(machine) = self.store.record::<Machine>(name) else {
            return self.add_machine(name, credential, true);
        };
        require!(
            machine.is_bridged,
            InvalidParams,
            "`{name}` is the machine of an API client; release it first"
        );
        require!(
            replace || self.valid(&machine.credential).is_err(),
            InvalidParams,
            "the machine `{name}` is linked, and a new credential would cut it off; choose another name, or revoke its credential first"
        );
        self.revoke(&machine.credential);
        self.edit_machine(name, |machine, _| machine.credential.clone_from(&credential.hash));
        Ok(())
    }

    pub(super) fn credential_revoke(
        &mut self,
        _: &Credential,
        RevokeCredential { id }: RevokeCredential,
    ) -> Result<CredentialRevoked> {
        let all = self.store.records::<Credential>();
        let Some(credential) = all.iter().find(|credential| credential.id() == id) else {
            refuse!(NotFound, "there is no credential `{}`", parse::quote(&id))
        };
        self.revoke(&credential.hash);
        self.sweep_machines();
        Ok(CredentialRevoked { revoked: id })
    }

    pub(super) fn sign_out(&mut self, by: &Credential, _: SignOut) -> Result<Empty> {
        self.revoke(&by.hash);
        Ok(Empty {})
    }

    pub(super) fn revoke(&mut self, hash: &str) {
        if let Some(credential) =
            self.store.record::<Credential>(hash).filter(|credential| credential.revoked.is_none())
        {
            let detail = json!({ "name": credential.name });
            self.audit_with_reference(
                "credential_revoke",
                &[],
                Some(credential.id().into()),
                detail,
            );
            self.store.put_record(hash, &Credential { revoked: Some(self.now), ..credential });
            self.revalidate();
        }
    }

    pub(super) fn sweep_credentials(&mut self) {
        for known in self.store.records::<Credential>() {
            if known.revoked.is_some_and(|at| !self.within(at, Limit::DeniedS))
                || known.expires.plus(LISTED_SECONDS) < self.now
                || self.is_earlier_console(&known)
            {
                self.consoles.remove(&known.hash);
                self.store.delete_record::<Credential>(&known.hash);
                self.is_introduced = false;
            }
        }
    }
}
