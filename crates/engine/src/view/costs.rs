//! Who has spent what in a run.

use skep_models::{Cost, Tokens};
use skep_swarm::{AgentKind, Swarm};

use crate::Run;
use crate::journal::{Line, Record, ScopeId};

/// One payment.
pub struct Expense {
    pub agent: String,
    /// The provider's name for the model, or the harness's own.
    pub model: String,
    pub tokens: Tokens,
    pub cost: Cost,
}

impl Run {
    /// The payment in the line that this run took in last, if it has one.
    pub fn expense(&self, Line(_, record): &Line) -> Option<Expense> {
        let (task, tokens, cost) = match record {
            Record::Replied { task, reply } => (Some(*task), reply.tokens, reply.cost),
            Record::Spent { task, tokens, cost } => (*task, *tokens, cost.unwrap_or_default()),
            // Its attempt has ended without saying what its tokens cost.
            Record::Failed { task, .. }
            | Record::Ended { task, .. }
            | Record::Succeeded { task, .. }
                if !self[*task].cost.is_known() =>
            {
                (Some(*task), Tokens::default(), Cost::unknown())
            }
            _ => return None,
        };
        let (agent, swarm) = (
            task.and_then(|task| self.agent(task)),
            self.swarm(task.map_or(ScopeId::MAIN, |task| self[task].scope)),
        );
        // A name that comes from a variable could be a secret.
        let named = |name: &str| {
            let given = swarm
                .models
                .get(name)
                .and_then(|model| model.name.as_ref()?.as_literal()?.as_str());
            given.unwrap_or(name).to_owned()
        };
        let model = match agent.map(|agent| &agent.kind) {
            Some(AgentKind::Model { model, .. }) => named(model),
            Some(AgentKind::Harness(coder)) => coder.argv[0].outline(),
            _ => named(Swarm::DEFAULT_MODEL),
        };
        let own = if task.is_some() { "(planner)" } else { "(thread)" };
        Some(Expense { agent: agent.map_or(own, |agent| &agent.name).into(), model, tokens, cost })
    }
}
