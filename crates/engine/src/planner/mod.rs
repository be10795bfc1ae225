//! Has the default model write a plan or a summary, and repair a plan that is at fault.

mod prompt;

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;
use skep_agents::{Conversation, Link, Offer, Output, Query, Roster, Signal};
use skep_models::{Reply, Turn};
use skep_protocol::{Data, Failure, Response, Target, text, value};
use skep_swarm::{CallTemplate, Period, Swarm, parse_document, unknown};
use tokio::sync::mpsc;

use crate::scheduler::{Brief, Purpose};

/// A third faulty plan fails the run.
const TRIES: u32 = 3;
/// How long a server may take to list its tools. `npx` may have to fetch it first.
const LISTING_TIMEOUT: Duration = Duration::from_secs(60);

/// What a plan can call.
#[derive(Default)]
struct Catalogue {
    offers: Vec<Offer>,
    /// Why each server that is missing from them could not be asked.
    absent: Vec<String>,
}

impl Catalogue {
    async fn gather(roster: &Roster) -> Self {
        let bundle = roster.bundle();
        let listings = bundle.main().agents.keys().map(async |name| {
            let target = Target::from(name.clone());
            let listing =
                tokio::time::timeout(LISTING_TIMEOUT, roster.offers(bundle.main_index(), &target));
            let late = || {
                Failure::passing(format!("`{name}` listed no tools in {}", Period(LISTING_TIMEOUT)))
            };
            listing.await.unwrap_or_else(|_| Err(late()))
        });
        let mut catalogue = Self::default();
        for listing in join_all(listings.collect::<Vec<_>>()).await {
            match listing {
                Ok(offers) => catalogue.offers.extend(offers),
                Err(failure) => catalogue.absent.push(roster.mask().text(&failure.message)),
            }
        }
        catalogue
    }

    /// What the file's own checks cannot know: the servers' tools, and their arguments.
    fn check(&self, call: &CallTemplate) -> Result<(), String> {
        let Some(offer) = self.offers.iter().find(|offer| offer.target == call.agent) else {
            return Err(unknown(
                "agent",
                &call.agent.to_string(),
                self.offers.iter().map(|o| o.target.to_string()),
            ));
        };
        offer.input_schema.iter().try_for_each(|schema| call.check_names(schema))
    }
}

/// What is wrong with a reply.
enum Flaw {
    /// In words for the model, which may mend it.
    Fault(String),
    /// The model says that no plan can reach the goal.
    Impossible(String),
}

/// Carries out one of the planner's tasks. The result is a plan, or a summary as a string.
pub(crate) async fn think(roster: &Roster, brief: &Brief, link: &Link) -> Result<Output, Failure> {
    let client = roster.model(roster.bundle().main_index(), Swarm::DEFAULT_MODEL)?;
    let catalogue = match brief.purpose {
        Purpose::Summary { may_replan: false, .. } => None,
        _ => Some(Catalogue::gather(roster).await),
    };
    let prompt = prompt::prompt(brief, catalogue.as_ref());
    let mut conversation = Conversation::new(client, prompt, &brief.replies, link);
    let mut fault = String::new();
    for _ in 0..TRIES {
        fault = match read(&*conversation.reply().await?, roster, brief, catalogue.as_ref()) {
            Ok(value) => return Ok(Output::new(value)),
            Err(Flaw::Impossible(why)) => {
                let absent = catalogue.iter().flat_map(|catalogue| &catalogue.absent);
                let why = absent.fold(why, |why, absent| format!("{why}; {absent}"));
                return Err(Failure::lasting(format!(
                    "the swarm's agents cannot reach the goal: {why}"
                )));
            }
            Err(Flaw::Fault(fault)) => fault,
        };
        conversation
            .add(Turn::User(format!("That reply cannot be used:\n{fault}\nReply again, in full.")));
    }
    Err(Failure::lasting(format!("{TRIES} replies in a row were at fault; the last: {fault}")))
}

fn read(
    reply: &Reply,
    roster: &Roster,
    brief: &Brief,
    catalogue: Option<&Catalogue>,
) -> Result<Value, Flaw> {
    if let Some(flaw) = &reply.flaw {
        return Err(Flaw::Fault(flaw.clone()));
    }
    let json = reply.json_text();
    let parsed = serde_json::from_str::<Value>(&json);
    if let Purpose::Summary { .. } = brief.purpose {
        let has_steps =
            |plan: &Value| plan["steps"].as_object().is_some_and(|steps| !steps.is_empty());
        let is_plan =
            parsed.as_ref().map_or(json.starts_with('{') && json.contains("\"steps\""), has_steps);
        if !is_plan || brief.goal.is_none() {
            return Ok(reply.text().trim().into());
        }
    }
    let document =
        parsed.map_err(|why| Flaw::Fault(format!("it is not one JSON object: {why}")))?;
    if let Some(why) = document.get("impossible").filter(|_| document.get("steps").is_none()) {
        return Err(Flaw::Impossible(text::head(&value::as_text(why), 1000)));
    }
    // The scheduler refuses a plan that nobody asked for, by the name of the limit.
    let Some(catalogue) = catalogue else { return Ok(document) };
    // JSON lets a repeated key pass, and with it a lost step. The file's parser does not.
    parse_document(&json).map_err(|problem| Flaw::Fault(problem.message))?;
    let finished: Vec<_> =
        brief.steps.iter().filter(|past| past.finished).map(|past| past.step.clone()).collect();
    let plan = roster
        .bundle()
        .plan(&document, &finished)
        .map_err(|problems| Flaw::Fault(problems.to_string()))?;
    let calls = plan.steps.iter().flat_map(|step| step.calls().map(move |call| (&step.name, call)));
    let faults = calls
        .filter_map(|(name, call)| Some(format!("steps.{name}: {}", catalogue.check(call).err()?)));
    match faults.take(20).collect::<Vec<_>>() {
        faults if faults.is_empty() => Ok(document),
        faults => Err(Flaw::Fault(faults.join("\n"))),
    }
}

/// Plans a goal without a run, so nothing is stored and no step starts.
pub async fn draft(roster: &Roster, goal: &str, inputs: Data) -> Result<Data, Failure> {
    let purpose = Purpose::Plan { fault: None };
    let brief =
        Brief { goal: Some(goal.into()), inputs, purpose, steps: Vec::new(), replies: Vec::new() };
    let (sender, mut letters) = mpsc::channel(1);
    let thinking = async {
        let link = Link::new(0, sender);
        tokio::time::timeout(crate::scheduler::PLANNER_TIMEOUT, think(roster, &brief, &link)).await
    };
    let consent = async {
        while let Some(letter) = letters.recv().await {
            if let Signal::Query(Query::MayCallModel | Query::Replied(_), answer) = letter.signal {
                let _ = answer.send(Ok(Response::Value(Arc::default())));
            }
        }
    };
    let (outcome, ()) = tokio::join!(thinking, consent);
    let mut outcome = outcome.unwrap_or_else(|_| Err(Failure::passing("the model took too long")));
    roster.mask().outcome(&mut outcome);
    outcome.map(|output| output.value)
}
