//! What a run asks of the shared space, the cache and the disk.

use skep_protocol::{Refusal, Response};
use skep_store::{Lease, Result, Store, Write};

use crate::fingerprint;
use crate::scheduler::{IoRequest, IoResult, Listing, SharedRequest};

fn fenced(lease: &Lease, write: Write) -> Write {
    Write { lease: Some(lease.clone()), ..write }
}

pub(super) async fn run(
    store: &dyn Store,
    lease: &Lease,
    space: &str,
    io_request: IoRequest,
) -> Result<IoResult> {
    Ok(match io_request {
        IoRequest::Read(keys) => IoResult::Read(
            futures::future::try_join_all(keys.iter().map(|key| store.get(space, key))).await?,
        ),
        IoRequest::Recall(name) => IoResult::Recall(store.recall(space, &name).await?),
        IoRequest::Write(write) => {
            IoResult::Write(store.write(space, fenced(lease, write)).await?.map(drop))
        }
        IoRequest::Fingerprint { files, program } => {
            let read = move || {
                let modules =
                    program.as_ref().map(|program| Some(fingerprint::of_modules(program)));
                files.iter().map(|path| fingerprint::of(path)).chain(modules).collect()
            };
            IoResult::Fingerprint(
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
