//! `skep doctor`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::json;
use skep_access::RelaySession;
use skep_agents::Roster;
use skep_harness::doctor::{self, Finding, Verdict};
use skep_home::{disk, usage};
use skep_protocol::scp::methods::{PolicyState, ShowPolicy};
use skep_protocol::text;
use skep_swarm::{Bundle, ModelChoice, Reach, Swarm, unknown};

use super::hooks::Harnesses;
use crate::exit::Exit;
use crate::style::{BAD, GOOD, HEED, STRONG};
use crate::{block_on, print};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    harnesses: Harnesses,
    /// Try a model instead, with four short requests: one of the swarm's, or provider/name
    #[arg(long, value_name = "NAME", conflicts_with = "harness")]
    model: Option<String>,
    /// The server for --model provider/name
    #[arg(long, value_name = "URL", requires = "model")]
    base_url: Option<String>,
    /// The swarm that declares the model [default: the one here, if any]
    #[arg(long, value_name = "PATH", requires = "model")]
    swarm: Option<PathBuf>,
}

/// What was found, under the name of what was examined.
type Group = (String, Vec<Finding>);

impl Args {
    pub(super) fn execute(self) -> Result<Exit> {
        let groups = match &self.model {
            Some(name) => vec![(name.clone(), block_on(self.try_model(name))?)],
            None => self.examine_harnesses()?,
        };
        let mut findings = groups.iter().flat_map(|(_, findings)| findings);
        let is_sound = findings.all(|finding| finding.verdict != Verdict::Fault);
        if self.harnesses.json {
            let groups =
                groups.iter().map(|(name, findings)| json!({ "name": name, "findings": findings }));
            print::json(&json!({ "sound": is_sound, "parts": Vec::from_iter(groups) }))?;
        } else {
            groups.iter().try_for_each(show)?;
        }
        Ok(if is_sound { Exit::Success } else { Exit::Failed })
    }

    fn examine_harnesses(&self) -> Result<Vec<Group>> {
        let (state, mut groups) = (skep_home::folder()?, vec![("skep".into(), examine_relay())]);
        match self.harnesses.sites(false) {
            Ok(sites) => groups.extend(
                sites.iter().map(|site| (site.harness.title.into(), doctor::examine(site, &state))),
            ),
            Err(why) => groups[0].1.push(Finding::fault(why)),
        }
        Ok(groups)
    }

    async fn try_model(&self, name: &str) -> Result<Vec<Finding>> {
        let (bundle, name) = self.declaration_of(name)?;
        let host = crate::runtime::for_command(false)?.host.clone();
        let findings = skep_agents::try_model(&Roster::new(host.clone(), bundle), name).await;
        host.close().await;
        Ok(findings)
    }

    /// A swarm that has the model, and the model's name there.
    fn declaration_of<'a>(&self, name: &'a str) -> Result<(Arc<Bundle>, &'a str)> {
        let here = Some(Path::new(".")).filter(|here| disk::has_swarm(here));
        let path = self.swarm.as_deref().or(here);
        let mut choice = match name.parse::<ModelChoice>() {
            Ok(choice) => choice,
            Err(why) => {
                let Some(path) = path.filter(|_| !name.contains('/') && self.base_url.is_none())
                else {
                    return Err(usage(format!("--model {name}: {why}")));
                };
                let bundle = disk::load_swarm(path, None)?;
                let models = &bundle.main().models;
                ensure!(models.contains_key(name), usage(unknown("model", name, models.keys())));
                return Ok((bundle, name));
            }
        };
        // A swarm's own model may have the name of a harness.
        let own = path.and_then(|path| disk::load_swarm(path, None).ok());
        if let Some(bundle) = own.filter(|bundle| bundle.main().models.contains_key(name)) {
            return Ok((bundle, name));
        }
        choice.base_url.clone_from(&self.base_url);
        let bundle = match path {
            Some(path) => disk::load_swarm(path, Some(choice))?,
            None => Bundle::load(
                "--model".as_ref(),
                &skep_swarm::OneText("{}"),
                Some(choice),
                Reach::Named,
            )?
            .into(),
        };
        Ok((bundle, Swarm::DEFAULT_MODEL))
    }
}

fn show((name, findings): &Group) -> Result<()> {
    print::line(format_args!("{STRONG}{}{STRONG:#}", text::printable(name)))?;
    for Finding { verdict, text } in findings {
        let (style, mark) = match verdict {
            Verdict::Sound => (GOOD, '✓'),
            Verdict::Limit => (HEED, '!'),
            Verdict::Fault => (BAD, '✗'),
        };
        print::line(format_args!("  {style}{mark}{style:#} {}", text::printable(text)))?;
    }
    Ok(())
}

fn examine_relay() -> Vec<Finding> {
    let greet = || {
        let mut relay = RelaySession::observing()?;

        ensure!(
            relay.call(ShowPolicy {})?.status.state != PolicyState::Error,
            "nothing is sent until the policy is mended; `skep policy` says why"
        );
        anyhow::Ok(format!("a broker answers at {}", relay.dir.socket.display()))
    };
    let store = skep_access::runs()
        .and_then(|_| Ok(format!("runs and context are kept in {}", skep_home::store_name()?)));
    let finding = |outcome: Result<String>| {
        outcome.map_or_else(|why| Finding::fault(format!("{why:#}")), Finding::sound)
    };
    vec![finding(greet()), finding(store)]
}
