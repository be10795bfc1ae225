//! What a run asks of the shared space, the cache and the disk.

use skep_protocol::{Refusal, Response};
use skep_store::{Lease, Result, Store, Write};

use crate::fingerprint;
use crate::scheduler::{Errand, Listing, Receipt, SharedRequest};

fn fenced(lease: &Lease, write: Write) -> Write {
    Write { lease: Some(lease.clone()), ..write }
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
        Errand::Write(write) => {
            Receipt::Write(store.write(space, fenced(lease, write)).await?.map(drop))
        }
        Errand::Fingerprint { files, program } => {
            let read = move || {
                let modules =
                    program.as_ref().map(|program| Some(fingerprint::of_modules(program)));
                files.iter().map(|path| fingerprint::of(path)).chain(modules).collect()
            };
            Receipt::Fingerprint(
                tokio::task::spawn_blocking(read).await.expect("reading files does not panic"),
            )
        }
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
        SharedRequest::Write(write) => {
            let key = write.updates[0].key.clone();
            let written = store.write(space, fenced(lease, write)).await?;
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
