//! Bridges to HTTP services, databases and A2A agents. They hold the credentials, and a task gives only the
//! name of an operation and its arguments.

mod a2a;
mod cancellations;
mod database;
mod http;
mod openapi;
mod postgres;
mod receipt;
mod request;
mod rounding;
mod service;
mod sqlite;

use std::collections::HashSet;

use serde_json::{Map, Value};
use skep_protocol::{Call, Failure, Target, value};
use skep_swarm::Schema;
use skep_swarm::bridge::Bridge;

use self::a2a::A2a;
use self::database::Sql;
use self::http::{Http, Source};
use crate::Offer;
use crate::performer::{Declaration, Performer};

pub(crate) fn performer(bridge: Bridge) -> Box<dyn Performer> {
    match bridge {
        Bridge::Http(service, routes) => Box::new(Http::new(service, Source::Declared(routes))),
        Bridge::OpenApi(service, place, only) => {
            Box::new(Http::new(service, Source::Document { place, only }))
        }
        Bridge::A2a(service) => Box::new(A2a::new(service)),
        Bridge::Sql(database, queries) => Box::new(Sql::new(database, queries)),
    }
}

fn offer(
    declaration: Declaration<'_>,
    name: &str,
    description: Option<&String>,
    schema: Value,
) -> Offer {
    let about = declaration.agent.description.iter().chain(description).map(String::as_str);
    Offer {
        target: Target { agent: declaration.agent.name.clone(), tool: Some(name.into()) },
        description: Some(Vec::from_iter(about).join(" ")).filter(|about| !about.is_empty()),
        input_schema: Some(schema),
        output_schema: None,
    }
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
