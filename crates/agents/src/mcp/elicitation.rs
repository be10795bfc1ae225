//! Puts a server's question to a person. The values that it wants are in the note of their answer.

use rmcp::model::{ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::{Map, Value};
use skep_protocol::Failure;
use skep_protocol::{Answer, Request, Response, json, text, value};
use skep_swarm::{Schema, unknown};

use crate::{Link, Query};

/// An answer that does not fit is asked for again, so many times in all.
const ROUNDS: u32 = 5;

/// Fails if the task ends first. That is no `cancel`, on which a server may go on without the answer.
pub(super) async fn ask(
    agent: &str,
    request: ElicitRequestParams,
    link: &Link,
) -> Result<ElicitResult, Failure> {
    let (question, form) = match request {
        ElicitRequestParams::FormElicitationParams { message, requested_schema, .. } => {
            let form = value::json(requested_schema);
            (format!("`{agent}` asks: {message}{}", describe(&form)), Some(form))
        }
        ElicitRequestParams::UrlElicitationParams { message, url, .. } => {
            (format!("`{agent}` asks: {message}\nApprove this once you have been to {url}"), None)
        }
        _ => return Ok(ElicitResult::new(ElicitationAction::Decline)),
    };
    let mut fault = String::new();
    for _ in 0..ROUNDS {
        let Response::Value(answer) =
            link.ask(Query::Request(Request::Ask(format!("{fault}{question}")))).await?
        else {
            break;
        };
        let Ok(Answer { approved: true, note }) = serde_json::from_value(Value::clone(&answer))
        else {
            return Ok(ElicitResult::new(ElicitationAction::Decline));
        };
        match form
            .as_ref()
            .map(|form| fill(form, note.as_deref().unwrap_or_default().trim()))
            .transpose()
        {
            Ok(content) => {
                let mut accepted = ElicitResult::new(ElicitationAction::Accept);
                accepted.content = content;
                return Ok(accepted);
            }
            Err(why) => fault = format!("That answer does not fit: {why}\n"),
        }
    }
    Ok(ElicitResult::new(ElicitationAction::Cancel))
}

fn fields(form: &Value) -> impl Iterator<Item = (&String, &Value)> {
    form["properties"].as_object().into_iter().flatten()
}

fn describe(form: &Value) -> String {
    let line = |(name, field): (&String, &Value)| {
        let list = field.get("items").unwrap_or(field);
        let titled = ["oneOf", "anyOf"]
            .iter()
            .filter_map(|key| list[key].as_array())
            .flatten()
            .map(|choice| &choice["const"]);
        let choices = Vec::from_iter(
            list["enum"].as_array().into_iter().flatten().chain(titled).map(value::as_text),
        );
        let mut about = vec![value::as_text(field.get("format").unwrap_or(&field["type"]))];
        about.extend((!choices.is_empty()).then(|| format!("of {}", choices.join(" | "))));
        about.extend(field.get("default").map(|default| format!("by default {default}")));
        about.extend(
            form["required"]
                .as_array()
                .filter(|names| names.iter().any(|it| it == name))
                .map(|_| "required".into()),
        );
        let words = field["description"].as_str().or(field["title"].as_str());
        let words = words.map(|words| format!(": {}", text::one_line(words, 200)));
        format!("\n  {name} ({}){}", about.join(", "), words.unwrap_or_default())
    };
    let lines = String::from_iter(fields(form).map(line));
    match fields(form).count() {
        0 => String::new(),
        1 => format!("\nGive this as the note of your answer:{lines}"),
        _ => format!("\nGive these as a JSON object in the note of your answer:{lines}"),
    }
}

/// The note is an object of values, or the value of the only field. Defaults fill the rest.
fn fill(form: &Value, note: &str) -> Result<Value, String> {
    let only = fields(form).next().filter(|_| fields(form).count() == 1);
    let mut given = match (json::read_strictly::<Value>(note), only) {
        (Ok(Value::Object(given)), _) => given,
        // To approve a question that is one switch is to say yes to it.
        (_, Some((name, field))) if note.is_empty() && field["type"] == "boolean" => {
            Map::from_iter([(name.clone(), true.into())])
        }
        _ if note.is_empty() || fields(form).next().is_none() => Map::new(),
        (Ok(value), Some((name, field))) if field["type"] != "string" => {
            Map::from_iter([(name.clone(), value)])
        }
        (_, Some((name, _))) => Map::from_iter([(name.clone(), note.into())]),
        (_, None) => {
            return Err(r#"the note is not a JSON object, such as {"name": "value"}"#.into());
        }
    };
    if let Some(stray) = given.keys().find(|name| form["properties"].get(name).is_none()) {
        return Err(unknown("field", stray, fields(form).map(|(name, _)| name)));
    }
    for (name, default) in
        fields(form).filter_map(|(name, field)| Some((name, field.get("default")?)))
    {
        given.entry(name).or_insert_with(|| default.clone());
    }
    let given = Value::from(given);
    Schema::with_formats(form.clone())?.check(&given).map(|()| given).map_err(|why| why.to_string())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_note_fills_a_form() {
        let form = |fields| json!({ "type": "object", "properties": fields });
        let two = form(
            json!({ "name": { "type": "string" }, "age": { "type": "integer", "default": 30 } }),
        );
        assert_eq!(fill(&two, r#"{"name": "Ann"}"#), Ok(json!({ "name": "Ann", "age": 30 })));
        for unfit in ["Ann", r#"{"nmae": "Ann"}"#, r#"{"age": "old"}"#] {
            assert!(fill(&two, unfit).is_err(), "{unfit}");
        }
        assert_eq!(
            fill(&form(json!({ "code": { "type": "string" } })), "12"),
            Ok(json!({ "code": "12" }))
        );
        assert_eq!(
            fill(&form(json!({ "sure": { "type": "boolean", "default": false } })), ""),
            Ok(json!({ "sure": true }))
        );
    }
}
