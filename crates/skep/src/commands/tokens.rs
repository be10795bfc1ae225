//! `skep tokens`.

use anyhow::Result;
use jiff::Timestamp;
use skep_home::usage;
use skep_protocol::{Key, value};
use skep_server::tokens;
use skep_store::{Role, Token};
use skep_swarm::{Period, unknown};

use crate::{print, style};

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Make a token, and print it. Only its hash is kept
    Create {
        /// Who or what it is for
        name: Key,
        /// admin: everything; submit: start runs and send events; approve: answer questions; read: look; worker: take the tasks of each --agent
        #[arg(long = "role", value_name = "ROLE", required = true, value_delimiter = ',', value_parser = role)]
        roles: Vec<Role>,
        /// A remote agent whose tasks a worker may take
        #[arg(long = "agent", value_name = "NAME", value_delimiter = ',', value_parser = agent)]
        agents: Vec<String>,
        /// Let it end after this time, such as 90d
        #[arg(long, value_name = "TIME")]
        expires: Option<Period>,
    },
    /// List the tokens
    List {
        /// Print a JSON list
        #[arg(long)]
        json: bool,
    },
    /// End a token at once
    Revoke { name: String },
}

fn role(name: &str) -> Result<Role, &'static str> {
    let role = serde_json::from_value(name.into()).ok().filter(|role| *role != Role::Terminal);
    role.ok_or("it is admin, submit, approve, read or worker")
}

fn agent(name: &str) -> Result<String, &'static str> {
    let rule = "name each agent in full: up to 64 letters, digits, `_` and `-`";
    skep_swarm::is_plain_name(name).then(|| name.into()).ok_or(rule)
}

impl Command {
    pub(super) async fn execute(self) -> Result<()> {
        skep_access::require_person("managing tokens")?;
        let store = skep_home::store()?;
        match self {
            Self::Create { name, roles, agents, expires } => {
                if roles.contains(&Role::Worker) == agents.is_empty() {
                    return Err(usage("--role worker and --agent NAME go together"));
                }
                let (secret, created) = (tokens::fresh(), Timestamp::now());
                let token = Token {
                    name: name.to_string(),
                    roles,
                    agents,
                    created,
                    expires: expires.map(|period| created + period.0),
                };
                if !store.add_token(token, tokens::hash(&secret)).await? {
                    return Err(usage(format!(
                        "there is a token `{name}`; revoke it, or choose another name"
                    )));
                }
                print::note("This is the only time that it is shown.");
                print::line(secret)
            }
            Self::List { json: true } => print::json(&store.tokens(None).await?),
            Self::List { json: false } => list(store.tokens(None).await?),
            Self::Revoke { name } if store.revoke_token(&name).await? => {
                print::text(&format!("Revoked {name}."))
            }
            Self::Revoke { name } => Err(usage(unknown(
                "token",
                &name,
                store.tokens(None).await?.iter().map(|token| &token.name),
            ))),
        }
    }
}

fn list(tokens: Vec<Token>) -> Result<()> {
    if tokens.is_empty() {
        print::note("No tokens. Make one with `skep tokens create NAME --role ROLE`.");
        return Ok(());
    }
    let row = |Token { name, roles, agents, created, expires }| {
        let roles = Vec::from_iter(roles.iter().map(|role| match role {
            Role::Worker => format!("worker of {}", agents.join(" and ")),
            role => value::as_text(&value::json(role)),
        }));
        [name, roles.join(", "), style::time(created), expires.map_or("never".into(), style::time)]
    };
    print::table(["NAME", "ROLES", "MADE", "EXPIRES"], tokens.into_iter().map(row))
}
