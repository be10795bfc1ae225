//! A spawned worker's transcript: lines of JSON in two files, of which the newer replaces the older when it is full.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skep_models::{Cost, Tokens};
use skep_protocol::{AgentEvent, Recap, value};

use super::SupervisedAgent;

pub(super) const OLDER: &str = "older.jsonl";
pub(super) const NEWER: &str = "newer.jsonl";
const FORMAT: u32 = 1;
const FILE_BYTES: u64 = 4 << 20;
const TEXT_BYTES: usize = 8 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogEntry {
    /// A new worker has this name from here on.
    Began,
    Event(AgentEvent),
    /// It has spent this in all.
    Spent(Tokens, Cost),
}

impl SupervisedAgent {
    /// Only its supervisor does this. The entry has been masked.
    pub fn log(&self, mut entry: LogEntry) -> io::Result<()> {
        if let LogEntry::Event(event) = &mut entry {
            event.shorten(TEXT_BYTES);
        }
        let mut file = self.open(NEWER)?;
        if file.metadata()?.len() > FILE_BYTES {
            fs::rename(self.path(NEWER)?, self.path(OLDER)?)?;
            file = self.open(NEWER)?;
        }
        // The line break comes first too, so that half a line from a crash spoils no other.
        file.write_all(
            format!("\n{}\n", value::json((FORMAT, jiff::Timestamp::now(), entry))).as_bytes(),
        )
    }

    /// What the latest worker of this name has done, in brief.
    pub fn recap(&self) -> Result<String> {
        let mut recap = Recap::default();
        for entry in LogReader::new(self)?.read()? {
            match entry {
                LogEntry::Began => recap = Recap::default(),
                LogEntry::Event(event) => recap.add(&event),
                LogEntry::Spent(..) => {}
            }
        }
        Ok(recap.text())
    }
}

pub(super) struct LogReader {
    agent: SupervisedAgent,
    file: Option<BufReader<File>>,
    line: Vec<u8>,
}

impl LogReader {
    pub(super) fn new(agent: &SupervisedAgent) -> io::Result<Self> {
        let file = File::open(agent.path(OLDER)?).ok().map(BufReader::new);
        Ok(Self { agent: agent.clone(), file, line: Vec::new() })
    }

    /// The entries that have been added since the last call.
    pub(super) fn read(&mut self) -> Result<Vec<LogEntry>> {
        let mut entries = Vec::new();
        // The newer file is opened first: whatever was written to the older one before that is then read.
        let newer = File::open(self.agent.path(NEWER)?).ok();
        self.read_on(&mut entries)?;
        let number = |file: &File| file.metadata().map(|metadata| metadata.ino()).ok();
        if newer.as_ref().map(number) != self.file.as_ref().map(|file| number(file.get_ref()))
            && newer.is_some()
        {
            self.file = newer.map(BufReader::new);
            self.read_on(&mut entries)?;
        }
        Ok(entries)
    }

    fn read_on(&mut self, entries: &mut Vec<LogEntry>) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        while file.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            if let Ok((format, _, entry)) =
                serde_json::from_slice::<(u32, Value, Value)>(&std::mem::take(&mut self.line))
            {
                ensure!(
                    format <= FORMAT,
                    "the transcript of {} is from a newer skep; upgrade this one",
                    self.agent.name
                );
                entries.push(serde_json::from_value(entry)?);
            }
        }
        Ok(())
    }
}
