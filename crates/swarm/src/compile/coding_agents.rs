//! Checks an agent with `harness` or `acp`.

use skep_protocol::{HARNESSES, acp_command};

use super::agents::{Compiler, Moment};
use crate::file::{AgentFields, Permissions};
use crate::problem::Trail;
use crate::{CodingAgent, unknown};

/// Says why this is no rule of `allow_run`, if it is none.
pub fn check_command_rule(rule: &str) -> Result<(), &'static str> {
    if rule.trim().is_empty()
        || rule.contains(|c: char| ";|&<>`$(){}\\!#*\"'".contains(c) || c.is_control())
    {
        return Err(
            "a rule is the first words of one command, such as `npm test`, with no quotes, wildcard or other syntax of a shell",
        );
    }
    Ok(())
}

impl Compiler<'_> {
    pub(super) fn coding_agent(
        &mut self,
        fields: &AgentFields,
        trail: &Trail,
    ) -> Option<CodingAgent> {
        let asks = fields.permissions == Some(Permissions::Ask);
        for (at, rule) in fields.allow_run.iter().enumerate() {
            self.checker.accept(&trail.to("allow_run").to(at), check_command_rule(rule));
        }
        let argv = match (&fields.acp, &fields.harness) {
            (Some(argv), _) => self.argv(argv, &trail.to("acp"), Moment::Start)?,
            (None, harness) => {
                let (harness, at) = (harness.as_ref()?, trail.to("harness"));
                let argv = harness.as_array().map_or(std::slice::from_ref(harness), |words| words);
                let name = argv.first().map(skep_protocol::value::as_text).unwrap_or_default();
                if !HARNESSES.contains(&&*name) {
                    return self.checker.refuse(&at, unknown("harness", &name, HARNESSES));
                }
                if let Some(command) =
                    acp_command(&name).filter(|_| asks || !fields.allow_run.is_empty())
                {
                    let why = format!(
                        "{name} takes `allow_run` and `permissions` only over ACP; write `acp: [{}]`",
                        command.join(", ")
                    );
                    return self.checker.refuse(&at, why);
                }
                self.argv(argv, &at, Moment::Start)?
            }
        };
        let mut text = |field, text: &Option<String>, moment| {
            self.text(text.as_ref()?, &trail.to(field), moment)
        };
        Some(CodingAgent {
            argv,
            speaks_acp: fields.acp.is_some(),
            session: text("session", &fields.session, Moment::Question),
            allow_run: fields.allow_run.clone(),
            asks,
            instructions: text("instructions", &fields.instructions, Moment::Task),
            folder: text("folder", &fields.folder, Moment::Task),
            worktree: fields.worktree,
            allow_edits: fields.allow_edits,
            price: fields.price,
        })
    }
}
