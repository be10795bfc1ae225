//! A conversation over several runs. Each run is one turn, which is an entry of memory.
//!
//! When the turns outgrow their budget, a model sums up the oldest. The summary is one more entry,
//! whose tag has the number of the last turn that it covers. The turns themselves stay as they are.

use skep_agents::{Chat, Roster};
use skep_memory::{Cut, Note, Scope};
use skep_models::{estimate, fitting};
use skep_protocol::{Failure, text, value};
use skep_store::{Filter, Memory, Source};
use skep_swarm::Swarm;

use crate::Run;
use crate::journal::Thread;
use crate::scheduler::PLANNER_TIMEOUT;

/// A thread's budget in a swarm without models.
const PLAIN_BUDGET: usize = 16_000;
const COVERS: &str = "sums-up-to-";
const MAX_PART_BYTES: usize = 64 << 10;

pub(crate) async fn add_turn(roster: &Roster, run: &Run) -> Result<(), Failure> {
    let (opening, swarm) = (run.opening(), run.bundle().main());
    let Some(Thread { name, .. }) = &opening.thread else { return Ok(()) };
    let inputs = Some(&opening.inputs).filter(|it| it.as_object().is_some_and(|it| !it.is_empty()));
    let asked =
        Vec::from_iter(opening.goal.clone().into_iter().chain(inputs.map(|it| it.to_string())));
    let report = run.report();
    let result = Some(value::as_text(&report.result)).filter(|_| !report.result.is_null());
    let failure = report.error.map(|error| format!("It failed: {error}"));
    let answer = match run.privacy() {
        Some(_) => vec!["(The answer was private, and is left out.)".into()],
        None => Vec::from_iter([report.summary, result, failure].into_iter().flatten()),
    };
    let [asked, answer] =
        [asked, answer].map(|parts| text::head(&parts.join("\n"), MAX_PART_BYTES));
    let note = Note {
        text: format!("User: {asked}\nSwarm: {answer}"),
        cut: Cut::Whole,
        key: Some(format!("turn/{}", opening.nonce)),
        source: Source { run: Some(run.id().clone()), ..Source::default() },
        ..Note::default()
    };
    roster
        .main_library()
        .remember(Scope::Thread { swarm: &swarm.name, name }, vec![note])
        .await
        .map(drop)
}

/// The thread as a new run is given it: within a quarter of the smallest budget of the swarm's models.
pub async fn take_up(roster: &Roster, name: &str) -> Result<Thread, Failure> {
    let swarm = roster.bundle().main();
    let scope = Scope::Thread { swarm: &swarm.name, name };
    let mut turns = roster
        .main_library()
        .list(&Filter { scopes: vec![scope.to_string()], ..Filter::default() })
        .await?;
    let stored = turns.extract_if(.., |it| it.label.key.as_deref() == Some(Scope::SUMMARY)).last();
    let covered = stored
        .as_ref()
        .and_then(|it| it.label.tags.first()?.strip_prefix(COVERS)?.parse().ok())
        .unwrap_or(0);
    let mut summary = stored.map(|it| it.passages.concat());
    turns.retain(|turn| turn.number > covered);

    let budget = swarm.models.values().map(|model| model.budget / 4).min().unwrap_or(PLAIN_BUDGET);
    let spoken = |turn: &Memory| fitting(&turn.passages.concat(), budget / 2).to_owned();
    let size =
        |turns: &[Memory]| turns.iter().map(|turn| estimate(&spoken(turn)) + 1).sum::<usize>();
    if size(&turns) + summary.as_deref().map_or(0, estimate) > budget {
        let old = Vec::from_iter(
            turns.drain(..oldest(&turns, |turn| estimate(&spoken(turn)) + 1, budget / 2)),
        );
        let model = swarm.models.get_key_value(Swarm::DEFAULT_MODEL).or(swarm.models.first());
        if let Some(((model, _), last)) = model.zip(old.last()) {
            let model = roster.model(roster.bundle().main_index(), model)?;
            let text = roster.mask().text(&sum_up(&model, summary, &old).await?);
            let text = fitting(&text, budget / 2).to_owned();
            let (key, tags) =
                (Some(Scope::SUMMARY.into()), vec![format!("{COVERS}{}", last.number)]);
            let note = Note { text: text.clone(), cut: Cut::Whole, key, tags, ..Note::default() };
            roster.main_library().remember(scope, vec![note]).await?;
            summary = Some(text);
        }
    }
    let earlier = summary.iter().map(|text| format!("Earlier, in short: {text}"));
    let said = Vec::from_iter(earlier.chain(turns.iter().map(spoken))).join("\n\n");
    let sources = summary
        .map(|_| scope.id(Scope::SUMMARY))
        .into_iter()
        .chain(turns.into_iter().map(|it| it.label.id));
    Ok(Thread {
        name: name.into(),
        said: (!said.is_empty()).then(|| said.into()),
        sources: sources.collect(),
    })
}

/// How many turns must go for the rest to fit. The newest stays.
fn oldest(turns: &[Memory], size: impl Fn(&Memory) -> usize, room: usize) -> usize {
    let mut total = 0;
    let is_over = |turn: &Memory| {
        total += size(turn);
        total > room
    };
    turns.iter().rposition(is_over).map_or(0, |at| (at + 1).min(turns.len() - 1))
}

async fn sum_up(
    model: &Chat,
    earlier: Option<String>,
    turns: &[Memory],
) -> Result<String, Failure> {
    let room = model.budget * 3 / 4 / turns.len();
    let turns = turns.iter().map(|turn| fitting(&turn.passages.concat(), room).to_owned());
    let transcript = Vec::from_iter(earlier.into_iter().chain(turns)).join("\n\n");
    let reply = tokio::time::timeout(PLANNER_TIMEOUT, model.sum_up(&transcript)).await;
    Ok(reply.map_err(|_| Failure::passing("the model took too long"))??.text())
}
