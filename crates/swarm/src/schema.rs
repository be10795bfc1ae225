//! Users' JSON Schemas, compiled.

use std::sync::Arc;

use jsonschema::Validator;
use serde_json::Value;
use skep_protocol::text;

/// A JSON Schema that is known to be valid. It never fetches a `$ref`.
#[derive(Debug, Clone)]
pub struct Schema {
    json: Value,
    validator: Arc<Validator>,
}

impl Schema {
    /// Compiles a schema, or says what is wrong with it.
    pub fn new(json: Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(&json)
            .map_err(|why| format!("not a valid JSON Schema: {why}"))?;
        Ok(Self { json, validator: validator.into() })
    }

    pub fn json(&self) -> &Value {
        &self.json
    }

    /// Says in what ways a value does not fit, naming the first few.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        let describe = |fault: jsonschema::ValidationError<'_>| {
            let small = skep_protocol::value::size(fault.instance()) <= 120;
            let what = if small { fault.to_string() } else { fault.masked().to_string() };
            match fault.instance_path().as_str() {
                "" => text::head(&what, 400),
                path => format!("at {path}: {}", text::head(&what, 400)),
            }
        };
        let faults: Vec<_> = self.validator.iter_errors(value).take(5).map(describe).collect();
        if faults.is_empty() { Ok(()) } else { Err(faults.join("; ")) }
    }
}
