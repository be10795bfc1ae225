//! From a task's arguments to an HTTP request. An argument is always one piece of data: it cannot
//! leave its segment of the path, or stand in for another argument.

use std::collections::{HashMap, HashSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};
use skep_swarm::bridge::Route;
use skep_swarm::file::Method;
use url::Url;

use super::Arguments;
use super::body::{BodyFormat, TaskFiles};
use super::style::{InlineStyle, Style};

/// All but the unreserved characters of RFC 3986.
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Where an argument goes.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum ArgumentPlace {
    Path(InlineStyle),
    Query(Style),
    Header(InlineStyle),
    /// It is the whole body.
    Body(BodyFormat),
}

#[derive(Debug, Clone)]
pub(super) struct Shape {
    pub(super) route: Route,
    pub(super) places: Places,
}

#[derive(Debug, Clone)]
pub(super) enum Places {
    /// The arguments are the query, or else the fields of a body of this type, as the method has it.
    Usual(&'static str),
    Named(HashMap<String, ArgumentPlace>),
}

/// An operation of either kind of bridge.
pub(super) struct Described {
    pub(super) description: Option<String>,
    /// This is the schema of its arguments.
    pub(super) schema: Value,
    pub(super) shape: Shape,
}

pub(super) struct HttpRequest {
    pub(super) method: reqwest::Method,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    pub(super) body: Option<Vec<u8>>,
}

impl HttpRequest {
    pub(super) fn get(url: Url) -> Self {
        Self { method: reqwest::Method::GET, url, headers: HeaderMap::new(), body: None }
    }
}

fn pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// The value at the pointer `at` as JSON, with no quotes around the `long_numbers`.
fn write_json(value: &Value, at: &str, long_numbers: &HashSet<String>) -> String {
    let part = |key: &str, part: &Value| write_json(part, &pointer(at, key), long_numbers);
    match value {
        _ if long_numbers.is_empty() => value.to_string(),
        Value::String(digits) if long_numbers.contains(at) => digits.clone(),
        Value::Array(items) => {
            let items =
                items.iter().enumerate().map(|(index, item)| part(&index.to_string(), item));
            format!("[{}]", Vec::from_iter(items).join(","))
        }
        Value::Object(fields) => {
            let field =
                |(key, item): (&String, _)| format!("{}:{}", Value::from(&**key), part(key, item));
            format!("{{{}}}", Vec::from_iter(fields.iter().map(field)).join(","))
        }
        _ => value.to_string(),
    }
}

pub(super) fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let pair = name.parse().ok().zip(value.parse().ok());
    pair.ok_or_else(|| format!("the header `{name}` has a character that no header can"))
}

impl Shape {
    fn place(&self, name: &str) -> &ArgumentPlace {
        let named = if let Places::Named(places) = &self.places { places.get(name) } else { None };
        named.unwrap_or(&ArgumentPlace::Query(Style::Exploded { takes_objects: false }))
    }

    /// Each field of an exploded object is a parameter, which must not be another argument's.
    fn check_spread(&self, name: &str, value: &Value) -> Result<(), String> {
        let (
            Places::Named(places),
            ArgumentPlace::Query(Style::Exploded { .. }),
            Value::Object(fields),
        ) = (&self.places, self.place(name), value)
        else {
            return Ok(());
        };
        let is_taken = |field: &&String| {
            *field != name && matches!(places.get(*field), Some(ArgumentPlace::Query(_)))
        };
        fields.keys().find(is_taken).map_or(Ok(()), |field| {
            Err(format!(
                "the field `{field}` of `{name}` would be taken for the argument `{field}`"
            ))
        })
    }

    fn url(&self, base: &Url, args: &Map<String, Value>) -> Result<Url, String> {
        let mut pieces = HashMap::new();
        for name in self.route.holes() {
            let (value, plain) = (args.get(name).unwrap_or(&Value::Null), InlineStyle::default());
            let style =
                if let ArgumentPlace::Path(style) = self.place(name) { *style } else { plain };
            if plain.write(name, value, str::to_owned)?.is_empty() {
                return Err(format!("`{name}` goes into the path, so it needs a value"));
            }
            // Some servers decode a slash before they resolve dots.
            if style
                .write(name, value, str::to_owned)?
                .split(['/', '\\'])
                .any(|segment| matches!(segment, "." | ".."))
            {
                return Err(format!(
                    "`{name}` goes into the path, so it cannot have `.` or `..` as a part"
                ));
            }
            pieces.insert(
                name,
                style.write(name, value, |text| utf8_percent_encode(text, SEGMENT).to_string())?,
            );
        }
        let path = self.route.fill(|name| pieces[name].clone());
        let mut url = base.clone();
        url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
        Ok(url)
    }

    /// `key` is the same in each attempt at a task.
    pub(super) fn request(
        &self,
        base: &Url,
        Arguments { fields: args, long_numbers }: Arguments<'_>,
        key: &str,
        files: TaskFiles<'_>,
    ) -> Result<HttpRequest, String> {
        let mut request = HttpRequest::get(self.url(base, args)?);
        request.method = match self.route.method {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        };
        if !request.method.is_idempotent() {
            request.headers.extend([header("idempotency-key", key)?]);
        }
        let rest = args.iter().filter(|(name, _)| self.route.holes().all(|hole| hole != *name));
        match &self.places {
            Places::Usual(kind) if !matches!(self.route.method, Method::Get | Method::Delete) => {
                let fields = Value::Object(
                    rest.map(|(name, given)| (name.clone(), given.clone())).collect(),
                );
                let json = || write_json(&fields, "", &long_numbers);
                let format = BodyFormat { media_type: (*kind).into(), fields: None };
                request.put("", &fields, &ArgumentPlace::Body(format), files, json)?;
            }
            _ => {
                for (name, value) in rest {
                    self.check_spread(name, value)?;
                    let json = || write_json(value, &pointer("", name), &long_numbers);
                    request.put(name, value, self.place(name), files, json)?;
                }
            }
        }
        Ok(request)
    }
}

impl HttpRequest {
    /// `json` writes the value as a JSON body.
    fn put(
        &mut self,
        name: &str,
        value: &Value,
        place: &ArgumentPlace,
        files: TaskFiles<'_>,
        json: impl Fn() -> String,
    ) -> Result<(), String> {
        match place {
            ArgumentPlace::Path(_) => {}
            ArgumentPlace::Query(style) => {
                for (name, text) in style.pairs(name, value)? {
                    self.url.query_pairs_mut().append_pair(&name, &text);
                }
            }
            ArgumentPlace::Header(style) => {
                self.headers.extend([header(name, &style.write(name, value, str::to_owned)?)?]);
            }
            ArgumentPlace::Body(format) => {
                let (kind, body) = format.write(value, files, json)?;
                self.headers.extend([header(CONTENT_TYPE.as_str(), &kind)?]);
                self.body = Some(body);
            }
        }
        Ok(())
    }
}
