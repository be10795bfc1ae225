//! `admin`: authority that the human hands out (10.6).

use serde::Deserialize;
use serde_json::{Value, json};
use skep_protocol::{refuse, require};

use super::Broker;
use super::caller::Caller;
use crate::Result;
use crate::scope::Domain;

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Action {
    Grant,
    Revoke,
    Ls,
}

#[derive(Deserialize)]
pub(super) struct AdminParams {
    action: Action,
    subject: Option<String>,
    tree: Option<String>,
    group: Option<String>,
}

impl Broker {
    pub(super) fn admin(&mut self, caller: &Caller, params: AdminParams) -> Result<Value> {
        if params.action != Action::Ls {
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
            let grants = params.action == Action::Grant;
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
            self.audit(
                "scope_admin",
                &[&subject],
                None,
                json!({ "granted": grants, "tree": params.tree, "group": params.group }),
            );
        }
        let mut admins = Vec::new();
        for row in self.store.scoped().iter().filter(|row| self.sees(caller, row)) {
            admins.extend(row.scope.admin_of.iter().filter_map(|domain| match domain {
                Domain::Tree(root) => Some(
                    json!({ "subject": row.address(), "tree": self.address_for(caller, root)? }),
                ),
                Domain::Group(id) => {
                    let group = self
                        .store
                        .group(id)
                        .filter(|it| self.reach().sees_group(&caller.me, it))?;
                    Some(json!({ "subject": row.address(), "group": group.name }))
                }
            }));
        }
        Ok(json!({ "admins": admins }))
    }
}
