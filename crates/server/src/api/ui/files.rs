//! The page, which is inside the binary.

use std::sync::Arc;

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;

use crate::Server;

/// With trusted types and no policy for them, the browser lets no text become markup or script.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($kind:literal: [$($name:literal),*]),*) => {
        [$($((concat!("/ui/", $name), $kind, include_str!(concat!("../../../ui/", $name)))),*),*]
    };
}

pub(super) fn routes() -> Router<Arc<Server>> {
    let files = files!(
        "image/svg+xml": ["icon.svg"],
        "text/css; charset=utf-8": ["base.css", "parts.css", "views.css"],
        "text/javascript; charset=utf-8": [
            "api.js", "app.js", "dom.js", "focus.js", "format.js", "parts.js", "route.js", "views/agents.js", "views/nodes.js",
            "views/context.js", "views/graph.js", "views/memory.js", "views/run.js", "views/runs.js",
            "views/start.js", "views/swarm.js", "views/task.js", "views/timeline.js", "views/waiting.js"
        ]
    );
    let index = ("/", "text/html; charset=utf-8", include_str!("../../../ui/index.html"));
    files.into_iter().chain([index]).fold(Router::new(), |router, (path, kind, text)| {
        let headers = [
            (CONTENT_TYPE, kind),
            (CONTENT_SECURITY_POLICY, POLICY),
            (REFERRER_POLICY, "no-referrer"),
        ];
        router.route(path, get((headers, text)))
    })
}
