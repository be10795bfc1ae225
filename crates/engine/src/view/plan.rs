//! A goal's plans as one, and as a swarm file.

use std::path::Path;

use serde_json::{Value, json};
use skep_swarm::Bundle;

use crate::Run;
use crate::journal::{ScopeId, StepId};

impl Run {
    /// What the model planned, with the steps that later plans replaced left out.
    pub fn plan(&self) -> Option<Value> {
        let latest = self.plans.last()?;
        let steps =
            self[ScopeId::MAIN].steps.iter().map(|(name, step)| (name, self.written(*step)));
        let mut plan = json!({ "steps": steps.collect::<Value>() });
        if let Some(result) = latest.get("result") {
            plan["result"] = result.clone();
        }
        Some(plan)
    }

    /// A step as it was written. One from a later plan also `needs` those that ran before it.
    pub(crate) fn written(&self, id: StepId) -> Value {
        let (step, steps) = (&self[id], &self[ScopeId::MAIN].steps);
        let mut source = step.def.source.clone();
        if step.plan > 1 && step.def.after().all(|other| self[steps[other]].plan < step.plan) {
            let earlier = steps.iter().filter(|(_, other)| self[**other].plan < step.plan);
            let needs: Vec<_> = earlier.map(|(name, _)| name).collect();
            if !needs.is_empty() {
                source["needs"] = json!(needs);
            }
        }
        source
    }
}

/// A swarm file, to be kept in `folder`, that carries out `plan` on these inputs without planning.
pub fn saved_swarm(bundle: &Bundle, inputs: &Value, plan: &Value, folder: &Path) -> Value {
    let mut file = bundle.document().as_object().cloned().unwrap_or_default();
    file.retain(|field, _| {
        !matches!(field.as_str(), "steps" | "result" | "summary" | "folder" | "triggers")
    });
    // The name is what gives it the same shared space and cache.
    file.insert("name".into(), bundle.main().name.clone().into());
    if folder != bundle.main().folder {
        file.insert("folder".into(), bundle.main().folder.to_string_lossy().into());
    }
    for (name, value) in inputs.as_object().into_iter().flatten() {
        file["inputs"][name]["default"] = value.clone();
    }
    file.extend(plan.as_object().cloned().unwrap_or_default());
    file.into()
}
