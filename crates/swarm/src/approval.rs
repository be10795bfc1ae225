//! `approval`: a question, or a condition that says whether to ask a plain one.

use serde::Deserialize;
use serde_json::Value;
use skep_protocol::value;

use crate::{Lookup, Template};

/// What a person is asked before a task starts.
#[derive(Debug, Clone)]
pub struct Approval {
    when: Option<Template>,
    /// It gives the question, or else whether to ask the plain one.
    pub(crate) template: Template,
    plain: String,
    /// The arguments that the person may change.
    pub edit: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    when: Option<Value>,
    text: Option<String>,
    edit: Vec<String>,
}

impl Approval {
    /// Reads the field. `parse` reports the faults of its expressions, and gives `None` for those.
    pub(crate) fn read(
        field: Option<&Value>,
        plain: String,
        mut parse: impl FnMut(&Value) -> Option<Template>,
    ) -> Result<Option<Self>, String> {
        let Fields { when, text, edit } = match field {
            None | Some(Value::Bool(false)) => return Ok(None),
            Some(Value::Bool(true)) => Fields::default(),
            Some(Value::String(text)) => Fields { text: Some(text.clone()), ..Fields::default() },
            Some(fields @ Value::Object(_)) => Fields::deserialize(fields)
                .map_err(|why| crate::compile::reword(&why.to_string()))?,
            Some(_) => {
                return Err(
                    "expected a question, a condition, `true` or `{when, text, edit}`".into()
                );
            }
        };
        // The line break that ends a YAML block must not turn a condition into text.
        let mut parse =
            |json: Value| parse(&json.as_str().map_or(json.clone(), |text| text.trim().into()));
        let when = when.and_then(&mut parse);
        if when.as_ref().and_then(Template::as_literal).is_some_and(|literal| !literal.is_boolean())
        {
            return Err("its `when` is true, false or `${{ … }}`".into());
        }
        Ok(parse(text.map_or(true.into(), Value::from)).map(|template| Self {
            when,
            template,
            plain,
            edit,
        }))
    }

    /// What the question is made from.
    pub fn template(&self) -> &Template {
        &self.template
    }

    /// The question to ask, unless this has a condition that does not hold.
    pub fn question(&self, names: &dyn Lookup) -> Result<Option<String>, String> {
        let render = |template: &Template| template.render(names).map_err(|why| why.to_string());
        match self.when.as_ref().map(render).transpose()?.as_deref() {
            None | Some(Value::Bool(true)) => {}
            Some(Value::Bool(false)) => return Ok(None),
            Some(other) => {
                return Err(format!("`when` must be true or false, but is {}", value::kind(other)));
            }
        }
        Ok(match &*render(&self.template)? {
            // With a `when`, the text only says what is asked, and never whether.
            Value::Bool(false) if self.when.is_none() => None,
            Value::Bool(_) | Value::Null => Some(self.plain.clone()),
            words => Some(value::as_text(words)),
        })
    }
}
