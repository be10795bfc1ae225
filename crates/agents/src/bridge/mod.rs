//! Bridges to HTTP services, databases and A2A agents. They hold the credentials, and a task gives only the
//! name of an operation and its arguments.

mod a2a;
mod body;
mod cancellations;
mod database;
mod http;
mod openapi;
mod postgres;
mod query;
mod receipt;
mod request;
mod rounding;
mod service;
mod sqlite;
mod style;

use std::collections::HashSet;

use serde_json::{Map, Value};
use skep_protocol::{Call, Failure, value};
use skep_swarm::Schema;

pub(crate) use self::a2a::A2aBridge;
pub(crate) use self::database::SqlBridge;
pub(crate) use self::http::{HttpBridge, OperationSource};
use crate::Offer;
use crate::performer::Declaration;

fn offer(
    declaration: Declaration<'_>,
    name: &str,
    description: Option<&String>,
    schema: Value,
) -> Offer {
    let about = declaration.agent.description.iter().chain(description).map(String::as_str);
    let about = Some(Vec::from_iter(about).join(" ")).filter(|about| !about.is_empty());
    Offer::tool(&declaration.agent.name, name, about, schema)
}

fn operation_of(call: &Call) -> &str {
    call.agent.tool.as_deref().unwrap_or_default()
}

/// Arguments that fit their schema.
struct Arguments<'a> {
    fields: &'a Map<String, Value>,
    /// The JSON pointers of the long numbers that are kept as text where the schema has a number.
    long_numbers: HashSet<String>,
}

fn checked<'a>(args: &'a Value, schema: &Schema) -> Result<Arguments<'a>, String> {
    let fields = args
        .as_object()
        .ok_or_else(|| format!("`args` is an object, not {}", value::kind(args)))?;
    let long_numbers =
        schema.check_with_long_numbers(args).map_err(|why| format!("bad arguments: {why}"))?;
    Ok(Arguments { fields, long_numbers: long_numbers.into_iter().collect() })
}

/// A failure, with the name of what failed before it.
fn blame(name: &dyn std::fmt::Display, failure: Failure) -> Failure {
    Failure { message: format!("`{name}`: {}", failure.message), ..failure }
}
