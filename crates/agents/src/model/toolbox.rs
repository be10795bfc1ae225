//! The agents in a model's `tools`, as functions that it can call.

use std::sync::atomic::Ordering;

use futures::future::join_all;
use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use skep_models::{Reply, Tool, ToolCall};
use skep_protocol::{Call, Data, Failure, Response, Target, value};
use skep_swarm::{Agent, Schema, unknown};

use super::refs::Refs;
use crate::performer::Declaration;
use crate::{Catalogue, Link, Query};

/// The strictest provider's limit on a function's name.
const MAX_NAME: usize = 64;
const FIND: &str = "find_tools";
/// How many tools one search adds. In a crowded prompt, the oldest give way.
const FOUND: usize = 5;

pub(super) struct Toolbox<'a> {
    catalogue: Catalogue<'a>,
    caller: &'a Agent,
    /// The keys are the names under which the tools are offered. All can be called, shown or not.
    names: IndexMap<String, Target>,
    shown: IndexSet<Target>,
    /// Whether what the model searches for may be private.
    is_private: bool,
    /// How often servers had changed their tools when these were gathered.
    changes: u64,
}

/// What one of a reply's calls comes to.
enum Intent {
    Call(Call),
    Told(String),
    /// It cannot be made as written.
    Slip(String),
}

impl<'a> Toolbox<'a> {
    /// If there are many tools, it shows those that fit the `need`.
    pub(super) async fn gather(
        declaration: Declaration<'a>,
        need: &str,
        budget: usize,
        is_private: bool,
    ) -> Result<Self, Failure> {
        let changes = declaration.host.tool_changes.load(Ordering::Relaxed);
        let catalogue = Catalogue::of_agent(declaration, budget).await?;
        let mut names = IndexMap::<String, Target>::new();
        for offer in catalogue.offers() {
            let target = offer.target.to_string();
            let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
            let mut name = target.replace('.', "__").replace(|c| !plain(c), "_");
            if name.len() > MAX_NAME || names.contains_key(&name) {
                name.truncate(MAX_NAME - 9);
                name = format!("{name}_{}", &value::hash(&target)[..8]);
            }
            names.insert(name, offer.target.clone());
        }
        let shown = catalogue
            .best(need, is_private)
            .await?
            .into_iter()
            .map(|offer| offer.target.clone())
            .collect();
        Ok(Self { catalogue, caller: declaration.agent, names, shown, is_private, changes })
    }

    /// Gathers the tools anew if a server has changed its own. Those that were shown stay shown.
    pub(super) async fn refresh(
        &mut self,
        declaration: Declaration<'a>,
        need: &str,
        budget: usize,
    ) -> Result<(), Failure> {
        if self.changes != declaration.host.tool_changes.load(Ordering::Relaxed) {
            let earlier = std::mem::replace(
                self,
                Self::gather(declaration, need, budget, self.is_private).await?,
            );
            self.shown.extend(earlier.shown);
        }
        Ok(())
    }

    /// The name under which the model is shown this tool, if it is.
    pub(super) fn name_of(&self, tool: &str) -> Option<String> {
        let target = Target::from(tool.to_owned());
        self.names
            .iter()
            .find(|(_, named)| **named == target && self.shown.contains(&target))
            .map(|(name, _)| name.clone())
    }

    /// The schema of a tool's arguments, less those that are bound.
    fn schema(&self, target: &Target) -> Option<Value> {
        let mut schema = self.catalogue.get(target)?.input_schema.clone()?;
        for (name, _) in self.caller.bound(target) {
            if let Some(fields) = schema.get_mut("properties").and_then(Value::as_object_mut) {
                fields.shift_remove(name);
            }
            if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
                required.retain(|other| other != name);
            }
        }
        Some(schema)
    }

    pub(super) fn tools(&self) -> Vec<Tool> {
        let anything =
            || json!({ "type": "object", "properties": {}, "additionalProperties": true });
        let tool = |(name, target): (&String, &Target)| {
            let offer = self.catalogue.get(target).filter(|_| self.shown.contains(target))?;
            let schema = self.schema(target).unwrap_or_else(anything);
            Some(Tool { name: name.clone(), description: offer.description.clone(), schema })
        };
        let find = self.catalogue.is_large().then(|| Tool {
            name: FIND.into(),
            description: Some("There are more tools than these. Say what you need, to be given those that fit.".into()),
            schema: json!({ "type": "object", "properties": { "query": { "type": "string" } }, "required": ["query"] }),
        });
        self.names.iter().filter_map(tool).chain(find).collect()
    }

    /// Makes a reply's calls side by side. Returns what to tell the model of each and, if not one
    /// could be made as written, why.
    pub(super) async fn call(
        &mut self,
        turn: u32,
        reply: &Reply,
        refs: &mut Refs,
        link: &Link,
    ) -> Result<(Vec<(ToolCall, String)>, Option<String>), Failure> {
        let (room, mut intents) = (refs.room / reply.calls().count(), Vec::new());
        for wanted in reply.calls() {
            intents.push(self.intent(wanted, refs, room).await?);
        }
        let slip = match intents.first() {
            Some(Intent::Slip(why))
                if intents.iter().all(|intent| matches!(intent, Intent::Slip(_))) =>
            {
                Some(why.clone())
            }
            _ => None,
        };
        // Whatever a tool gave may be private; only the scheduler knows.
        self.is_private |= intents.iter().any(|intent| matches!(intent, Intent::Call(_)));
        let outcomes = intents.into_iter().enumerate().map(async |(at, intent)| match intent {
            Intent::Call(call) => {
                match link.ask(Query::Tool { place: format!("{turn}.{at}"), call }).await {
                    Ok(Response::Value(result)) => Ok(result),
                    Ok(_) => Err("Error: there was no result".into()),
                    Err(refusal) => Err(format!("Error: {refusal}")),
                }
            }
            Intent::Told(words) => Err(words),
            Intent::Slip(why) => Err(format!("Error: {why}")),
        });
        let outcomes: Vec<Result<Data, String>> = join_all(Vec::from_iter(outcomes)).await;
        let told = reply.calls().zip(outcomes).enumerate().map(|(at, (wanted, outcome))| {
            let name = format!("result.{turn}.{at}");
            let text = outcome.map_or_else(
                |words| words,
                |result| refs.value(&name, Value::clone(&result), room),
            );
            (wanted.clone(), text)
        });
        Ok((told.collect(), slip))
    }

    async fn intent(
        &mut self,
        wanted: &ToolCall,
        refs: &Refs,
        room: usize,
    ) -> Result<Intent, Failure> {
        let ToolCall { name, args, .. } = wanted;
        let outcome = match self.names.get(name) {
            Some(target) => self.check(name, target, args).map(Intent::Call),
            None if name == FIND => {
                match args["query"].as_str().filter(|query| !query.trim().is_empty()) {
                    Some(query) => Ok(Intent::Told(self.find(query).await?)),
                    None => Err(format!("`{FIND}` needs a `query`")),
                }
            }
            None => match refs.call(name, args, room) {
                Some(answer) => answer.map(Intent::Told),
                None => Err(unknown("tool", name, self.names.keys())),
            },
        };
        Ok(outcome.unwrap_or_else(Intent::Slip))
    }

    async fn find(&mut self, query: &str) -> Result<String, Failure> {
        let found = self.catalogue.fit(self.catalogue.search(query, self.is_private, FOUND).await?);
        let found = IndexSet::<_>::from_iter(found.into_iter().map(|offer| offer.target.clone()));
        self.shown.retain(|target| !found.contains(target));
        self.shown.extend(found.iter().cloned());
        while self.shown.len() > found.len()
            && self
                .catalogue
                .crowds(self.shown.iter().filter_map(|target| self.catalogue.get(target)))
        {
            self.shown.shift_remove_index(0);
        }
        let names = self
            .names
            .iter()
            .filter(|(_, target)| found.contains(*target))
            .map(|(name, _)| name.as_str());
        Ok(match Vec::from_iter(names).join(", ") {
            none if none.is_empty() => "No tool fits that. Try other words.".into(),
            names => format!("You now have these tools: {names}"),
        })
    }

    fn check(&self, name: &str, target: &Target, args: &Value) -> Result<Call, String> {
        if !args.is_object() {
            return Err(format!(
                "the arguments for `{name}` must be an object, not {}",
                value::kind(args)
            ));
        }
        // A server's schema that does not compile is for the server to enforce.
        let schema = self.schema(target);
        if let Some(Ok(schema)) = schema.map(Schema::new) {
            schema.check(args).map_err(|why| format!("bad arguments for `{name}`: {why}"))?;
        }
        Ok(Call::new(target.clone(), args.clone().into()))
    }
}
