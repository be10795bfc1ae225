//! From a task's arguments to an HTTP request. An argument is always one piece of data: it cannot
//! leave its segment of the path, or its own parameter.

use std::collections::{HashMap, HashSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};
use skep_protocol::value::as_text;
use skep_swarm::bridge::Route;
use skep_swarm::file::Method;
use url::{Url, form_urlencoded};

use super::Arguments;

/// All but the unreserved characters of RFC 3986.
const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
pub(super) const JSON: &str = "application/json";
pub(super) const FORM: &str = "application/x-www-form-urlencoded";

/// Where an argument goes, if not into the path.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum ArgumentPlace {
    /// It holds what stands between the items of a list, unless each is a parameter of its own.
    Query(Option<&'static str>),
    Header,
    /// It is the whole body, of this type.
    Body(String),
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
    pub(super) body: Option<String>,
}

impl HttpRequest {
    pub(super) fn get(url: Url) -> Self {
        Self { method: reqwest::Method::GET, url, headers: HeaderMap::new(), body: None }
    }
}

/// A list's items, or else the one value. A null is left out.
fn items(value: &Value) -> Vec<String> {
    let all = value.as_array().map_or(std::slice::from_ref(value), |items| items);
    all.iter().filter(|item| !item.is_null()).map(as_text).collect()
}

fn form(fields: &Map<String, Value>) -> String {
    let pairs = fields
        .iter()
        .flat_map(|(name, given)| items(given).into_iter().map(move |item| (name, item)));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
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
    fn url(&self, base: &Url, args: &Map<String, Value>) -> Result<Url, String> {
        let piece = |name: &str| args.get(name).map(items).unwrap_or_default().join(",");
        if let Some(name) = self.route.holes().find(|name| piece(name).is_empty()) {
            return Err(format!("`{name}` goes into the path, so it needs a value"));
        }
        // Some servers decode a slash before they resolve dots.
        let climbs = |name: &&str| {
            piece(name).split(['/', '\\']).any(|segment| matches!(segment, "." | ".."))
        };
        if let Some(name) = self.route.holes().find(climbs) {
            return Err(format!(
                "`{name}` goes into the path, so it cannot have `.` or `..` as a part"
            ));
        }
        let path = self.route.fill(|name| utf8_percent_encode(&piece(name), SEGMENT).to_string());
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
                request.put("", &fields, &ArgumentPlace::Body((*kind).into()), json)?;
            }
            places => {
                for (name, value) in rest {
                    let place =
                        if let Places::Named(places) = places { places.get(name) } else { None };
                    let json = || write_json(value, &pointer("", name), &long_numbers);
                    request.put(name, value, place.unwrap_or(&ArgumentPlace::Query(None)), json)?;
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
        json: impl Fn() -> String,
    ) -> Result<(), String> {
        let is_nested = |given: &Value| {
            given.is_object()
                || given.as_array().is_some_and(|all| all.iter().any(Value::is_object))
        };
        match place {
            ArgumentPlace::Query(_) | ArgumentPlace::Header if is_nested(value) => {
                return Err(format!(
                    "`{name}` goes into the query or a header, so it cannot hold an object"
                ));
            }
            ArgumentPlace::Query(None) => {
                for item in items(value) {
                    self.url.query_pairs_mut().append_pair(name, &item);
                }
            }
            ArgumentPlace::Query(Some(between)) => {
                self.url.query_pairs_mut().append_pair(name, &items(value).join(between));
            }
            ArgumentPlace::Header => self.headers.extend([header(name, &items(value).join(","))?]),
            ArgumentPlace::Body(kind) => {
                self.body = Some(match kind.as_str() {
                    kind if kind.starts_with(FORM) => {
                        let flat =
                            value.as_object().filter(|fields| !fields.values().any(is_nested));
                        form(flat.ok_or("a form is an object, with no other inside it")?)
                    }
                    kind if kind.contains("json") => json(),
                    kind if kind.starts_with("text/") => as_text(value),
                    kind => {
                        return Err(format!(
                            "its body is {kind}, and a bridge sends only JSON, forms and text"
                        ));
                    }
                });
                self.headers.extend([header(CONTENT_TYPE.as_str(), kind)?]);
            }
        }
        Ok(())
    }
}
