//! A hub's routes.

mod account;
mod guard;
mod mcp;
mod peer;
mod relay;

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CACHE_CONTROL, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::{from_fn, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use skep_protocol::scp::{Limit, Limits};
use tokio::sync::Semaphore;

use self::guard::Strangers;
use crate::Home;
use crate::peering::{self, Signer};
use crate::switchboard::Exchange;

struct Api {
    exchange: Exchange,
    home: Home,
    signer: Signer,
    strangers: Strangers,
    /// This bounds the bodies of peers whose signatures have yet to be checked.
    unchecked: Semaphore,
    frame_bytes: usize,
}

type State = axum::extract::State<Arc<Api>>;

pub(crate) fn router(exchange: Exchange, home: Home, signer: Signer, limits: &Limits) -> Router {
    let api = Api {
        exchange,
        home,
        signer,
        strangers: Strangers::default(),
        unchecked: Semaphore::new(peer::UNCHECKED),
        frame_bytes: limits.count(Limit::FrameBytes),
    };
    let seal = async |response: Response| {
        ([(X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")], response)
            .into_response()
    };
    Router::new()
        .route("/v1/relay/ws", any(relay::socket))
        .route("/v1/relay/rpc", post(relay::rpc))
        .route("/mcp", post(mcp::post).delete(mcp::delete))
        .route("/v1/account/enter", post(account::enter))
        .route("/v1/account/{method}", post(account::call))
        .route(peering::PATH, get(peer::card).post(peer::call))
        .route("/healthz", get("ok\n"))
        .merge(skep_web::page::console())
        .layer(from_fn(guard::same_origin))
        .layer(map_response(seal))
        .with_state(api.into())
}
