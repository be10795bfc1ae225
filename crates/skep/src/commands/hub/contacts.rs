//! `skep contacts`. It only narrows: whatever widens takes a person in the hub's console.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use skep_hub::Account;
use skep_protocol::text;
use skep_protocol::value::without_nulls;
use skep_relay::hub_url;

use super::linked;
use crate::exit::usage;
use crate::print;
use crate::relay::word;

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

fn spell(entry: &Value) -> String {
    match (word(&entry["sel"]).strip_prefix("ep:"), &*word(&entry["machine"])) {
        (Some(agent), _) => agent.into(),
        (None, "*") => "roots".into(),
        (None, machine) => format!("{machine}/roots"),
    }
}

fn entries(contact: &Value) -> impl Iterator<Item = &Value> {
    contact["allow"].as_array().into_iter().flatten()
}

async fn list(hub: &Account) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(hub.call("contacts", json!({})).await?["contacts"].take())?)
}

async fn find(hub: &Account, account: &str) -> Result<Value> {
    let all = list(hub).await?;
    let unknown = || {
        skep_swarm::unknown("contact", account, all.iter().map(|contact| word(&contact["account"])))
    };
    all.iter()
        .find(|contact| contact["account"] == account)
        .cloned()
        .ok_or_else(|| usage(unknown()))
}

impl Narrow {
    async fn params(self, hub: &Account) -> Result<Value> {
        let mut contact = find(hub, &self.account).await?;
        let entry = |name: &String| {
            let missing = || skep_swarm::unknown("entry", name, entries(&contact).map(spell));
            entries(&contact)
                .find(|entry| spell(entry) == *name)
                .cloned()
                .ok_or_else(|| usage(missing()))
        };
        let remove = self.remove.iter().map(entry).collect::<Result<Vec<_>>>()?;
        for (name, value) in [
            ("per_minute", self.per_minute),
            ("per_hour", self.per_hour),
            ("per_day", self.per_day),
        ] {
            if let Some(value) = value {
                contact["limits"][name] = value.into();
            }
        }
        Ok(without_nulls(
            json!({ "account": self.account, "remove": remove, "direction": self.direction, "limits": contact["limits"] }),
        ))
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
        let (method, params, done) = match self.action.unwrap_or(Action::List) {
            Action::List if self.json => {
                return print::json(&json!({ "contacts": list(&hub).await? }));
            }
            Action::List => return print_list(&list(&hub).await?),
            Action::Invite { url } => {
                return to_console(&[("invite", &hub_url(&url).map_err(usage)?)]);
            }
            Action::Accept(Named { account }) => {
                let is_inviting = find(&hub, &account).await?["state"] == "pending_in";
                ensure!(is_inviting, usage(format!("`{account}` has no invitation waiting")));
                return to_console(&[("account", &account)]);
            }
            Action::Decline(Named { account }) => {
                ("contact_decline", json!({ "account": account }), "Declined.")
            }
            Action::Revoke(Named { account }) => (
                "contact_revoke",
                json!({ "account": account }),
                "Revoked. Nothing more passes either way.",
            ),
            Action::Block(Named { account }) => (
                "contact_block",
                json!({ "account": account }),
                "Blocked for good. Its invitations are dropped from now on.",
            ),
            Action::Narrow(narrow) => ("contact_update", narrow.params(&hub).await?, "Narrowed."),
        };
        let result = hub.call(method, params).await?;
        if self.json { print::json(&result) } else { print::line(done) }
    }
}

fn print_list(contacts: &[Value]) -> Result<()> {
    if contacts.is_empty() {
        print::note("There are none. `skep contacts invite URL` invites another person's hub.");
        return Ok(());
    }
    let row = |contact: &Value| {
        let state = match &*word(&contact["state"]) {
            "pending_in" => "invites you".into(),
            "pending_out" => "invited".into(),
            state => state.to_owned(),
        };
        let allowed = Vec::from_iter(entries(contact).map(spell)).join(", ");
        let rates = format!(
            "{}/min, {}/h, {}/day",
            contact["rates"][0], contact["rates"][1], contact["rates"][2]
        );
        [
            word(&contact["account"]),
            state,
            word(&contact["direction"]),
            allowed,
            rates,
            word(&contact["url"]),
        ]
        .map(|cell| text::one_line(&cell, 200))
    };
    print::table(
        ["ACCOUNT", "STATE", "DIRECTION", "ALLOWED", "LIMITS", "HUB"],
        contacts.iter().map(row),
    )
}
