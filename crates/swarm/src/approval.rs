//! `approval`: a question, or a condition that says whether to ask a plain one.

use serde_json::Value;
use skep_protocol::value;

use crate::{EvalError, Lookup, Template};

/// What a person is asked before a task starts.
#[derive(Debug, Clone)]
pub struct Approval {
    pub(crate) template: Template,
    /// The question for a condition that holds.
    plain: String,
}

impl Approval {
    /// Reads the field. `parse` reports the faults of its expressions, and gives `None` for those.
    pub(crate) fn read(
        field: Option<&Value>,
        plain: String,
        parse: impl FnOnce(&Value) -> Option<Template>,
    ) -> Result<Option<Self>, &'static str> {
        let written = match field {
            None | Some(Value::Bool(false)) => return Ok(None),
            Some(Value::Bool(true)) => true.into(),
            // The line break that ends a YAML block must not turn a condition into text.
            Some(Value::String(text)) => text.trim().into(),
            Some(_) => return Err("expected a question, a condition or `true`"),
        };
        Ok(parse(&written).map(|template| Self { template, plain }))
    }

    pub fn template(&self) -> &Template {
        &self.template
    }

    /// The question to ask, unless this is a condition that does not hold.
    pub fn question(&self, names: &dyn Lookup) -> Result<Option<String>, EvalError> {
        Ok(match &*self.template.render(names)? {
            Value::Bool(false) => None,
            Value::Bool(true) | Value::Null => Some(self.plain.clone()),
            words => Some(value::as_text(words)),
        })
    }
}
