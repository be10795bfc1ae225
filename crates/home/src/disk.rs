//! The files that a user names: swarms and inputs.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;
use skep_swarm::{
    Bundle, Files, MAX_FILE_BYTES, Manifest, ModelChoice, Problem, Problems, Reach, parse_document,
};

use crate::{catalogue, usage};

const SWARM_FILES: [&str; 3] = ["swarm.yaml", "swarm.yml", "swarm.json"];

pub struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> io::Result<(PathBuf, String)> {
        let mut path = path.canonicalize()?;
        if path.to_str().is_none() {
            return Err(io::Error::other("its path is not UTF-8, so a run could not store it"));
        }
        if path.is_dir() {
            let file = SWARM_FILES.iter().map(|name| path.join(name)).find(|file| file.exists());
            path = file.ok_or_else(|| {
                io::Error::other("this folder has no swarm.yaml; `skep init` writes one")
            })?;
        }
        let text = read_text(File::open(&path)?)?;
        Ok((path, text))
    }

    fn manifests(&self, path: &Path) -> Result<Vec<Manifest>, Problem> {
        catalogue::manifests(path)
    }

    fn added(&self) -> Result<Vec<Manifest>, Problem> {
        let added =
            catalogue::added().map_err(|why| Problem::in_file("the added agents".as_ref(), why))?;
        Ok(added.into_iter().map(|added| added.manifest).collect())
    }
}

pub fn has_swarm(folder: &Path) -> bool {
    SWARM_FILES.iter().any(|name| folder.join(name).exists())
}

/// Stops at the size limit, so that an endless file is refused quickly.
pub fn read_text(source: impl Read) -> io::Result<String> {
    let mut bytes = Vec::new();
    if source.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than the limit of 16 MiB"));
    }
    String::from_utf8(bytes)
        .map_err(|why| io::Error::other(format!("save it as UTF-8 text: {why}")))
}

/// A path as short as it can be from here.
pub fn shorten(path: &Path) -> &Path {
    std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path)
}

pub fn load_swarm(path: &Path, model: Option<ModelChoice>) -> Result<Arc<Bundle>, Problems> {
    load(path, &Disk, model, Reach::Named)
}

/// A goal may call for any of the user's added agents.
pub fn load_for(
    goal: Option<&String>,
    path: &Path,
    model: Option<ModelChoice>,
) -> Result<Arc<Bundle>, Problems> {
    load(path, &Disk, model, if goal.is_some() { Reach::All } else { Reach::Named })
}

pub fn load(
    path: &Path,
    files: &dyn Files,
    model: Option<ModelChoice>,
    reach: Reach,
) -> Result<Arc<Bundle>, Problems> {
    Bundle::load(path, files, model, reach).map(Arc::new).map_err(|mut problems| {
        let files = problems.0.iter_mut().filter_map(|problem| problem.file.as_mut());
        for file in files {
            *file = shorten(file).to_owned();
        }
        problems
    })
}

/// A YAML or JSON file, or standard input for `-`.
pub fn load_document(path: &Path) -> Result<Value> {
    let text = if path == Path::new("-") {
        read_text(io::stdin())
    } else {
        File::open(path).and_then(read_text)
    };
    let text = text.map_err(|why| usage(format!("{}: {why}", path.display())))?;
    parse_document(&text).map_err(|mut problem| {
        problem.file = Some(path.to_owned());
        Problems::from(problem).into()
    })
}
