//! Bridges, as they are written.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

/// An HTTP service. A step calls `bridge.operation`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct HttpFields {
    /// The address that each path goes after. No request goes to another host.
    pub(crate) base_url: String,
    #[schemars(with = "IndexMap<String, RouteFields>")]
    pub(crate) operations: IndexMap<String, Value>,
    /// Headers for every request.
    #[serde(default)]
    pub(crate) headers: IndexMap<String, Value>,
    /// Query parameters for every request.
    #[serde(default)]
    pub(crate) query: IndexMap<String, Value>,
    /// The most requests in a time, such as `5/s` or `100/10m`.
    pub(crate) rate: Option<String>,
    /// The longest response. Default, and at most: 16 MiB.
    pub(crate) max_bytes: Option<u32>,
}

/// An HTTP service that an OpenAPI 3 document describes. A step calls `bridge.operationId`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct OpenApiFields {
    /// The document's path or address.
    pub(crate) document: String,
    /// Default: the document's first server.
    pub(crate) base_url: Option<String>,
    /// The only operations that may be called. Default: all.
    pub(crate) operations: Option<Vec<String>>,
    /// Headers for every request.
    #[serde(default)]
    pub(crate) headers: IndexMap<String, Value>,
    /// Query parameters for every request.
    #[serde(default)]
    pub(crate) query: IndexMap<String, Value>,
    /// The most requests in a time, such as `5/s` or `100/10m`.
    pub(crate) rate: Option<String>,
    /// The longest response. Default, and at most: 16 MiB.
    pub(crate) max_bytes: Option<u32>,
}

/// One operation. The arguments that its path does not take are its query, or its JSON body.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RouteFields {
    /// Default: GET.
    #[serde(default)]
    pub(crate) method: Method,
    /// Such as `/patents/{id}`.
    pub(crate) path: String,
    pub(crate) description: Option<String>,
    /// A JSON Schema that `args` must fit.
    pub(crate) input_schema: Option<Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[default]
    #[serde(alias = "get")]
    Get,
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
}

/// A SQLite or PostgreSQL database. A step calls `bridge.query`, and gets a list of rows.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SqlFields {
    /// `sqlite:FILE`, or `postgres://…`.
    pub(crate) url: String,
    /// One statement each, in which `:name` is an argument: the SQL itself, or `{sql, description}`.
    pub(crate) queries: IndexMap<String, Value>,
    /// Lets the queries change the database.
    #[serde(default)]
    pub(crate) writes: bool,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct QueryFields {
    pub(crate) sql: String,
    pub(crate) description: Option<String>,
    pub(crate) input_schema: Option<Value>,
}

/// An agent that speaks A2A 1.0 over JSON-RPC.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct A2aFields {
    /// Its address, under which `/.well-known/agent-card.json` is, or that of the card itself.
    pub(crate) url: String,
    /// Headers for every request, such as Authorization.
    #[serde(default)]
    pub(crate) headers: IndexMap<String, Value>,
    /// The most requests in a time, such as 5/s.
    pub(crate) rate: Option<String>,
}
