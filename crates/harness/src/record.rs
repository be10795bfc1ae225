//! The files in which a harness records what its output leaves out: what each model call spent, and
//! why the provider ended each reply. They are read while the harness runs, since it may be killed.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use serde_json::{Deserializer, Value};

use crate::{Launch, Transcript};

pub(crate) const CUT_OFF: &str = "its answer was cut off at the token limit";

/// How one harness's record is found and read.
#[derive(Debug)]
pub(crate) struct Record {
    /// Has a launch keep a record where skep finds it.
    pub(crate) prepare: fn(&mut Transcript, &mut Launch, Folders<'_>),
    /// Takes in what has been added to the record since the last call.
    pub(crate) read: fn(&mut Transcript),
}

/// The folders of one launch.
#[derive(Debug, Clone, Copy)]
pub struct Folders<'a> {
    /// The harness works in this one.
    pub work: &'a Path,
    /// This one is private, and lasts for as long as the launch does.
    pub scratch: &'a Path,
}

/// Growing files of JSON values, each with how far it has been read.
#[derive(Debug, Default)]
pub(crate) struct Files(HashMap<String, (PathBuf, u64)>);

impl Files {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The file need not exist yet.
    pub(crate) fn follow(&mut self, name: &str, path: PathBuf) {
        self.0.entry(name.into()).or_insert((path, 0));
    }

    /// Gives `take` each whole value that has been added to a file. A line that is no JSON is skipped.
    pub(crate) fn read_new(&mut self, name: &str, mut take: impl FnMut(&Value)) {
        let Some((path, offset)) = self.0.get_mut(name) else { return };
        let Ok(mut file) = File::open(path).map(BufReader::new) else { return };
        while file.seek(SeekFrom::Start(*offset)).is_ok() {
            let mut values = Deserializer::from_reader(&mut file).into_iter();
            let is_malformed = loop {
                match values.next() {
                    Some(Ok(value)) => take(&value),
                    Some(Err(why)) => break why.is_syntax(),
                    None => break false,
                }
            };
            *offset += values.byte_offset() as u64;
            if !is_malformed {
                return;
            }
            match file.seek(SeekFrom::Start(*offset)).and_then(|_| file.skip_until(b'\n')) {
                Ok(skipped @ 1..) => *offset += skipped as u64,
                _ => return,
            }
        }
    }
}

/// Says why a reply that ended for this reason is no answer. The words are those of all providers.
pub(crate) fn early_end(reason: &Value) -> Option<&'static str> {
    match reason.as_str()?.to_lowercase().as_str() {
        "length" | "max_tokens" | "model_context_window_exceeded" => Some(CUT_OFF),
        "content_filter" | "refusal" | "safety" | "image_safety" | "recitation" | "language"
        | "blocklist" | "prohibited_content" | "spii" => Some("the provider blocked its answer"),
        "error" | "other" => Some("the provider broke its answer off"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    #[test]
    fn each_whole_value_is_read_once_however_it_is_written() {
        let (mut file, mut files) = (tempfile::NamedTempFile::new().unwrap(), Files::default());
        files.follow("log", file.path().into());
        let mut add = |text: &str| {
            file.write_all(text.as_bytes()).unwrap();
            let mut values = Vec::new();
            files.read_new("log", |value| values.push(value["n"].clone()));
            Value::from(values)
        };
        assert_eq!(add("{\"n\": 1}\n{\n  \"n\":"), json!([1]));
        assert_eq!(add(""), json!([]));
        assert_eq!(add(" 2\n}\n{\"n\": torn\n{\"n\": 3}\n"), json!([2, 3]));
        assert_eq!(add("{\"n\": 4}"), json!([4]));
    }
}
