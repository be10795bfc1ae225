//! Bridges to HTTP services and databases. They hold the credentials, and a task gives only the
//! name of an operation and its arguments.

mod database;
mod http;
mod openapi;
mod postgres;
mod request;
mod service;
mod sqlite;

use indexmap::IndexMap;
use serde_json::{Map, Value};
use skep_protocol::{Call, Failure, Target, value};
use skep_swarm::bridge::{Bridge, Operation, find};

use self::database::Sql;
use self::http::{Http, Source};
use crate::Offer;
use crate::roster::{Performer, Seat};

pub(crate) fn performer(bridge: Bridge) -> Box<dyn Performer> {
    match bridge {
        Bridge::Http(service, routes) => Box::new(Http::new(service, Source::Declared(routes))),
        Bridge::OpenApi(service, place, only) => {
            Box::new(Http::new(service, Source::Document { place, only }))
        }
        Bridge::Sql(database, queries) => Box::new(Sql::new(database, queries)),
    }
}

fn offer<T>(seat: Seat<'_>, name: &str, operation: &Operation<T>) -> Offer {
    let about = [&seat.agent.description, &operation.description].into_iter().flatten();
    let about = Vec::from_iter(about.map(String::as_str)).join(" ");
    Offer {
        target: Target { agent: seat.agent.name.clone(), tool: Some(name.into()) },
        description: Some(about).filter(|it| !it.is_empty()),
        input_schema: Some(operation.input_schema.json().clone()),
        output_schema: None,
    }
}

/// What a call is to do, and its arguments, which fit.
fn choose<'a, T>(
    operations: &'a IndexMap<String, Operation<T>>,
    call: &'a Call,
) -> Result<(&'a T, &'a Map<String, Value>), Failure> {
    let choose = || {
        let operation = find(operations, call.agent.tool.as_deref().unwrap_or_default())?;
        let misfit = || format!("`args` is an object, not {}", value::kind(&call.args));
        let args = call.args.as_object().ok_or_else(misfit)?;
        operation.input_schema.check(&call.args).map_err(|why| format!("bad arguments: {why}"))?;
        Ok::<_, String>((&operation.action, args))
    };
    choose().map_err(Failure::lasting)
}

/// A failure, with the name of what failed before it.
fn blame(name: &dyn std::fmt::Display, failure: Failure) -> Failure {
    Failure { message: format!("`{name}`: {}", failure.message), ..failure }
}
