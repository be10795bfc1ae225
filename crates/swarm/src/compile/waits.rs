//! Checks what a step waits for: a time, a signal, an event or a person's answer.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;
use skep_protocol::value;

use super::agents::is_plain_name;
use super::checker::Checker;
use super::steps::StepCompiler;
use crate::file::{StepFields, WaitFields};
use crate::problem::Trail;
use crate::{Action, Approval, Period, Schema, Step, schema, unknown};

impl StepCompiler<'_> {
    pub(super) fn sleep(&mut self, json: &Value) -> Option<Action> {
        let trail = self.trail.to("sleep");
        let template = self.template(json, &trail)?;
        if let Some(literal) = template.as_literal() {
            self.checker.accept(
                &trail,
                Period::end_of_sleep(&value::as_text(literal), Timestamp::UNIX_EPOCH),
            )?;
        }
        Some(Action::Sleep(template))
    }

    pub(super) fn wait(&mut self, json: &Value) -> Option<Action> {
        let trail = self.trail.to("wait");
        if let Some(name) = json.as_str() {
            let why = "a signal's name is up to 64 letters, digits, `_` and `-`, written out; to wait for a time, write `sleep`";
            let is_name = is_plain_name(name) && name.parse::<Period>().is_err();
            return self
                .checker
                .accept(&trail, is_name.then(|| Action::Signal(name.into())).ok_or(why));
        }
        let WaitFields { trigger, key } = self.checker.fields(json, &trail)?;
        if !self.names.triggers.contains(trigger.as_str()) {
            return self
                .checker
                .refuse(&trail.to("trigger"), unknown("trigger", &trigger, &self.names.triggers));
        }
        Some(Action::Event { trigger, key: self.template(&key, &trail.to("key"))? })
    }

    pub(super) fn schema(&mut self, fields: &StepFields) -> Option<Schema> {
        let (json, trail) = (fields.schema.as_ref()?, self.trail.to("schema"));
        let asks =
            fields.ask.is_some() || fields.fallback.iter().any(|fallback| fallback.ask.is_some());
        self.checker.forbid(
            &self.trail,
            "without `ask` or `wait`",
            &[("schema", !asks && fields.wait.is_none())],
        );
        if let Some((keyword, why)) = schema::slip(json) {
            return self.checker.refuse(&trail.to(keyword), why);
        }
        self.checker.accept(&trail, Schema::with_formats(json.clone()))
    }

    pub(super) fn check_edits(&mut self, approval: &Approval, action: &Action) {
        let trail = self.trail.to("approval");
        let Action::Call(call) = action else {
            return self.checker.forbid(
                &trail,
                "without `agent`",
                &[("edit", !approval.edit.is_empty())],
            );
        };
        let Some(given) = call.args.keys() else { return };
        for name in approval.edit.iter().filter(|name| !given.contains(&name.as_str())) {
            self.checker.report(&trail.to("edit"), unknown("argument", name, &given));
        }
    }
}

/// A sender is told at once whether its value fits, so all who might take it must agree on that.
pub(super) fn check_schemas<'a>(checker: &mut Checker, steps: impl Iterator<Item = &'a Arc<Step>>) {
    let mut firsts = HashMap::new();
    for step in steps {
        let awaited = match &step.action {
            Action::Signal(name) => ("signal", name),
            Action::Event { trigger, .. } => ("trigger", trigger),
            _ => continue,
        };
        let first = firsts.entry(awaited).or_insert(step);
        if first.schema.as_ref().map(Schema::json) != step.schema.as_ref().map(Schema::json) {
            let why = format!(
                "`{}` waits for the same {}, so both need the same `schema`",
                first.name, awaited.0
            );
            checker.report(&Trail::of("steps").to(&step.name), why);
        }
    }
}
