//! The open questions of runs, as `skep inbox` lists them for a person.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;
use skep_engine::Runs;
use skep_engine::view::Question;
use skep_protocol::value;
use skep_store::{MachineState, RunFilter, RunId};

use crate::style::{FAINT, STRONG};
use crate::{exit, follow, print};

/// The questions of so many runs are listed, newest first.
const MAX_RUNS: usize = 50;

#[derive(Serialize)]
pub(super) struct AskingRun {
    run: RunId,
    swarm: String,
    questions: Vec<Question>,
}

/// The questions that `skep inbox` listed last. They stay in the list, but end no wait.
pub(super) struct Shown(MachineState<BTreeSet<String>>);

fn names(asking: &[AskingRun]) -> BTreeSet<String> {
    let questions = asking.iter().flat_map(|run| {
        run.questions.iter().map(move |question| (&run.run, question.number, question.since))
    });
    questions.map(|question| value::digest(question)[..16].to_owned()).collect()
}

impl Shown {
    pub(super) fn open() -> Result<Self> {
        Ok(Self(MachineState::new(&skep_home::folder()?, "shown-questions")))
    }

    pub(super) fn lacks_any(&self, asking: &[AskingRun]) -> Result<bool> {
        Ok(!asking.is_empty() && !names(asking).is_subset(&self.0.read()?))
    }

    pub(super) fn set(&self, asking: &[AskingRun]) -> Result<()> {
        if self.lacks_any(asking)? {
            self.0.update(|shown| *shown = names(asking))?;
        }
        Ok(())
    }
}

/// The same that the API and the dashboard have, whichever process drives each run.
pub(super) async fn asking_runs(runs: &Runs) -> Result<Vec<AskingRun>> {
    let (mut found, mut before) = (Vec::new(), None);
    // A run whose answers wait for its owner is still stored as asking.
    loop {
        let page = runs
            .store()
            .runs(RunFilter { only_asking: true, limit: MAX_RUNS, before, ..RunFilter::default() })
            .await?;
        before = page.get(MAX_RUNS - 1).map(|last| last.id.clone());
        for info in page {
            match async { runs.unanswered(&runs.load(&info.id).await?).await }.await {
                Ok(questions) if questions.is_empty() => {}
                Ok(questions) => {
                    found.push(AskingRun { run: info.id, swarm: info.swarm, questions });
                }
                Err(why) => exit::warn(why),
            }
        }
        if before.is_none() || found.len() >= MAX_RUNS {
            found.truncate(MAX_RUNS);
            return Ok(found);
        }
    }
}

pub(super) fn print_all(asking: &[AskingRun]) -> Result<()> {
    for AskingRun { run, swarm, questions } in asking {
        let swarm = skep_protocol::text::one_line(
            &skep_home::disk::shorten(swarm.as_ref()).to_string_lossy(),
            200,
        );

        print::line(format_args!(
            "{STRONG}{run}{STRONG:#}  {FAINT}{swarm}{FAINT:#}\n{}\n{}\n",
            follow::questions(questions),
            follow::how_to_answer(run, questions)
        ))?;
    }
    if asking.len() == MAX_RUNS {
        print::note("Older runs may have questions too, which are listed as you answer these.");
    }
    Ok(())
}
