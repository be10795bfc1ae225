//! `http` and `openapi`: the operations of one service.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use skep_protocol::Failure;
use skep_swarm::bridge::{self, Operation, Operations, Route, find};
use skep_swarm::{MAX_FILE_BYTES, Schema, Template, parse_document};
use tokio::sync::OnceCell;
use url::Url;

use super::openapi::{self, Api};
use super::request::{Described, FORM, JSON, Request, Shape, Slots};
use super::service::{Service, address};
use super::{blame, checked, offer, operation_of};
use crate::performer::{Declaration, Performer};
use crate::{Link, Offer, Output, Task};

pub(super) enum Source {
    Declared(Operations<Route>),
    Document { place: Template, only: Vec<String> },
}

pub(super) struct Http {
    declared: bridge::Service,
    source: Source,
    /// If it cannot be made ready, the next task tries again.
    /// There is an [`Api`] if there is a document.
    ready: OnceCell<(Service, Option<Api>)>,
}

impl Http {
    pub(super) fn new(declared: bridge::Service, source: Source) -> Self {
        Self { declared, source, ready: OnceCell::new() }
    }

    async fn ready(
        &self,
        declaration: Declaration<'_>,
    ) -> Result<&(Service, Option<Api>), Failure> {
        self.ready.get_or_try_init(|| self.prepare(declaration)).await
    }

    async fn prepare(
        &self,
        declaration: Declaration<'_>,
    ) -> Result<(Service, Option<Api>), Failure> {
        let environment = &declaration.roster.host.environment;
        let given = self
            .declared
            .base_url
            .as_ref()
            .map(|base_url| address(&environment.render(base_url, None)?));
        let (base, api) = match &self.source {
            Source::Declared(_) => (given.transpose()?, None),
            Source::Document { place, only } => {
                let (given, place) = (given.transpose()?, environment.render(place, None)?);
                let url = place.contains("://").then(|| address(&place)).transpose()?;
                let document = self.read(declaration, &place, url.as_ref(), given.as_ref()).await;
                let document = document.map_err(|why| blame(&place, why))?;
                let base = given.or_else(|| openapi::server(&document, url.as_ref()));
                (base, Some(Api::new(document, only, &self.declared).map_err(Failure::lasting)?))
            }
        };
        let lost = "give it a `base_url`: its document names no server, or one on another host than itself";
        Ok((
            Service::new(&self.declared, base.ok_or_else(|| Failure::lasting(lost))?, declaration)?,
            api,
        ))
    }

    /// The service's credentials go with the request for its document only if that is on its host.
    async fn read(
        &self,
        declaration: Declaration<'_>,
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
                std::fs::File::open(declaration.folder.join(place))
                    .and_then(read)
                    .map_err(Failure::lasting)?
            }
            Some(url) => {
                let mut declared =
                    bridge::Service { max_bytes: MAX_FILE_BYTES, ..self.declared.clone() };
                if base.is_some_and(|base| base.origin() != url.origin()) {
                    (declared.headers, declared.query) = Default::default();
                }
                let service = Service::new(&declared, url.clone(), declaration)?;
                service.send(Request::get(url.clone()), &declaration.roster.mask, None).await?.bytes
            }
        };
        if bytes.len() > MAX_FILE_BYTES {
            return Err(Failure::lasting("it is larger than the limit of 16 MiB"));
        }
        parse_document(&String::from_utf8(bytes).map_err(Failure::lasting)?)
            .map_err(Failure::lasting)
    }

    fn operation(
        &self,
        name: &str,
        service: &Service,
        api: Option<&Api>,
    ) -> Result<Described, String> {
        let Source::Declared(routes) = &self.source else {
            return api.ok_or("it has no document")?.operation(name);
        };
        let Operation { description, input_schema, action } = find(routes, name)?;
        let slots = Slots::Usual(if service.takes_forms() { FORM } else { JSON });
        let shape = Shape { route: action.clone(), slots };
        Ok(Described {
            description: description.clone(),
            schema: input_schema.json().clone(),
            shape,
        })
    }

    async fn call(
        &self,
        declaration: Declaration<'_>,
        task: &Task,
        link: &Link,
    ) -> Result<Value, Failure> {
        let (service, api) = self.ready(declaration).await?;
        let request = || {
            let Described { schema, shape, .. } =
                self.operation(operation_of(&task.call), service, api.as_ref())?;
            let mut args = Value::clone(&task.call.args);
            // A parameter that is null is one that is left out.
            if let Some(fields) = args.as_object_mut().filter(|_| api.is_some()) {
                fields.retain(|_, value| !value.is_null());
            }
            shape.request(
                &service.base,
                checked(&args, &Schema::new(schema)?)?,
                &task.capsule.idempotency_key,
            )
        };
        service
            .send(request().map_err(Failure::lasting)?, &declaration.roster.mask, Some(link))
            .await?
            .value()
    }
}

#[async_trait]
impl Performer for Http {
    async fn perform(
        &self,
        declaration: Declaration<'_>,
        task: &Task,
        link: &Link,
    ) -> Result<Output, Failure> {
        self.call(declaration, task, link)
            .await
            .map(Output::new)
            .map_err(|why| blame(&task.call.agent, why))
    }

    async fn tools(&self, declaration: Declaration<'_>) -> Result<Option<Arc<[Offer]>>, Failure> {
        let (service, api) =
            self.ready(declaration).await.map_err(|why| blame(&declaration.agent.name, why))?;
        let names = match &self.source {
            Source::Declared(routes) => Vec::from_iter(routes.keys()),
            Source::Document { .. } => api.iter().flat_map(Api::names).collect(),
        };
        let offer = |name: &String| {
            let Described { description, schema, .. } =
                self.operation(name, service, api.as_ref()).ok()?;
            Some(offer(declaration, name, description.as_ref(), schema))
        };
        Ok(Some(names.into_iter().filter_map(offer).collect()))
    }
}
