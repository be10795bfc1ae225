//! The agents in a model's `tools`, as functions that it can call.

use futures::future::try_join_all;
use indexmap::IndexMap;
use serde_json::json;
use skep_models::{Reply, Tool, ToolCall};
use skep_protocol::{Call, Code, Failure, Response, value};
use skep_swarm::{Schema, unknown};

use crate::roster::Seat;
use crate::{Link, Offer, Query};

/// The strictest provider's limit on a function's name.
const MAX_NAME: usize = 64;

/// By the name under which each is offered.
pub(super) struct Toolbox(IndexMap<String, Offer>);

impl Toolbox {
    pub(super) async fn gather(seat: Seat<'_>, swarm: usize) -> Result<Self, Failure> {
        let offers = seat.agent.tools.iter().map(|target| seat.roster.offers(swarm, target));
        let mut tools = IndexMap::<String, Offer>::new();
        for offer in try_join_all(offers).await?.into_iter().flatten() {
            let target = offer.target.to_string();
            let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
            let mut name = target.replace('.', "__").replace(|c| !plain(c), "_");
            if name.len() > MAX_NAME
                || tools.get(&name).is_some_and(|other| other.target != offer.target)
            {
                name.truncate(MAX_NAME - 9);
                name = format!("{name}_{}", &value::hash(&target)[..8]);
            }
            tools.insert(name, offer);
        }
        Ok(Self(tools))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn tools(&self) -> Vec<Tool> {
        let anything =
            || json!({ "type": "object", "properties": {}, "additionalProperties": true });
        let tool = |(name, offer): (&String, &Offer)| Tool {
            name: name.clone(),
            description: offer.description.clone(),
            schema: offer.input_schema.clone().unwrap_or_else(anything),
        };
        self.0.iter().map(tool).collect()
    }

    /// Makes a reply's calls side by side. Returns what to tell the model of each and, if not one
    /// could be made as written, why.
    pub(super) async fn call(
        &self,
        turn: u32,
        reply: &Reply,
        link: &Link,
    ) -> Result<(Vec<(ToolCall, String)>, Option<String>), Failure> {
        let checked: Vec<_> = reply.calls().map(|wanted| (wanted, self.check(wanted))).collect();
        let all_bad = checked.iter().all(|(_, call)| call.is_err());
        let slip = checked.first().and_then(|(_, call)| call.clone().err()).filter(|_| all_bad);
        let results = checked.into_iter().enumerate().map(async |(at, (wanted, call))| {
            let outcome = match call {
                Ok(call) => link.ask(Query::Tool { place: format!("{turn}.{at}"), call }).await,
                Err(why) => Err(Code::Invalid.because(why)),
            };
            let text = match outcome {
                Ok(Response::Value(result)) => value::as_text(&result),
                Err(refusal) if refusal.code == Code::Forbidden => return Err(refusal.into()),
                Err(refusal) => format!("Error: {refusal}"),
                Ok(_) => return Err(Failure::lasting("a tool call was answered with no result")),
            };
            Ok((wanted.clone(), text))
        });
        Ok((try_join_all(results.collect::<Vec<_>>()).await?, slip))
    }

    fn check(&self, wanted: &ToolCall) -> Result<Call, String> {
        let ToolCall { name, args, .. } = wanted;
        let offer = self.0.get(name).ok_or_else(|| unknown("tool", name, self.0.keys()))?;
        if !args.is_object() {
            return Err(format!(
                "the arguments for `{name}` must be an object, not {}",
                value::kind(args)
            ));
        }
        // A server's schema that does not compile is for the server to enforce.
        if let Some(Ok(schema)) = offer.input_schema.clone().map(Schema::new) {
            schema.check(args).map_err(|why| format!("bad arguments for `{name}`: {why}"))?;
        }
        Ok(Call { agent: offer.target.clone(), args: args.clone().into(), task: None })
    }
}
