//! A swarm file together with the files of its children: everything that a run needs to start,
//! and to be resumed after the files have changed.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skep_protocol::value;

use crate::document::{Lines, keep_spellings};
use crate::file::{Backend, Limits};
use crate::problem::Trail;
use crate::{
    Agent, AgentKind, Inputs, Model, Plan, Problem, Problems, Step, Template, compile,
    parse_document,
};

const MAX_NESTED_SWARMS: usize = 16;

/// Where swarm files come from.
pub trait Files {
    /// The text of the swarm at `path`, a file or its folder, and the file's one true path.
    fn read(&self, path: &Path) -> io::Result<(PathBuf, String)>;
}

/// One checked swarm file.
#[derive(Debug)]
pub struct Swarm {
    /// Identifies the swarm for its shared space and caches.
    pub name: String,
    pub description: Option<String>,
    pub path: PathBuf,
    /// Where its agents start.
    pub folder: PathBuf,
    pub inputs: Inputs,
    pub models: IndexMap<String, Model>,
    pub agents: IndexMap<String, Agent>,
    pub plan: Plan,
    pub summary: Option<Template>,
    pub limits: Limits,
    /// The environment variables whose values must never be stored.
    pub secrets: BTreeSet<String>,
    /// The environment variables that some agent or model cannot do without.
    pub variables: BTreeSet<String>,
    /// Of its file and its children's, once that has been needed.
    pub(crate) digest: OnceLock<String>,
}

impl Swarm {
    /// The model that plans and sums up.
    pub const DEFAULT_MODEL: &str = "default";
}

/// The folder that relative paths start from, for the file at `path` with this `folder` field.
pub(crate) fn folder(path: &Path, field: Option<&str>) -> PathBuf {
    let own = path.parent().unwrap_or(path);
    field.map_or_else(|| own.to_owned(), |other| own.join(other))
}

/// The parsed documents of a [`Bundle`], as a run stores them. Children stand before their
/// parents, so the main file is the last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Source {
    files: Vec<SourceFile>,
    /// The model that replaced each file's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<ModelChoice>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SourceFile {
    pub(crate) path: PathBuf,
    pub(crate) document: Value,
    /// The position of the file that each `swarm` agent names.
    pub(crate) children: IndexMap<String, usize>,
}

/// A default model chosen on the command line.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelChoice {
    provider: String,
    name: String,
    pub base_url: Option<String>,
}

impl FromStr for ModelChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (provider, name) = text.split_once('/').unwrap_or((text, ""));
        match provider.parse() {
            Err(why) if !name.is_empty() => return Err(why),
            Ok(Backend::Harness(_)) => {}
            Ok(_) if !name.is_empty() => {}
            _ => return Err("write it as provider/name, such as ollama/qwen3".into()),
        }
        Ok(Self { provider: provider.to_owned(), name: name.to_owned(), base_url: None })
    }
}

impl ModelChoice {
    /// The file's server and key are kept only for the same provider: a key goes nowhere else.
    fn impose_on(&self, document: &mut Value) {
        let Some(file) = document.as_object_mut() else { return };
        let Some(models) = file.entry("models").or_insert(json!({})).as_object_mut() else {
            return;
        };
        let model = models.entry(Swarm::DEFAULT_MODEL).or_insert(Value::Null);
        if model["provider"] != *self.provider {
            *model = json!({ "provider": self.provider });
        }
        model["name"] = json!(Some(&self.name).filter(|name| !name.is_empty()));
        if let Some(url) = &self.base_url {
            model["base_url"] = json!(url);
        }
    }
}

/// A swarm and every swarm that it runs as a child.
#[derive(Debug)]
pub struct Bundle {
    source: Arc<Source>,
    swarms: Vec<Swarm>,
}

impl Bundle {
    /// Reads and checks the swarm at `path`, with its children.
    pub fn load(
        path: &Path,
        files: &dyn Files,
        model: Option<ModelChoice>,
    ) -> Result<Self, Problems> {
        let source = Source { files: Vec::new(), model };
        let mut loader = Loader { files, source, swarms: Vec::new(), open: Vec::new() };
        let (path, text) = files.read(path).map_err(|why| Problem {
            file: Some(path.to_owned()),
            ..Problem::new(Trail::default(), why)
        })?;
        loader.load(path, &text)?;
        Ok(Self { source: loader.source.into(), swarms: loader.swarms })
    }

    /// Rebuilds the bundle that a run stored.
    pub fn restore(source: Arc<Source>) -> Result<Self, Problems> {
        let mut swarms = Vec::new();
        for file in &source.files {
            swarms.push(compile::swarm(file, &swarms)?);
        }
        if swarms.is_empty() {
            return Err(Problem::new(Trail::default(), "no swarm was stored").into());
        }
        Ok(Self { source, swarms })
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    pub fn swarms(&self) -> &[Swarm] {
        &self.swarms
    }

    /// The position of the main swarm.
    pub fn main_index(&self) -> usize {
        self.swarms.len() - 1
    }

    pub fn main(&self) -> &Swarm {
        &self.swarms[self.main_index()]
    }

    /// The main file as it was parsed.
    pub fn document(&self) -> &Value {
        &self.source.files[self.main_index()].document
    }

    /// The file of each swarm.
    pub fn documents(&self) -> impl Iterator<Item = &Value> {
        self.source.files.iter().map(|file| &file.document)
    }

    /// Everything in the files that decides what an agent of the swarm at `swarm` does.
    pub fn definition(&self, swarm: usize, agent: &Agent) -> Value {
        let document = &self.source.files[swarm].document;
        let behind = match &agent.kind {
            AgentKind::Model { model, .. } => document["models"][model].clone(),
            AgentKind::Swarm(child) => self.digest(*child).into(),
            _ => Value::Null,
        };
        json!([document["agents"][&agent.name], behind])
    }

    fn digest(&self, swarm: usize) -> &str {
        self.swarms[swarm].digest.get_or_init(|| {
            let file = &self.source.files[swarm];
            let children = Vec::from_iter(file.children.values().map(|child| self.digest(*child)));
            value::digest((&file.document, children))
        })
    }

    /// Checks a model's plan, `{"steps": …, "result": …}`, as if it stood in the main file.
    ///
    /// The plan may read the `finished` steps. One of those that it repeats word for word is left
    /// out; it may not define one anew.
    pub fn plan(&self, document: &Value, finished: &[Arc<Step>]) -> Result<Plan, Problems> {
        compile::plan(document, self.main(), &self.swarms, finished)
    }
}

struct Loader<'a> {
    files: &'a dyn Files,
    source: Source,
    swarms: Vec<Swarm>,
    /// The files whose children are being loaded, outermost first.
    open: Vec<PathBuf>,
}

impl Loader<'_> {
    fn load(&mut self, path: PathBuf, text: &str) -> Result<usize, Problems> {
        if let Some(known) = self.swarms.iter().position(|swarm| swarm.path == path) {
            return Ok(known);
        }
        self.open.push(path.clone());
        let loaded = self.add(path.clone(), text);
        self.open.pop();
        loaded.map_err(|Problems(mut problems)| {
            let lines = Lines::of(text);
            for problem in problems.iter_mut().filter(|problem| problem.file.is_none()) {
                problem.file = Some(path.clone());
                problem.line = problem.line.or_else(|| lines.find(&problem.trail.0));
            }
            problems.sort_by_key(|problem| problem.line);
            Problems(problems)
        })
    }

    fn add(&mut self, path: PathBuf, text: &str) -> Result<usize, Problems> {
        let mut document = parse_document(text)?;
        keep_spellings(&mut document, text);
        if let Some(model) = &self.source.model {
            model.impose_on(&mut document);
        }
        let folder = folder(&path, document["folder"].as_str());
        let mut children = IndexMap::new();
        for (name, agent) in document["agents"].as_object().into_iter().flatten() {
            if let Some(child) = agent["swarm"].as_str() {
                let trail = Trail::default().to("agents").to(name).to("swarm");
                children.insert(name.clone(), self.child(&folder.join(child), trail)?);
            }
        }
        let file = SourceFile { path, document, children };
        self.swarms.push(compile::swarm(&file, &self.swarms)?);
        self.source.files.push(file);
        Ok(self.swarms.len() - 1)
    }

    fn child(&mut self, path: &Path, trail: Trail) -> Result<usize, Problems> {
        let fault = match self.files.read(path) {
            Err(why) => format!("cannot read {}: {why}", path.display()),
            Ok((path, _)) if self.open.contains(&path) => {
                format!("{} would run itself, which makes a cycle", path.display())
            }
            Ok(_) if self.open.len() == MAX_NESTED_SWARMS => {
                format!("swarms may be nested at most {MAX_NESTED_SWARMS} deep")
            }
            Ok((path, text)) => return self.load(path, &text),
        };
        Err(Problem::new(trail, fault).into())
    }
}
