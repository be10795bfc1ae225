//! The HTTP API. Its OpenAPI document is made from the handlers.

mod a2a;
mod error;
mod events;
mod guard;
mod health;
mod listener;
mod mcp;
mod questions;
mod runs;
mod signals;
mod signature;
mod stores;
mod stream;
mod submit;
mod threads;
mod ui;
mod webhook;
mod workers;

use std::borrow::Cow;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Request};
use axum::http::Method;
use axum::http::header::CONTENT_LENGTH;
use axum::middleware::{from_fn_with_state, map_request, map_response, map_response_with_state};
use axum::routing::{get, post};
use skep_protocol::json;
use skep_protocol::value::MAX_BYTES;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use self::error::{Code, OutageLog, Problem};
use self::guard::Guard;
pub use self::listener::Listener;
pub(crate) use self::questions::Asked;
pub(crate) use self::signature::sign;
pub(crate) use self::ui::Dashboard;
use crate::{Served, Server};

type State = axum::extract::State<Arc<Server>>;
type Routes = OpenApiRouter<Arc<Server>>;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "skep", description = "Starts, follows and answers the runs of the swarms that a server has."),
    security(("token" = [])),
    components(schemas(Problem))
)]
struct Document;

/// The routes that need a token, and those that are open or signed.
fn routes() -> (Routes, Routes) {
    let guarded = Routes::new()
        .routes(routes!(runs::start, runs::list))
        .routes(routes!(runs::show))
        .routes(routes!(runs::cancel))
        .routes(routes!(runs::trace))
        .routes(routes!(runs::context))
        .routes(routes!(stream::follow))
        .routes(routes!(signals::send))
        .routes(routes!(threads::show))
        .routes(routes!(questions::list))
        .routes(routes!(questions::answer))
        .routes(routes!(events::publish))
        .routes(routes!(events::find))
        .routes(routes!(stores::swarms))
        .routes(routes!(stores::agents))
        .routes(routes!(stores::keys, stores::write))
        .routes(routes!(stores::search, stores::remember))
        .routes(routes!(stores::forget))
        .routes(routes!(workers::list))
        .routes(routes!(workers::connect))
        .routes(routes!(health::nodes))
        .routes(routes!(health::metrics))
        .routes(routes!(health::document));
    (guarded, Routes::new().routes(routes!(health::healthz)).routes(routes!(webhook::webhook)))
}

pub fn openapi() -> OpenApi {
    let (guarded, open) = routes();
    let mut document = Routes::with_openapi(<Document as utoipa::OpenApi>::openapi())
        .merge(guarded)
        .merge(open)
        .into_openapi();
    let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", scheme);
    let problem = Content::new(Some(Ref::from_schema_name("Problem")));
    let refusal = ResponseBuilder::new()
        .description("Why it was refused")
        .content("application/json", problem)
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), refusal.clone().into());
        }
    }
    document
}

/// Turns each long number of a body into text, before any library can round it.
async fn keep_digits(request: Request) -> Result<Request, BytesRejection> {
    if request.method() != Method::POST {
        return Ok(request);
    }
    let (mut head, body) = request.into_parts();
    let body = Bytes::from_request(Request::from_parts(head.clone(), body), &()).await?;
    let body = match json::mend(&body) {
        Cow::Owned(quoted) => quoted.into(),
        Cow::Borrowed(_) => body.clone(),
    };
    head.headers.remove(CONTENT_LENGTH);
    Ok(Request::from_parts(head, body.into()))
}

fn router(server: Arc<Server>, guard: Guard) -> Router {
    let ((guarded, open), guard) = (routes(), Arc::new(guard));
    // MCP and A2A have specifications of their own, and the dashboard's routes are promised to
    // nobody. So these are not in the document.
    let guarded = Router::from(guarded)
        .nest("/ui/api", ui::guarded())
        .route_service("/mcp", mcp::service(server.clone()))
        .route("/a2a/{swarm}", post(a2a::call))
        .route("/a2a/{swarm}/.well-known/agent-card.json", get(a2a::card))
        .route_layer(map_request(keep_digits))
        .route_layer(from_fn_with_state((server.clone(), guard.clone()), guard::bearer));
    (guarded.merge(Router::from(open)).merge(ui::open()))
        .layer(DefaultBodyLimit::max(MAX_BYTES))
        .layer(from_fn_with_state(guard, guard::place))
        .layer(map_response(error::as_problem))
        .layer(map_response_with_state(OutageLog::default(), OutageLog::note))
        .with_state(server)
}

impl Server {
    /// A request would wait until the database is back.
    fn check_store(&self) -> Result<(), Problem> {
        match self.store().cluster().and_then(|cluster| cluster.outage()) {
            Some(_) => Err(Code::Unavailable.because("the database is out of reach; try again")),
            None => Ok(()),
        }
    }

    fn check_open(&self) -> Result<(), Problem> {
        self.check_store()?;
        if self.draining.is_cancelled() {
            return Err(Code::Unavailable.because("the server is about to stop"));
        }
        Ok(())
    }

    fn named_or_only(&self, handle: Option<&str>) -> Result<Arc<Served>, Problem> {
        match (handle, &self.swarms()[..]) {
            (None, [only]) => Ok(only.clone()),
            (None, _) => Err(Code::Invalid.because("name the `swarm`; /v1/swarms lists them")),
            (Some(handle), _) => self.named(handle),
        }
    }

    fn named(&self, handle: &str) -> Result<Arc<Served>, Problem> {
        let all = self.swarms();
        let missing = || Problem::unknown("swarm", handle, all.iter().map(|known| &known.handle));
        all.iter().find(|served| served.handle == handle).cloned().ok_or_else(missing)
    }
}
