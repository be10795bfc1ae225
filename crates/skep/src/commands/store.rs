//! `skep store`.

use std::fs::File;
use std::io::{self, BufReader, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use skep_protocol::value;
use skep_store::{Error, Reader, Writer};
use tempfile::NamedTempFile;

use crate::catalogue::{self, Added};
use crate::exit::usage;
use crate::{home, print};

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
        home::require_person("exporting or importing the store")?;
        match self {
            Self::Export { file } => export(&file).await,
            Self::Import { file } => import(&file).await,
        }
    }
}

async fn export(file: &Path) -> Result<()> {
    let (store, agents) = (home::store()?, value::json(catalogue::added()?));
    let rows = if file == "-" {
        store.export(Writer::new(BufWriter::new(io::stdout()), agents)?).await?
    } else {
        // An earlier backup stays until this one is whole and on the disk.
        let unwritable = |why| usage(format!("cannot write {}: {why}", file.display()));
        let folder = std::path::absolute(file)?.parent().context("name a file")?.to_owned();
        let draft = NamedTempFile::new_in(folder).map_err(|why| unwritable(why.kind()))?;
        let rows = store.export(Writer::new(BufWriter::new(draft.reopen()?), agents)?).await?;
        draft.as_file().sync_all()?;
        draft.persist(file).map_err(|why| unwritable(why.error.kind()))?;
        rows
    };
    print::note(format_args!("Exported {rows} rows from {}.", home::store_name()?));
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
    let rows = home::store()?.import(input).await.map_err(refused)?;
    if present != agents {
        catalogue::replace(&present, agents).context("all is imported but the added agents")?;
    }
    print::note(format_args!("Imported {rows} rows into {}.", home::store_name()?));
    Ok(())
}
