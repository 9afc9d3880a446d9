//! The dashboard: a page that is compiled in, and the summaries that it reads.

mod summaries;

use axum::Router;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use axum::routing::get;
pub use summaries::routes;

use super::Shared;

/// Nothing from elsewhere, nothing inline, no frames, and no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Each file's path and text.
macro_rules! assets {
    ($($name:literal)*) => {
        [$((concat!("/assets/", $name), include_str!(concat!("assets/", $name)))),*]
    };
}

/// The page's files. They hold no data, so they need no token.
pub fn files() -> Router<Shared> {
    let page = [("/", include_str!("assets/index.html"))];
    let assets = assets!(
        "actions.js" "api.js" "app.js" "approvals.js" "charts.js" "conversation.js" "dom.js"
        "format.js" "graph.js" "inbox.js" "results.js" "route.js" "run.js" "runs.js" "signals.js"
        "timeline.js" "widgets.js" "base.css" "charts.css" "conversation.css" "parts.css" "icon.svg"
    );
    page.into_iter().chain(assets).fold(Router::new(), |router, (path, text)| {
        let headers = [
            (CONTENT_TYPE, media_type(path)),
            (CONTENT_SECURITY_POLICY, POLICY),
            // The page's first address has the token in it.
            (REFERRER_POLICY, "strict-origin"),
        ];
        router.route(path, get(async move || (headers, text)))
    })
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
