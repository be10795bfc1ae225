//! The files in which Codex records its threads. Its output has a count of tokens only for a turn
//! that completes, and none for subagents. These have one after each model call.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::Value;

/// A thread is filed under the day on which it began. No more days than this are searched.
const DAYS: usize = 7;
/// How much of a file's end is searched for its last count.
const TAIL_BYTES: u64 = 256 << 10;

fn newest_first(folder: PathBuf) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.sort();
    paths.into_iter().rev()
}

/// What a thread has spent so far, in the form of `usage` in Codex's output.
pub(super) fn usage(home: &Path, thread: &str) -> Option<Value> {
    let days = newest_first(home.join("sessions")).flat_map(newest_first).flat_map(newest_first);
    let ending = format!("-{thread}.jsonl");
    let mut files = days.take(DAYS).flat_map(newest_first);
    let mut file =
        File::open(files.find(|path| path.to_string_lossy().ends_with(&ending))?).ok()?;
    let (start, mut tail) = (file.metadata().ok()?.len().saturating_sub(TAIL_BYTES), Vec::new());
    file.seek(SeekFrom::Start(start)).and_then(|_| file.read_to_end(&mut tail)).ok()?;
    tail.rsplit(|byte| *byte == b'\n').find_map(|line| {
        let mut line: Value = serde_json::from_slice(line).ok()?;
        line.pointer_mut("/payload/info/total_token_usage").map(Value::take)
    })
}
