//! What the environment decides: where the store is, and who is asking.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use serde_json::Value;
use skep_agents::{AGENT_VARIABLE, Environment, Host, Serving, Stores};
use skep_engine::{Run, Runs};
use skep_protocol::text;
use skep_relay_client::RelayDir;
use skep_runtime::Runtime;
use skep_store::postgres::Address;
use skep_store::{Postgres, Sqlite, Store};
use skep_swarm::{Embeddings, Period, Problems};
use skep_workspace::ledger;

use crate::exit::usage;
use crate::style::FAINT;
use crate::{print, relay};

const DEFAULT_LEASE: Duration = Duration::from_secs(15);
const SHORTEST_LEASE: Duration = Duration::from_millis(100);

fn variable(name: &str) -> Option<std::ffi::OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

pub(crate) fn folder() -> Result<PathBuf> {
    if let Some(home) = variable("SKEP_HOME") {
        return Ok(home.into());
    }
    let folders =
        etcetera::choose_base_strategy().context("there is no home folder; set SKEP_HOME")?;
    Ok(folders.state_dir().unwrap_or_else(|| folders.data_dir()).join("skep"))
}

/// Where a file of the user's settings is, whether or not it exists.
pub(crate) fn config(name: &str) -> Option<PathBuf> {
    Some(etcetera::choose_base_strategy().ok()?.config_dir().join("skep").join(name))
}

fn lease() -> Result<Duration> {
    let Some(text) = variable("SKEP_LEASE") else { return Ok(DEFAULT_LEASE) };
    let Period(lease) =
        text.to_string_lossy().parse().map_err(|why| usage(format!("SKEP_LEASE: {why}")))?;
    if lease < SHORTEST_LEASE {
        return Err(usage(format!("SKEP_LEASE is at least {}", Period(SHORTEST_LEASE))));
    }
    Ok(lease)
}

pub(crate) fn runs() -> Result<Runs> {
    Ok(Runs::new(store()?.into()))
}

/// Where the store is, if it is not under [`folder`].
pub(crate) fn database() -> Result<Option<Address>> {
    let Some(url) = variable("SKEP_STORE") else { return Ok(None) };
    let url = url.to_string_lossy();
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.trim().starts_with(scheme)) {
        return Err(usage(
            "SKEP_STORE is not postgres://USER:PASSWORD@HOST/DATABASE; unset it for the SQLite store under SKEP_HOME",
        ));
    }
    url.trim().parse().map(Some).map_err(|why| usage(format!("SKEP_STORE {why}")))
}

pub(crate) fn store() -> Result<Box<dyn Store>> {
    open(database()?)
}

/// A hook does not wait for a database that is out of reach.
pub(crate) fn store_for_hook() -> Result<Box<dyn Store>> {
    open(database()?.map(|address| address.with_patience(Duration::from_secs(1))))
}

fn open(database: Option<Address>) -> Result<Box<dyn Store>> {
    Ok(match database {
        Some(address) => Box::new(Postgres::open(address, lease()?)?),
        None => Box::new(Sqlite::open(&folder()?, lease()?)?),
    })
}

/// The store's address or folder, for a person to read.
pub(crate) fn store_name() -> Result<String> {
    Ok(match database()? {
        Some(address) => address.to_string(),
        None => folder()?.display().to_string(),
    })
}

/// Reads the setting in [`embeddings_file`]. Its `is_external` is the user's own word. A stored
/// `external` counts only if it is true, since it was false whenever the user had said nothing.
pub(crate) fn read_embeddings(mut setting: Value, folder: &Path) -> Result<Embeddings, Problems> {
    if let Some(fields) = setting.as_object_mut() {
        let stored = fields.remove("external").filter(|external| *external == true);
        let said = fields.remove("is_external").or(stored);
        fields.extend(said.map(|external| ("external".to_owned(), external)));
    }
    Embeddings::read(&setting, folder)
}

/// Holds the user's choice of embeddings.
pub(crate) fn embeddings_file() -> Result<PathBuf> {
    Ok(folder()?.join("embeddings.json"))
}

/// Where a fetched embedding model is kept.
pub(crate) fn models() -> Result<PathBuf> {
    Ok(folder()?.join("models"))
}

/// Where the copies of added repositories are kept.
pub(crate) fn plugins() -> Result<PathBuf> {
    Ok(std::path::absolute(folder()?.join("plugins"))?)
}

/// The store's folder, the settings', and the relay's, which has the login to a hub. The usual
/// folders count too where a variable names others, since the user's other commands may use them.
fn state_folders() -> Result<Vec<PathBuf>> {
    let mut folders = Vec::from_iter([folder()?].into_iter().chain(config("")));
    if let Ok(relay) = RelayDir::from_environment() {
        folders.extend(relay.socket.parent().map(Into::into));
        folders.push(relay.path);
    }
    if let Some(home) = env::home_dir() {
        let usual = [".local/state/skep", ".local/state/scp", ".config/skep"];
        folders.extend(usual.map(|name| home.join(name)).into_iter().filter(|path| path.exists()));
    }
    Ok(folders)
}

pub(crate) fn stores(runs: &Runs) -> Result<Stores> {
    let (folder, file) = (folder()?, embeddings_file()?);
    let setting = ledger::read::<Option<Value>>(&file)?.map(|json| read_embeddings(json, &folder));
    let embeddings =
        setting.transpose().map_err(|why| usage(format!("{}: {why}", file.display())))?;
    Ok(Stores {
        store: runs.shared_store(),
        embeddings: embeddings.unwrap_or_default(),
        models: models()?,
        state: state_folders()?,
        plugins: plugins()?,
        locks: std::path::absolute(folder.join("locks"))?,
    })
}

/// With `verbose`, what agents write to standard error is passed on.
pub(crate) fn runtime(verbose: bool) -> Result<Arc<Runtime>> {
    runtime_on(&runs()?, verbose, None)
}

pub(crate) fn runtime_on(
    runs: &Runs,
    verbose: bool,
    serving: Option<Serving>,
) -> Result<Arc<Runtime>> {
    let binary = env::current_exe().context("cannot find skep's own binary")?;
    let mut host = Host::new(Environment::current(), binary, stores(runs)?, serving);
    if verbose && host.is_serving() {
        host.log = Some(|agent, line| tracing::info!("{agent} | {line}"));
    } else if verbose {
        host.withholds_private = relay::is_below_agent()?;
        host.log = Some(|agent, line| {
            print::note(format_args!("{FAINT}{agent} |{FAINT:#} {}", text::printable(line)));
        });
    }
    Ok(Runtime::new(host.into()))
}

pub(crate) fn refuse_task(what: &str) -> Result<()> {
    if variable(AGENT_VARIABLE).is_some() || skep_agents::is_below_keeper() {
        return Err(usage(format!("{what} does not work from inside a task")));
    }
    Ok(())
}

/// Whether a run has to be kept from whoever reads this process's output. A coding agent's shell is
/// shown nothing private, since its model is not skep's to choose.
pub(crate) fn withholds(run: &Run) -> Result<bool> {
    static IS_BELOW_AGENT: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    if !run.has_private_data() {
        return Ok(false);
    }
    let is_below_agent = IS_BELOW_AGENT.get().copied().map_or_else(relay::is_below_agent, Ok)?;
    Ok(*IS_BELOW_AGENT.get_or_init(|| is_below_agent))
}

/// Refuses to do for an agent what only a person may do.
pub(crate) fn require_person(what: &str) -> Result<()> {
    refuse_task(what)?;
    if relay::is_below_agent()? {
        return Err(usage(format!("{what} takes a person, and this process runs below an agent")));
    }
    Ok(())
}
