//! `skep store`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use skep_home::catalogue::{self, Added};
use skep_home::usage;
use skep_protocol::value;
use skep_store::{Error, Reader, Writer};
use tempfile::NamedTempFile;

use crate::print;

#[derive(Debug, clap::Subcommand)]
pub(super) enum Command {
    /// Write the whole store, as it is at one moment, to a file
    ///
    /// It has the runs, context, memory, queues, added agents and the hashes of tokens, private data
    /// too. Servers may go on meanwhile.
    Export {
        /// Where to write it, or - for standard output
        file: PathBuf,
    },
    /// Fill an empty store from an export, wholly or not at all
    ///
    /// To move to PostgreSQL, export with SKEP_STORE unset, and import with it set. Do it before any
    /// server has started on the new store.
    Import {
        /// What `skep store export` wrote, or - for standard input
        file: PathBuf,
    },
}

impl Command {
    pub(super) async fn execute(self) -> Result<()> {
        skep_access::require_person("exporting or importing the store")?;
        match self {
            Self::Export { file } => export(&file).await,
            Self::Import { file } => import(&file).await,
        }
    }
}

async fn export(file: &Path) -> Result<()> {
    let own = skep_home::folder()?.join("skep.db");
    if skep_home::database()?.is_none() && !own.exists() {
        return Err(usage(format!(
            "there is no store at {}; is SKEP_STORE or SKEP_HOME set?",
            own.display()
        )));
    }
    let (store, agents) = (skep_home::store()?, value::json(catalogue::added()?));
    let unwritable =
        |why: io::Error| usage(format!("cannot write {}: {}", file.display(), why.kind()));
    let target = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    let rows = if file == "-" {
        store.export(Writer::new(BufWriter::new(io::stdout()), agents)?).await?
    } else if target.exists() && !target.is_file() {
        store
            .export(Writer::new(
                BufWriter::new(File::create(&target).map_err(unwritable)?),
                agents,
            )?)
            .await?
    } else {
        let is_other = |old: File| {
            old.metadata().is_ok_and(|file| file.len() > 0)
                && Reader::new(BufReader::new(old)).is_err()
        };
        ensure!(
            !File::open(&target).is_ok_and(is_other),
            usage(format!("{} is there, and is not an export; name another file", file.display()))
        );
        // An earlier backup stays until this one is whole and on the disk.
        let folder = target.parent().filter(|folder| folder.is_dir());
        let folder = folder
            .ok_or_else(|| usage(format!("the folder of {} does not exist", file.display())))?;
        let draft = NamedTempFile::new_in(folder).map_err(unwritable)?;
        let rows = store.export(Writer::new(BufWriter::new(draft.reopen()?), agents)?).await?;
        draft.as_file().sync_all()?;
        draft.persist(&target).map_err(|why| unwritable(why.error))?;
        rows
    };
    print::note(format_args!("Exported {rows} rows from {}.", skep_home::store_name()?));
    Ok(())
}

async fn import(file: &Path) -> Result<()> {
    let refused = |why| match why {
        Error::Archive(_) | Error::NotEmpty(_) | Error::Newer { .. } => usage(why.to_string()),
        _ => why.into(),
    };
    let unreadable = |why| usage(format!("cannot read {}: {why}", file.display()));
    let input = match file == "-" {
        true => Reader::new(BufReader::new(io::stdin())),
        false => Reader::new(BufReader::new(File::open(file).map_err(unreadable)?)),
    };
    let mut input = input.map_err(refused)?;
    let agents: Option<Vec<Added>> = serde_json::from_value(input.agents.take())
        .map_err(|why| usage(format!("the export's added agents are damaged: {why}")))?;
    let (agents, present) = (agents.unwrap_or_default(), catalogue::added()?);
    if !present.is_empty() && present != agents {
        return Err(refused(Error::NotEmpty("added agents")));
    }
    let rows = skep_home::store()?.import(input).await.map_err(refused)?;
    if present != agents {
        catalogue::replace(&present, agents).context("all is imported but the added agents")?;
    }
    print::note(format_args!("Imported {rows} rows into {}.", skep_home::store_name()?));
    Ok(())
}
