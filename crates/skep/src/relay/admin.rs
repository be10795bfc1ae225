//! `skep group`, `skep admin` and `skep policy`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use skep_protocol::scp::GroupView;

use super::list::name;
use super::rules::{Lists, listed};
use super::{Act, Session, say, word};
use crate::exit::{Exit, usage};
use crate::{disk, print};

#[derive(Debug, clap::Args)]
pub(crate) struct Group {
    #[command(subcommand)]
    action: Option<GroupAction>,
}

#[derive(Debug, clap::Subcommand)]
enum GroupAction {
    /// List the groups that you can see
    #[command(alias = "ls")]
    List,
    /// Show one group
    Show { group: String },
    /// Make a group, which you own. Its rules are caps on its members
    Create {
        group: String,
        #[command(flatten)]
        lists: Lists,
    },
    /// Add an agent below you, or yourself
    Add { group: String, name: Option<String> },
    /// Take an agent out, or yourself
    Remove { group: String, name: Option<String> },
    /// Change a group's rules
    Rules {
        group: String,
        #[command(flatten)]
        lists: Lists,
    },
    /// Delete a group
    Drop { group: String },
    /// Keep a group for good, and let it reach across trees
    Pin { group: String },
    /// Undo that
    Unpin { group: String },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Admin {
    #[command(subcommand)]
    action: Option<AdminAction>,
}

#[derive(Debug, clap::Subcommand)]
enum AdminAction {
    /// List the admins
    #[command(alias = "ls")]
    List,
    /// Make an agent an admin
    Grant(Office),
    /// Take that back
    Revoke(Office),
}

#[derive(Debug, clap::Args)]
struct Office {
    name: String,
    /// Over the tree that this agent is in
    #[arg(long, value_name = "ROOT", required_unless_present = "group", conflicts_with = "group")]
    tree: Option<String>,
    /// Over this group's members
    #[arg(long)]
    group: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Policy {
    /// Check this file, and leave the broker alone
    #[arg(long, value_name = "FILE")]
    check: Option<PathBuf>,
}

fn print_groups(result: Value) -> Result<()> {
    if let Some(name) = result.get("dropped") {
        return say(format!("Dropped the group {}.", word(name)));
    }
    let groups: Vec<GroupView> = serde_json::from_value(
        result.get("groups").cloned().unwrap_or_else(|| json!([result["group"]])),
    )?;
    let row = |group: GroupView| {
        let rules = group.rules.into_iter().map(|(dir, list)| format!("{dir}: {}", listed(list)));
        let members = listed(group.members.iter().map(|it| name(it).into()).collect());
        let title = if group.pinned { format!("{} (pinned)", group.name) } else { group.name };
        [title, name(&group.owner).into(), members, Vec::from_iter(rules).join("; ")]
            .map(|it| skep_protocol::text::one_line(&it, 4000))
    };
    print::columns(["GROUP", "OWNER", "MEMBERS", "RULES"], groups.into_iter().map(row))
}

impl Act for Group {
    fn act(self, relay: &mut Session) -> Result<Exit> {
        let on = |action: &str, group: String| json!({ "action": action, "name": group });
        let params = match self.action.unwrap_or(GroupAction::List) {
            GroupAction::List => json!({ "action": "ls" }),
            GroupAction::Show { group } => on("show", group),
            GroupAction::Create { group, lists } => lists.added_to(on("create", group)),
            GroupAction::Add { group, name } => {
                json!({ "action": "add", "name": group, "endpoint": name })
            }
            GroupAction::Remove { group, name } => {
                json!({ "action": "remove", "name": group, "endpoint": name })
            }
            GroupAction::Rules { group, lists } => lists.added_to(on("rules", group)),
            GroupAction::Drop { group } => on("drop", group),
            GroupAction::Pin { group } => on("pin", group),
            GroupAction::Unpin { group } => on("unpin", group),
        };
        relay.show("group", params, print_groups)
    }
}

impl Act for Admin {
    fn act(self, relay: &mut Session) -> Result<Exit> {
        let change = |action: &str, it: Office| json!({ "action": action, "subject": it.name, "tree": it.tree, "group": it.group });
        let params = match self.action.unwrap_or(AdminAction::List) {
            AdminAction::List => json!({ "action": "ls" }),
            AdminAction::Grant(office) => change("grant", office),
            AdminAction::Revoke(office) => change("revoke", office),
        };
        relay.show("admin", params, |result: Value| {
            let over = |it: &Value| {
                it.get("tree").map_or_else(
                    || format!("the group {}", word(&it["group"])),
                    |root| format!("the tree of {}", word(root)),
                )
            };
            print::table(
                ["ADMIN", "OVER"],
                result["admins"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|it| [word(&it["subject"]), over(it)]),
            )
        })
    }
}

impl Act for Policy {
    fn act(self, relay: &mut Session) -> Result<Exit> {
        if let Some(file) = self.check {
            let shown = file.display();
            skep_relay::Policy::check(&disk::load_document(&file)?)
                .map_err(|why| usage(format!("{shown}: {why}")))?;
            return relay.tell(json!({ "valid": true }), |_: Value| {
                say(format!("{shown} is a valid policy."))
            });
        }
        let result: Value = relay.call("policy", json!({}))?;
        let (file, is_broken) = (word(&result["file"]), result["state"] == "error");
        relay.tell(result, |result: Value| match result["state"].as_str() {
            Some("open") => say(format!("The policy is open: there is no {file}.")),
            Some("error") => {
                say(format!("Nothing is sent until {file} is mended: {}", word(&result["error"])))
            }
            _ if result["policy"].is_null() => {
                say(format!("{file} is in force. Only the human reads it."))
            }
            _ => say(format!("{file} is in force:")).and_then(|()| print::value(&result["policy"])),
        })?;
        Ok(if is_broken { Exit::Failed } else { Exit::Success })
    }
}
