//! What `--each` makes of the runs that the same command has started before.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde_json::Value;
use skep_protocol::value;
use skep_rows::RowFile;
use skep_server::event_of;
use skep_store::{RunFilter, RunId, RunInfo, Status};

use super::EachJob;

impl EachJob<'_> {
    /// The runs of this file, newest first.
    pub(super) async fn runs(&self, status: Option<Status>) -> Result<Vec<RunInfo>> {
        let filter = RunFilter {
            swarms: vec![self.served.swarm().name.clone()],
            status,
            containing: Some(format!(":{}:", self.trigger.name)),
            limit: i32::MAX as usize,
            ..RunFilter::default()
        };
        Ok(self.runtime.runs.store().runs(filter).await?)
    }

    /// What inputs come to in the swarm as it is now, however their numbers and defaults are written.
    fn meaning(&self, given: &Value) -> Option<String> {
        let (inputs, mut given) = (&self.served.swarm().inputs, given.as_object()?.clone());
        given.retain(|field, _| inputs.names().any(|name| name == field));
        Some(value::digest(value::with_integers(inputs.resolve(&given.into()).ok()?)))
    }

    /// Finds the rows that are written in another way than when they ran, and gives the earlier id for the id of each.
    pub(super) async fn respelled_rows(
        &self,
        source: &RowFile<'_>,
    ) -> Result<HashMap<String, String>> {
        let (runs, mut earlier_ids) = (self.runs(None).await?, HashMap::new());
        // Two events are two, even if they make the same inputs.
        if runs.is_empty() || self.has_events {
            return Ok(earlier_ids);
        }
        let started: HashMap<&str, &RunId> = runs
            .iter()
            .filter_map(|run| Some((event_of(&self.trigger, &run.id)?, &run.id)))
            .collect();
        let (mut found, mut new_rows) = (HashSet::new(), Vec::new());
        for row in self.events(source)? {
            let event = row?.event;
            match started.get_key_value(&*event.id) {
                Some((id, _)) => _ = found.insert(*id),
                None => {
                    new_rows.extend(self.meaning(&event.data).map(|meaning| (event.id, meaning)));
                }
            }
        }
        let mut missing = HashMap::<_, Vec<_>>::new();
        for (id, run) in
            started.iter().filter(|(id, _)| !new_rows.is_empty() && !found.contains(*id))
        {
            let run = self.runtime.runs.load(run).await?;
            missing.entry(self.meaning(&run.opening().inputs)).or_default().push(*id);
        }
        for ids in missing.values_mut() {
            ids.sort_unstable();
        }
        for (id, meaning) in new_rows {
            let earlier = missing.get_mut(&Some(meaning)).and_then(Vec::pop);
            earlier_ids.extend(earlier.map(|earlier| (id, earlier.to_owned())));
        }
        Ok(earlier_ids)
    }

    /// Counts what earlier runs have spent towards the cap, and gives those that a cap has stopped.
    pub(super) async fn settle_accounts(&self) -> Result<Vec<RunId>> {
        let (purse, mut stopped) = (&self.runtime.host.purse, Vec::new());
        for info in self.runs(purse.is_none().then_some(Status::Waiting)).await? {
            let run = self.runtime.runs.load(&info.id).await?;
            if let Some(purse) = purse {
                purse.spend(run.cost());
            }
            if run.is_stopped_by_cap() {
                stopped.push(info.id);
            }
        }
        Ok(stopped)
    }

    /// Whether one of its runs will wake by itself. `candidates` keeps those that are still to be looked at.
    pub(super) async fn has_sleeper(&self, candidates: &mut Vec<RunInfo>) -> Result<bool> {
        for is_fresh in [false, true] {
            if is_fresh {
                *candidates = self.runs(Some(Status::Waiting)).await?;
            }
            while let Some(info) = candidates.last() {
                let run = self.runtime.runs.load(&info.id).await?;
                if run.wakes().is_some() && run.questions().next().is_none() {
                    return Ok(true);
                }
                candidates.pop();
            }
        }
        Ok(false)
    }
}
