//! The agents of one bundle, behind one interface.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use futures::future::join_all;
use skep_harness::Harness;
use skep_memory::Library;
use skep_models::{Client, Settings};
use skep_protocol::fabric::Manifest;
use skep_protocol::{Failure, Target};
use skep_swarm::file::Backend;
use skep_swarm::{Agent, AgentKind, Bundle, Swarm, unknown};
use skep_workspace::Workspace;

use crate::admission::Limits;
use crate::command::Command;
use crate::harness::CodingAgentPerformer;
use crate::host::lock;
use crate::mcp::Mcp;
use crate::memory::Memory;
use crate::model::{ModelAccess, ModelAgent};
use crate::performer::{Declaration, Performer};
use crate::worker::{Pool, Remote};
use crate::{Chat, Host, Mask, Offer, Post};

/// The machine is searched for an agent's program at most once in this time.
const LACK_PERIOD: Duration = Duration::from_secs(2);

/// Carries out the tasks of a bundle's agents. Nothing starts before it is needed.
pub struct Roster {
    pub(crate) host: Arc<Host>,
    pub(crate) mask: Arc<Mask>,
    /// Whether servers are asked for their tools even if those are known.
    pub asks_afresh: bool,
    bundle: Arc<Bundle>,
    /// They are found by the swarm's position and the agent's name. A child swarm has none: the
    /// scheduler runs it.
    pub(crate) performers: Vec<HashMap<String, Box<dyn Performer>>>,
    /// They are found by the swarm's position and the agent's name.
    pub(crate) limits: Vec<HashMap<String, Limits>>,
    models: Mutex<HashMap<(usize, String), Arc<Chat>>>,
    /// There is one at each swarm's position.
    libraries: Vec<OnceLock<Library>>,
    /// Likewise. Finding one starts git.
    projects: Vec<OnceLock<String>>,
    /// It holds what the machine lacks, and when that was looked for.
    lack: Mutex<Option<(Instant, Option<String>)>>,
}

impl Roster {
    pub fn new(host: Arc<Host>, bundle: Arc<Bundle>) -> Self {
        let performers = |swarm: &Swarm| {
            let agents = swarm.agents.values();
            agents.filter_map(|agent| Some((agent.name.clone(), performer(agent)?))).collect()
        };
        let limits = |swarm: &Swarm| {
            let of = |agent| Limits::new(&swarm.name, agent, &host.stores.store);
            swarm.agents.values().map(|agent| (agent.name.clone(), of(agent))).collect()
        };
        Self {
            limits: bundle.swarms().iter().map(limits).collect(),
            mask: host.environment.mask(&bundle).into(),
            host,
            asks_afresh: false,
            performers: bundle.swarms().iter().map(performers).collect(),
            libraries: bundle.swarms().iter().map(|_| OnceLock::new()).collect(),
            projects: bundle.swarms().iter().map(|_| OnceLock::new()).collect(),
            bundle,
            models: Mutex::default(),
            lack: Mutex::default(),
        }
    }

    pub fn bundle(&self) -> &Arc<Bundle> {
        &self.bundle
    }

    /// The space of the repository, or else the folder, that a swarm is in.
    pub fn project(&self, swarm: usize) -> &str {
        let folder = &self.bundle.swarms()[swarm].folder;
        self.projects[swarm].get_or_init(|| Workspace::around(folder).space())
    }

    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    /// What its agents need, and this machine does not have.
    pub fn lacks(&self) -> Option<String> {
        let mut known = lock(&self.lack);
        known.take_if(|(at, _)| at.elapsed() > LACK_PERIOD);
        let look = || (Instant::now(), crate::lacks(&self.bundle, &self.host.environment));
        known.get_or_insert_with(look).1.clone()
    }

    /// Long-term memory, with a swarm's embeddings.
    pub fn library(&self, swarm: usize) -> &Library {
        let own = self.bundle.swarms()[swarm].embeddings.as_ref();
        self.libraries[swarm].get_or_init(|| self.host.stores.library(own))
    }

    /// Long-term memory, with the main swarm's embeddings.
    pub fn main_library(&self) -> &Library {
        self.library(self.bundle.main_index())
    }

    pub(crate) fn declaration(&self, at: usize, name: &str) -> Result<Declaration<'_>, Failure> {
        let swarm = &self.bundle.swarms()[at];
        let missing = || Failure::lasting(unknown("agent", name, swarm.agents.keys()));
        let agent = swarm.agents.get(name).ok_or_else(missing)?;
        Ok(Declaration { roster: self, swarm: at, agent, folder: swarm.folder_of(agent) })
    }

    /// The remote agents that a worker fits, among those that it `may_fill`.
    pub fn posts(&self, worker: &Manifest, may_fill: impl Fn(&str) -> bool) -> Vec<Post> {
        let has = |tag: &String| worker.tags.iter().any(|own| own.as_str() == tag);
        let fits = |agent: &Agent| match &agent.kind {
            AgentKind::Remote { tags, .. } if tags.is_empty() => agent.name == worker.name.as_str(),
            AgentKind::Remote { tags, .. } => tags.iter().all(has),
            _ => false,
        };
        let swarms = self.bundle.swarms().iter();
        let agents =
            swarms.flat_map(|swarm| swarm.agents.values().map(move |agent| (swarm, agent)));
        let filled = agents.filter(|(_, agent)| fits(agent) && may_fill(&agent.name));
        filled.map(|(swarm, agent)| Post::new(&swarm.name, agent, &self.mask)).collect()
    }

    /// What `target` covers: an agent, one tool of a server, or all of a server's tools.
    pub async fn offers(&self, swarm: usize, target: &Target) -> Result<Vec<Offer>, Failure> {
        let declaration = self.declaration(swarm, &target.agent)?;
        if let Some(performer) = self.performers[swarm].get(&target.agent)
            && let Some(tools) = performer.tools(declaration).await?
        {
            return crate::mcp::select(&tools, target);
        }
        let child = match declaration.agent.kind {
            AgentKind::Swarm(child) => Some(&self.bundle.swarms()[child]),
            _ => None,
        };
        let json = |schema: &Option<skep_swarm::Schema>| schema.as_ref().map(|s| s.json().clone());
        Ok(vec![Offer {
            target: target.clone(),
            description: declaration
                .agent
                .description
                .clone()
                .or_else(|| child?.description.clone()),
            input_schema: json(&declaration.agent.input_schema)
                .or_else(|| Some(child?.inputs.json_schema())),
            output_schema: json(&declaration.agent.output_schema),
        }])
    }

    /// The client for one of a swarm's models, which all of its tasks share.
    pub fn model(&self, swarm: usize, name: &str) -> Result<Arc<Chat>, Failure> {
        let mut clients = lock(&self.models);
        if let Some(client) = clients.get(&(swarm, name.to_owned())) {
            return Ok(client.clone());
        }
        let models = &self.bundle.swarms()[swarm].models;
        let model = models
            .get(name)
            .ok_or_else(|| Failure::lasting(unknown("model", name, models.keys())))?;
        let environment = &self.host.environment;
        let key = model.key_env.as_ref().map(|variable| {
            let key = environment.get(variable).map(str::trim).filter(|key| !key.is_empty());
            let unset =
                || format!("the model `{name}` needs its key in {variable}, which is not set");
            key.map(str::to_owned).ok_or_else(|| Failure::lasting(unset()))
        });
        let render = |text: &Option<_>| {
            text.as_ref().map(|template| environment.render(template, None)).transpose()
        };
        let access = match model.provider {
            Backend::Api(provider) => ModelAccess::api(Client::new(Settings {
                effort: None,
                provider,
                name: render(&model.name)?.unwrap_or_default(),
                base_url: render(&model.base_url)?,
                key: key.transpose()?,
                temperature: model.temperature,
                max_tokens: model.max_tokens,
            })?),
            Backend::Harness(harness) => {
                let harness =
                    Harness::named(harness).ok_or_else(|| Failure::lasting("no such harness"))?;
                let (host, mask) = (self.host.clone(), self.mask.clone());
                ModelAccess::Harness { harness, model: render(&model.name)?, host, mask }
            }
        };
        let client = Arc::new(Chat { access, budget: model.budget });
        clients.insert((swarm, name.to_owned()), client.clone());
        Ok(client)
    }

    /// Clears away what the tasks of a run that has been let go of have left.
    pub async fn tidy_after(&self, run: &skep_store::RunId) {
        join_all(
            self.performers
                .iter()
                .flat_map(HashMap::values)
                .map(|performer| performer.tidy_after(run)),
        )
        .await;
    }

    /// Asks the long-lived processes to end, and gives them a moment to.
    pub async fn dismiss(&self) {
        join_all(self.performers.iter().flat_map(HashMap::values).map(|p| p.dismiss())).await;
    }
}

fn performer(agent: &Agent) -> Option<Box<dyn Performer>> {
    Some(match agent.kind.clone() {
        AgentKind::Command { argv, output } => Box::new(Command { argv, output }),
        AgentKind::Worker { argv, idle, heartbeat, pool } => {
            Box::new(Pool::new(argv, idle, heartbeat, pool))
        }
        AgentKind::Remote { .. } => Box::new(Remote),
        AgentKind::Mcp(server) => Box::new(Mcp::new(server)),
        AgentKind::Model { model, instructions, max_turns } => {
            Box::new(ModelAgent { model, instructions, max_turns })
        }
        AgentKind::Harness(agent) => Box::new(CodingAgentPerformer::new(agent)),
        AgentKind::Bridge(bridge) => crate::bridge::performer(*bridge),
        AgentKind::Memory => Box::new(Memory),
        AgentKind::Swarm(_) => return None,
    })
}
