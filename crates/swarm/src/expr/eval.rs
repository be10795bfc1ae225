//! Evaluates a translated expression, within a budget.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::LazyLock;

use minijinja::value::{Kwargs, Rest, StringInput, ValueKind, ValueOrKwargs};
use minijinja::{Environment, Error, ErrorKind, State, UndefinedBehavior, Value, context, filters};
use skep_protocol::value::{self, MAX_BYTES, Oversize};
use skep_protocol::{Data, text};

use super::translate::{Expression, Operand};
use super::{Lookup, compare, json, numbers};
use crate::unknown;

/// One unit of fuel is one instruction or about 64 bytes of data, so this bounds time and memory.
const FUEL: u64 = 4_000_000;

/// The filters that a file may use.
pub(super) const FILTERS: [&str; 46] = [
    "abs",
    "attr",
    "batch",
    "bool",
    "capitalize",
    "chain",
    "count",
    "d",
    "default",
    "dictsort",
    "first",
    "float",
    "format",
    "fromjson",
    "groupby",
    "indent",
    "int",
    "items",
    "join",
    "last",
    "length",
    "lines",
    "list",
    "lower",
    "map",
    "max",
    "min",
    "reject",
    "rejectattr",
    "replace",
    "reverse",
    "round",
    "select",
    "selectattr",
    "slice",
    "sort",
    "split",
    "string",
    "sum",
    "title",
    "tojson",
    "trim",
    "unique",
    "upper",
    "urlencode",
    "zip",
];

static JINJA: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut jinja = Environment::new();
    jinja.set_undefined_behavior(UndefinedBehavior::Strict);
    jinja.set_fuel(Some(FUEL));
    jinja.add_filter("_present", present);
    jinja.add_filter("_field", field);
    jinja.add_filter("_maybe", maybe);
    jinja.add_filter("string", string);
    jinja.add_filter("bool", boolean);
    jinja.add_filter("join", join);
    jinja.add_filter("default", default);
    jinja.add_filter("d", default);
    jinja.add_filter("map", map);
    jinja.add_filter("fromjson", from_json);
    compare::register(&mut jinja);
    numbers::register(&mut jinja);
    jinja
});

/// Compiling costs more than evaluating, but the result is too large to keep for each of 50,000 steps.
fn compiled(code: &str) -> Result<Rc<minijinja::Expression<'static, 'static>>, Error> {
    const KEPT: usize = 256;
    thread_local!(static RECENT: RefCell<HashMap<String, Rc<minijinja::Expression<'static, 'static>>>> = RefCell::default());
    RECENT.with_borrow_mut(|recent| {
        if let Some(known) = recent.get(code) {
            return Ok(known.clone());
        }
        if recent.len() == KEPT {
            recent.clear();
        }
        let fresh = JINJA.compile_expression_owned(code.to_owned())?;
        Ok(recent.entry(code.into()).or_insert(fresh.into()).clone())
    })
}

/// Why a template has no value. Evaluating it again would fail again.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EvalError {
    #[error("in `{}`: {why}", text::head(.expression, 200))]
    Expression { expression: String, why: String },
    #[error(transparent)]
    Oversize(#[from] Oversize),
}

pub(super) fn is_test(name: &str) -> bool {
    JINJA.empty_state().perform_test("test", &[name.into()]).unwrap_or(false)
}

impl Expression {
    /// `room` is how many more bytes the result may take; it shrinks by what it does take.
    pub(super) fn evaluate(
        &self,
        lookup: &dyn Lookup,
        room: &mut usize,
    ) -> Result<Data, EvalError> {
        let slots = self.slots.iter().map(|slot| match slot {
            Operand::Constant(value) => value.clone(),
            Operand::Read(read) => {
                let part = |field: &str| {
                    let value = json::view(lookup.field(&read.name, field)?);
                    Some(Value::from(std::collections::BTreeMap::from([(field.to_owned(), value)])))
                };
                let whole = || lookup.get(&read.name).map_or(Value::UNDEFINED, json::view);
                read.field.as_deref().and_then(part).unwrap_or_else(whole)
            }
        });
        let fault = |why: String| EvalError::Expression { expression: self.source.clone(), why };
        let value = compiled(&self.code)
            .and_then(|compiled| compiled.eval(context! { slot => slots.collect::<Value>() }))
            .map_err(|error| fault(explain(&error)))?;
        json::extract(&value, room).map_err(|error| match error {
            json::Unfit::Oversize(oversize) => oversize.into(),
            json::Unfit::NotJson(why) => fault(why),
        })
    }
}

fn explain(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it takes more work or memory than an expression may".into(),
        (_, Some(detail)) => detail.to_owned(),
        (kind, None) => kind.to_string(),
    }
}

pub(super) fn invalid(why: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, why)
}

fn present(value: &Value, name: Option<&str>) -> Result<Value, Error> {
    match name {
        _ if !value.is_undefined() => Ok(value.clone()),
        Some(name) if let Some(variable) = name.strip_prefix("secrets.") => {
            Err(invalid(format!("`{name}` is not set; export {variable} where skep runs")))
        }
        Some(name) => Err(invalid(format!("`{name}` is not set; `| default(…)` would stand in"))),
        None => Err(invalid("a filter found nothing; `| default(…)` would stand in".into())),
    }
}

pub(super) fn maybe(container: &Value, key: &Value) -> Value {
    container.get_item(key).unwrap_or(Value::UNDEFINED)
}

fn field(container: &Value, key: &Value, path: &str) -> Result<Value, Error> {
    let found = maybe(container, key);
    if !found.is_undefined() {
        return Ok(found);
    }
    Err(invalid(match container.kind() {
        ValueKind::Map => {
            let keys = container.try_iter()?.take(1000).map(|key| key.to_string());
            format!("`{path}`: {}", unknown("field", &key.to_string(), keys))
        }
        ValueKind::Seq if key.is_number() => {
            format!("`{path}` has no element {key}: its length is {}", container.len().unwrap_or(0))
        }
        ValueKind::Seq => format!("`{path}` has no field `{key}`: it is a list"),
        ValueKind::None => format!("`{path}` has no field `{key}`: it is null"),
        kind => format!("`{path}` has no field `{key}`: it is a {kind}"),
    }))
}

/// Unlike Jinja's own, this also replaces null.
fn default(value: &Value, other: Option<Value>, if_false: Option<bool>) -> Value {
    let absent = value.is_undefined() || value.is_none();
    if absent || (if_false == Some(true) && !value.is_true()) {
        other.unwrap_or(Value::from(()))
    } else {
        value.clone()
    }
}

/// Unlike Jinja's own, this reads text, so that `"false"` is not true.
fn boolean(value: &Value) -> Result<bool, Error> {
    match value.as_str().filter(|text| !text.is_empty()) {
        Some(word) => (word.to_lowercase().parse())
            .map_err(|_| invalid(format!("`{}` is neither true nor false", text::head(word, 80)))),
        None => Ok(value.is_true()),
    }
}

/// Unlike Jinja's own, this refuses an element that lacks the attribute.
fn map(state: &mut State, items: Value, args: Rest<ValueOrKwargs>) -> Result<Vec<Value>, Error> {
    let options = args.last().and_then(|last| Kwargs::try_from(Value::clone(last)).ok());
    let attribute = options.and_then(|options| options.peek::<Value>("attribute").ok());
    let mapped = filters::map(state, items, args)?;
    match (mapped.iter().position(Value::is_undefined), attribute) {
        (Some(at), Some(name)) => Err(invalid(format!("element {at} has no field `{name}`"))),
        _ => Ok(mapped),
    }
}

/// Writes a value as it is put into a longer string. Jinja's own writes Python's `True` and `None`.
fn spell(value: &Value, room: &mut usize) -> Result<Value, Error> {
    if value.as_str().is_some() {
        return Ok(value.clone());
    }
    json::extract(value, room).map(|json| value::as_text(&json).into()).map_err(|why| match why {
        json::Unfit::Oversize(oversize) => invalid(oversize.to_string()),
        json::Unfit::NotJson(why) => invalid(why),
    })
}

fn string(value: &Value) -> Result<Value, Error> {
    spell(value, &mut { MAX_BYTES })
}

fn join(
    state: &mut State,
    items: &Value,
    joiner: Option<StringInput<'_>>,
    attribute: Option<&str>,
    options: Kwargs,
) -> Result<Value, Error> {
    let mut room = MAX_BYTES;
    let items = if attribute.is_some() || options.has("attribute") {
        items.clone()
    } else {
        let words = items.try_iter()?.map(|item| {
            room = room.checked_sub(1).ok_or_else(|| invalid(Oversize::Bytes.to_string()))?;
            spell(&item, &mut room)
        });
        words.collect::<Result<_, _>>()?
    };
    filters::join(state, &items, joiner, attribute, options)
}

fn from_json(text: &str) -> Result<Value, Error> {
    let parsed = skep_protocol::json::read(text);
    parsed.map(json::view).map_err(|why| invalid(format!("`fromjson` was not given JSON: {why}")))
}
