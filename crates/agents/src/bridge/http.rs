//! `http` and `openapi`: the operations of one service.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use skep_protocol::Failure;
use skep_swarm::bridge::{self, Operation, Operations, Route};
use skep_swarm::{MAX_FILE_BYTES, Template, parse_document};
use tokio::sync::OnceCell;
use url::Url;

use super::request::{Request, Shape};
use super::service::{Service, address};
use super::{blame, choose, offer, openapi};
use crate::roster::{Performer, Seat};
use crate::{Link, Offer, Output, Task};

pub(super) enum Source {
    Declared(Operations<Route>),
    Document { place: Template, only: Vec<String> },
}

pub(super) struct Http {
    declared: bridge::Service,
    source: Source,
    /// If it cannot be made ready, the next task tries again.
    ready: OnceCell<(Service, Operations<Shape>)>,
}

impl Http {
    pub(super) fn new(declared: bridge::Service, source: Source) -> Self {
        Self { declared, source, ready: OnceCell::new() }
    }

    async fn ready(&self, seat: Seat<'_>) -> Result<&(Service, Operations<Shape>), Failure> {
        self.ready.get_or_try_init(|| self.prepare(seat)).await
    }

    async fn prepare(&self, seat: Seat<'_>) -> Result<(Service, Operations<Shape>), Failure> {
        let environment = &seat.roster.host.environment;
        let given =
            self.declared.base_url.as_ref().map(|it| address(&environment.render(it, None)?));
        let (base, operations) = match &self.source {
            Source::Declared(routes) => {
                let shape = |(name, Operation { description, input_schema, action })| {
                    (name, Operation { description, input_schema, action: Shape::plain(action) })
                };
                (given.transpose()?, routes.clone().into_iter().map(shape).collect())
            }
            Source::Document { place, only } => {
                let (given, place) = (given.transpose()?, environment.render(place, None)?);
                let url = place.contains("://").then(|| address(&place)).transpose()?;
                let document = self.read(seat, &place, url.as_ref(), given.as_ref()).await;
                let document = document.map_err(|why| blame(&place, why))?;
                let operations = openapi::operations(&document, only).map_err(Failure::lasting)?;
                (given.or_else(|| openapi::server(&document, url.as_ref())), operations)
            }
        };
        let lost = "give it a `base_url`: its document names no server, or one on another host than itself";
        Ok((
            Service::new(&self.declared, base.ok_or_else(|| Failure::lasting(lost))?, environment)?,
            operations,
        ))
    }

    /// The service's credentials go with the request for its document only if that is on its host.
    async fn read(
        &self,
        seat: Seat<'_>,
        place: &str,
        url: Option<&Url>,
        base: Option<&Url>,
    ) -> Result<Value, Failure> {
        let bytes = match url {
            None => {
                let read = |file| {
                    let mut bytes = Vec::new();
                    Read::take(file, MAX_FILE_BYTES as u64 + 1)
                        .read_to_end(&mut bytes)
                        .map(|_| bytes)
                };
                std::fs::File::open(seat.folder.join(place))
                    .and_then(read)
                    .map_err(Failure::lasting)?
            }
            Some(url) => {
                let mut declared =
                    bridge::Service { max_bytes: MAX_FILE_BYTES, ..self.declared.clone() };
                if base.is_some_and(|base| base.origin() != url.origin()) {
                    (declared.headers, declared.query) = Default::default();
                }
                let service = Service::new(&declared, url.clone(), &seat.roster.host.environment)?;
                service.send(Request::get(url.clone()), &seat.roster.mask).await?.bytes
            }
        };
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Failure::lasting("it is larger than the limit of 16 MiB"));
        }
        parse_document(&String::from_utf8(bytes).map_err(Failure::lasting)?)
            .map_err(Failure::lasting)
    }

    async fn call(&self, seat: Seat<'_>, task: &Task) -> Result<Value, Failure> {
        let (service, operations) = self.ready(seat).await?;
        let (shape, args) = choose(operations, &task.call)?;
        let request = shape.request(&service.base, args, &task.capsule.idempotency_key);
        service.send(request.map_err(Failure::lasting)?, &seat.roster.mask).await?.value()
    }
}

#[async_trait]
impl Performer for Http {
    async fn perform(&self, seat: Seat<'_>, task: &Task, _: &Link) -> Result<Output, Failure> {
        self.call(seat, task).await.map(Output::new).map_err(|why| blame(&task.call.agent, why))
    }

    async fn tools(&self, seat: Seat<'_>) -> Result<Option<Arc<[Offer]>>, Failure> {
        let (_, operations) = self.ready(seat).await.map_err(|why| blame(&seat.agent.name, why))?;
        Ok(Some(operations.iter().map(|(name, it)| offer(seat, name, it)).collect()))
    }
}
