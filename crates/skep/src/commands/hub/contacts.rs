//! `skep contacts`. It only narrows: whatever widens takes a person in the hub's console.

use anyhow::{Result, ensure};
use serde_json::json;
use skep_home::usage;
use skep_hub::Account;
use skep_protocol::text;
use skep_relay::hub_url;
use skep_relay::methods::{
    Allow, BlockContact, ContactState, ContactView, DeclineContact, ListContacts, Rates,
    RevokeContact, UpdateContact,
};

use super::linked;
use crate::print;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Inviting, accepting and every other widening are done in the hub's console. \
    `skep list --contacts` shows whom your agents can reach."
)]
pub(in crate::commands) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List them
    #[command(alias = "ls")]
    List,
    /// Print the link at which you invite another person's hub
    Invite {
        /// Such as https://hub.example
        url: String,
    },
    /// Print the link at which you accept an invitation
    Accept(Named),
    /// Turn an invitation down, without a word to its sender
    Decline(Named),
    /// End a contact, for both sides
    Revoke(Named),
    /// End it, and drop its invitations for good
    Block(Named),
    /// Take entries off a contact's allowlist, or lower its direction or limits
    Narrow(Narrow),
}

#[derive(Debug, clap::Args)]
struct Named {
    /// As `skep contacts` lists it
    account: String,
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
struct Narrow {
    /// As `skep contacts` lists it
    account: String,
    /// An entry as the list shows it: roots, MACHINE/roots or MACHINE/NAME
    #[arg(long, value_name = "ENTRY", group = "change")]
    remove: Vec<String>,
    /// Only they write (in), or only you do (out)
    #[arg(long, value_parser = ["in", "out", "both"], group = "change")]
    direction: Option<String>,
    /// Messages between two agents in a minute
    #[arg(long, value_name = "N", group = "change")]
    per_minute: Option<u64>,
    /// The same, in an hour
    #[arg(long, value_name = "N", group = "change")]
    per_hour: Option<u64>,
    /// All messages, each way, in a day
    #[arg(long, value_name = "N", group = "change")]
    per_day: Option<u64>,
}

fn spell(entry: &Allow) -> String {
    match (entry.sel.strip_prefix("ep:"), &*entry.machine) {
        (Some(agent), _) => agent.into(),
        (None, "*") => "roots".into(),
        (None, machine) => format!("{machine}/roots"),
    }
}

async fn find(hub: &Account, account: &str) -> Result<ContactView> {
    let mut all = hub.call(ListContacts {}).await?.contacts;
    let found = all.iter().position(|contact| contact.account == account);
    let names = all.iter().map(|contact| &contact.account);
    let at = found.ok_or_else(|| usage(skep_swarm::unknown("contact", account, names)))?;
    Ok(all.swap_remove(at))
}

impl Narrow {
    async fn update(self, hub: &Account) -> Result<UpdateContact> {
        let ContactView { account, allow, limits, .. } = find(hub, &self.account).await?;
        let entry = |name: &String| {
            let missing = || usage(skep_swarm::unknown("entry", name, allow.iter().map(spell)));
            allow.iter().find(|entry| spell(entry) == *name).cloned().ok_or_else(missing)
        };
        let remove = self.remove.iter().map(entry).collect::<Result<_>>()?;
        let direction = serde_json::from_value(self.direction.into())?;
        let limits = Some(Rates {
            per_minute: self.per_minute.or(limits.per_minute),
            per_hour: self.per_hour.or(limits.per_hour),
            per_day: self.per_day.or(limits.per_day),
        });
        Ok(UpdateContact { account, remove, direction, limits, ..UpdateContact::default() })
    }
}

impl Args {
    pub(super) async fn execute(self) -> Result<()> {
        let (login, hub) = linked()?;
        let to_console = |query: &[(&str, &str)]| {
            let query =
                url::form_urlencoded::Serializer::new(String::new()).extend_pairs(query).finish();
            let link = format!("{}/#/contacts?{query}", login.url);
            print::note("This takes a person. Confirm it in the hub's console:");
            if self.json { print::json(&json!({ "link": link })) } else { print::line(link) }
        };
        let (result, done) = match self.action.unwrap_or(Action::List) {
            Action::List if self.json => return print::json(&hub.call(ListContacts {}).await?),
            Action::List => return print_list(hub.call(ListContacts {}).await?.contacts),
            Action::Invite { url } => {
                return to_console(&[("invite", &hub_url(&url).map_err(usage)?)]);
            }
            Action::Accept(Named { account }) => {
                let is_inviting = find(&hub, &account).await?.state == ContactState::PendingIn;
                ensure!(is_inviting, usage(format!("`{account}` has no invitation waiting")));
                return to_console(&[("account", &account)]);
            }
            Action::Decline(Named { account }) => {
                (json!(hub.call(DeclineContact { account }).await?), "Declined.")
            }
            Action::Revoke(Named { account }) => (
                json!(hub.call(RevokeContact { account }).await?),
                "Revoked. Nothing more passes either way.",
            ),
            Action::Block(Named { account }) => (
                json!(hub.call(BlockContact { account }).await?),
                "Blocked for good. Its invitations are dropped from now on.",
            ),
            Action::Narrow(narrow) => {
                (json!(hub.call(narrow.update(&hub).await?).await?), "Narrowed.")
            }
        };
        if self.json { print::json(&result) } else { print::line(done) }
    }
}

fn print_list(contacts: Vec<ContactView>) -> Result<()> {
    if contacts.is_empty() {
        print::note("There are none. `skep contacts invite URL` invites another person's hub.");
        return Ok(());
    }
    let row = |contact: ContactView| {
        let state = match contact.state {
            ContactState::PendingIn => "invites you".into(),
            ContactState::PendingOut => "invited".into(),
            state => state.to_string(),
        };
        let allowed = Vec::from_iter(contact.allow.iter().map(spell)).join(", ");
        let [minute, hour, day] = contact.rates.unwrap_or_default();
        let rates = format!("{minute}/min, {hour}/h, {day}/day");
        [contact.account, state, contact.direction.to_string(), allowed, rates, contact.url]
            .map(|cell| text::one_line(&cell, 200))
    };
    let heading = ["ACCOUNT", "STATE", "DIRECTION", "ALLOWED", "LIMITS", "HUB"];
    print::table(heading, contacts.into_iter().map(row))
}
