//! What a model is given by reference: large values, files, and images inside results.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use serde_json::{Value, json};
use skep_models::{Attachment, Tool, Turn, estimate, fitting};
use skep_protocol::value::{self, MAX_BYTES};
use skep_protocol::{Call, Failure};
use skep_swarm::unknown;

const READ: &str = "read_ref";
const SEARCH: &str = "search_ref";
/// The turns that a summary has replaced.
pub(super) const EARLIER: &str = "earlier";

const MAX_FILES: usize = 100;
const PREVIEW_TOKENS: usize = 100;
const FOUND_PASSAGES: usize = 5;
/// What every provider takes as it is, by extension.
const MEDIA: [(&str, &str); 6] = [
    ("png", "image/png"),
    ("jpg", "image/jpeg"),
    ("jpeg", "image/jpeg"),
    ("gif", "image/gif"),
    ("webp", "image/webp"),
    ("pdf", "application/pdf"),
];

/// One task's references.
pub(super) struct Refs {
    texts: IndexMap<String, String>,
    /// Those that the model has yet to be shown.
    attachments: Vec<Attachment>,
    /// How many tokens the arguments, or one turn's results, may take in a prompt.
    pub(super) room: usize,
}

impl Refs {
    pub(super) fn new(room: usize) -> Self {
        Self { texts: IndexMap::new(), attachments: Vec::new(), room }
    }

    pub(super) fn extend(&mut self, name: &str, text: &str) {
        let whole = self.texts.entry(name.into()).or_default();
        whole.extend([text, "\n\n"]);
    }

    /// The text if it fits, or else its start and how to come by the rest.
    fn pass(&mut self, name: &str, text: String, room: usize) -> String {
        if estimate(&text) <= room {
            return text;
        }
        let (start, bytes) = (fitting(&text, PREVIEW_TOKENS.min(room)), text.len());
        let stand_in = format!(
            "{start}… [This is the start of the ref `{name}`, of {bytes} bytes. Use {READ} or {SEARCH}.]"
        );
        self.texts.insert(name.into(), text);
        stand_in
    }

    /// A value as the model is told of it. Its images are kept to be shown.
    pub(super) fn value(&mut self, name: &str, mut value: Value, room: usize) -> String {
        self.lift_images(name, &mut value);
        self.pass(name, value::as_text(&value), room)
    }

    /// An image is MCP's block: `{type: image, data, mimeType}`.
    fn lift_images(&mut self, name: &str, value: &mut Value) {
        let is_shown =
            |kind: &&str| value["type"] == "image" && MEDIA.iter().any(|(_, known)| known == kind);
        if let Some((kind, data)) =
            value["mimeType"].as_str().filter(is_shown).zip(value["data"].as_str())
        {
            let name = format!("{name} image {}", self.attachments.len() + 1);
            let attachment =
                Attachment { name: name.clone(), media_type: kind.into(), base64: data.into() };
            self.attachments.push(attachment);
            *value = format!("[{name}, which is attached]").into();
        }
        match value {
            Value::Array(items) => {
                for item in items {
                    self.lift_images(name, item);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    self.lift_images(name, field);
                }
            }
            _ => {}
        }
    }

    /// The call with a reference in the place of each of its largest parts, until the rest fits,
    /// and then its files.
    pub(super) async fn question(&mut self, call: &Call, folder: &Path) -> Result<String, Failure> {
        let mut args = Value::clone(&call.args);
        self.lift_images("args", &mut args);
        if let Value::Object(fields) = &mut args {
            let mut sizes = Vec::from_iter(
                fields.iter_mut().map(|(name, field)| (estimate(&field.to_string()), name, field)),
            );
            sizes.sort_by_key(|(size, ..)| *size);
            let mut left = self.room / 2;
            for (size, name, field) in sizes {
                match left.checked_sub(size) {
                    Some(rest) => left = rest,
                    None if size <= PREVIEW_TOKENS => {}
                    None => {
                        *field = self
                            .pass(&format!("args.{name}"), value::as_text(field), PREVIEW_TOKENS)
                            .into();
                    }
                }
            }
        }
        let task = call.task.clone().map(|task| self.pass("task", task, self.room));
        let args = (task.is_none() || args != json!({}))
            .then(|| self.pass("args", args.to_string(), self.room));
        let mut parts = Vec::from_iter(task.into_iter().chain(args));
        if call.files.len() > MAX_FILES {
            return Err(Failure::lasting(format!("a task has at most {MAX_FILES} `files`")));
        }
        for name in &call.files {
            let part = self.file(name, &folder.join(name), self.room / call.files.len()).await;
            parts.extend(
                part.map_err(|why| {
                    Failure::lasting(format!("cannot pass the file {name}: {why}"))
                })?,
            );
        }
        Ok(parts.join("\n\n"))
    }

    async fn file(
        &mut self,
        name: &str,
        path: &Path,
        room: usize,
    ) -> Result<Option<String>, String> {
        let about = tokio::fs::metadata(path).await.map_err(|why| why.to_string())?;
        if !about.is_file() || about.len() > MAX_BYTES as u64 {
            return Err("it is not a file of at most 16 MiB".into());
        }
        let bytes = tokio::fs::read(path).await.map_err(|why| why.to_string())?;
        let extension = path.extension().unwrap_or_default();
        if let Some((_, kind)) =
            MEDIA.iter().find(|(known, _)| extension.eq_ignore_ascii_case(known))
        {
            let base64 = BASE64_STANDARD.encode(bytes).into();
            self.attachments.push(Attachment {
                name: name.into(),
                media_type: (*kind).into(),
                base64,
            });
            return Ok(None);
        }
        let text = String::from_utf8(bytes)
            .map_err(|_| "a model takes UTF-8 text, PNG, JPEG, GIF, WebP and PDF")?;
        Ok(Some(format!("The file {name}:\n{}", self.pass(name, text, room))))
    }

    /// The images and PDFs that have come up since the last call.
    pub(super) fn shown(&mut self) -> Option<Turn> {
        (!self.attachments.is_empty()).then(|| Turn::Shown(std::mem::take(&mut self.attachments)))
    }

    /// There are no tools for references while nothing has gone by reference.
    pub(super) fn tools(&self) -> Vec<Tool> {
        let tool = |name: &str, description: &str, other: &str, kind: &str| Tool {
            name: name.into(),
            description: Some(description.into()),
            schema: json!({
                "type": "object",
                "properties": { "ref": { "type": "string" }, other: { "type": kind } },
                "required": ["ref", other],
            }),
        };
        let tools = [
            tool(READ, "Reads a part of a ref, from a byte on.", "from", "integer"),
            tool(SEARCH, "Finds the passages of a ref that have some words.", "query", "string"),
        ];
        tools.into_iter().filter(|_| !self.texts.is_empty()).collect()
    }

    /// The answer, if the tool is one of these.
    pub(super) fn call(
        &self,
        tool: &str,
        args: &Value,
        room: usize,
    ) -> Option<Result<String, String>> {
        let name = args["ref"].as_str().unwrap_or_default();
        let text = || self.texts.get(name).ok_or_else(|| unknown("ref", name, self.texts.keys()));
        match tool {
            _ if self.texts.is_empty() => None,
            READ => Some(
                text().map(|text| read(text, args["from"].as_u64().unwrap_or(0) as usize, room)),
            ),
            SEARCH => Some(text().map(|text| search(text, &value::as_text(&args["query"]), room))),
            _ => None,
        }
    }
}

fn read(text: &str, from: usize, room: usize) -> String {
    let from = text.floor_char_boundary(from);
    let part = fitting(&text[from..], room);
    format!("Bytes {from} to {} of {}:\n{part}", from + part.len(), text.len())
}

fn search(text: &str, query: &str, room: usize) -> String {
    let found = skep_memory::text::find(text, query).into_iter().take(FOUND_PASSAGES);
    let place = |passage: &str| passage.as_ptr().addr() - text.as_ptr().addr();
    match Vec::from_iter(found.map(|start| format!("At byte {}:\n{start}", place(start))))
        .join("\n\n")
    {
        nothing if nothing.is_empty() => "No passage has these words.".into(),
        found => fitting(&found, room.max(PREVIEW_TOKENS * 4)).into(),
    }
}
