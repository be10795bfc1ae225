//! What a run asks of the shared space and the cache.

use skep_protocol::{Refusal, Response, Taint, Update};
use skep_store::{Lease, Result, Store, Write};

use crate::scheduler::{Errand, Listing, Receipt, SharedRequest};

fn fenced(lease: &Lease, updates: Vec<Update>, writer: String, private: Option<Taint>) -> Write {
    Write { updates, writer, private, lease: Some(lease.clone()) }
}

pub(super) async fn run(
    store: &dyn Store,
    lease: &Lease,
    space: &str,
    errand: Errand,
) -> Result<Receipt> {
    Ok(match errand {
        Errand::Read(keys) => Receipt::Read(
            futures::future::try_join_all(keys.iter().map(|key| store.get(space, key))).await?,
        ),
        Errand::Recall(name) => Receipt::Recall(store.recall(space, &name).await?),
        Errand::Write { updates, writer, private } => Receipt::Write(
            store.write(space, fenced(lease, updates, writer, private)).await?.map(drop),
        ),
    })
}

pub(super) async fn forward(
    store: &dyn Store,
    lease: &Lease,
    space: &str,
    request: SharedRequest,
) -> Result<Result<Response, Refusal>> {
    match request {
        SharedRequest::Get(key) => Ok(Ok(Response::Entry(store.get(space, &key).await?))),
        SharedRequest::Write { update, writer, private } => {
            let key = update.key.clone();
            let written = store.write(space, fenced(lease, vec![update], writer, private)).await?;
            Ok(written.map(|version| Response::Written { key, version }))
        }
        SharedRequest::List { prefix, reads } => {
            let (mut listing, mut after) = (Listing::default(), None);
            loop {
                let page = store.list(space, &prefix, after.as_ref()).await?;
                let Some(last) = page.last() else { return Ok(Ok(listing.into_response())) };
                after = Some(last.key.key.clone());
                if let Err(refusal) = listing.extend(page, &reads) {
                    return Ok(Err(refusal));
                }
            }
        }
    }
}
