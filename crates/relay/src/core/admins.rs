//! `admin`: authority that the human hands out (10.6).

use serde_json::json;
use skep_protocol::scp::methods::{AdminAction, AdminDomain, AdminList, AdminView, ManageAdmins};
use skep_protocol::{refuse, require};

use super::Caller;
use super::registry::Registry;
use crate::Result;
use crate::scope::Domain;

impl Registry {
    pub(super) fn admin(&self, caller: &Caller, params: ManageAdmins) -> Result<AdminList> {
        if params.action != AdminAction::Ls {
            caller.require_terminal_if_human("name admins")?;
            require!(caller.is_tty(), ScopeRefused, "only the human at a terminal names admins");
            let subject = self.find_agent(caller, params.subject.as_deref())?;
            let domain = match (&params.tree, &params.group) {
                (Some(member), None) => {
                    Domain::Tree(self.find_agent(caller, Some(member))?.tree.clone())
                }
                (None, Some(name)) => Domain::Group(self.visible_group(caller, name)?.id),
                _ => refuse!(InvalidParams, "give one of `tree` and `group`"),
            };
            let grants = params.action == AdminAction::Grant;
            require!(
                grants || subject.scope.admin_of.contains(&domain),
                NotFound,
                "{} is no admin of that",
                subject.address()
            );
            self.store.edit(&subject, |row| {
                row.scope.admin_of.retain(|held| *held != domain);
                row.scope.admin_of.extend(grants.then_some(domain));
            });
            let detail = json!({ "granted": grants, "tree": params.tree, "group": params.group });
            self.audit("scope_admin", &[&subject], detail);
        }
        let mut admins = Vec::new();
        for row in self.store.scoped().iter().filter(|row| self.sees(caller, row)) {
            for domain in &row.scope.admin_of {
                let over = match domain {
                    Domain::Tree(root) => self.address_for(caller, root).map(AdminDomain::Tree),
                    Domain::Group(id) => {
                        let group = self
                            .store
                            .group(id)
                            .filter(|group| self.reach().sees_group(&caller.me, group));
                        group.map(|group| AdminDomain::Group(group.name))
                    }
                };
                admins.extend(over.map(|over| AdminView { subject: row.address(), over }));
            }
        }
        Ok(AdminList { admins })
    }
}
