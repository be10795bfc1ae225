//! Forgets entries of memory, and erases their text from the runs that wrote or recalled them.

mod eraser;

use std::sync::Arc;

use skep_memory::{Library, Scope};
use skep_protocol::Failure;
use skep_store::{Filter, Memory, RunId};

use self::eraser::Eraser;
use crate::journal::Line;

/// Returns the runs that were edited. The entries go last, so that a second try finishes what a
/// crash has left.
pub async fn forget(library: &Library, ids: Vec<String>) -> Result<Vec<RunId>, Failure> {
    // A filter without ids would match every entry.
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let (store, versions) = (library.store(), with_copies(library, ids).await?);
    let ids = Vec::from_iter(versions.iter().map(|version| version.label.id.clone()));
    let holders = store.holders(ids.clone()).await?;
    for run in &holders {
        // It would go on with `[forgotten]` in the place of what a person may have approved.
        if !store.run(run).await?.status.is_final() {
            return Err(Failure::lasting(format!(
                "nothing was forgotten: the run `{run}` has this text and has not ended. Let it end, or \
                 `skep runs cancel {run}`"
            )));
        }
    }
    let eraser = Eraser::of(&versions);
    let edit = Arc::new(move |text: String| match serde_json::from_str::<Line>(&text) {
        Ok(mut line) => {
            eraser.record(&mut line.1);
            line.to_json()
        }
        Err(_) => text,
    });
    for run in &holders {
        store.rewrite(run, edit.clone()).await?;
    }
    store.forget(ids).await?;
    store.purge().await.map_err(|why| {
        Failure::passing(format!(
            "{why}. The entries are deleted; `skep memory forget --purge` clears the files of them"
        ))
    })?;
    Ok(holders)
}

/// Every version of the entries, of the turns and plans that quote them, and of those turns' summaries.
async fn with_copies(library: &Library, mut ids: Vec<String>) -> Result<Vec<Memory>, Failure> {
    let any = Filter { with_private: true, with_past: true, ..Filter::default() };
    let named = library.list(&Filter { ids: ids.clone(), ..any.clone() }).await?;
    let eraser = Eraser::of(&named);
    let automatic = library.list(&Filter { only_automatic: true, ..any.clone() }).await?;
    let copies = automatic
        .iter()
        .filter(|entry| entry.passages.iter().any(|text| eraser.find(text).is_some()));
    for Memory { label, .. } in named.iter().chain(copies) {
        ids.extend(Scope::summary_beside(&label.scope).into_iter().chain([label.id.clone()]));
    }
    library.list(&Filter { ids, ..any }).await
}
