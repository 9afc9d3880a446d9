//! A run's events, as server-sent events.
//!
//! Each event is read and serialised once, on one thread that gives way to the runs, and all
//! clients share those bytes. A client is only a number, the last `seq` that it got: one that is
//! far behind reads pages of the journal, and one that has stalled is not asked for anything.

mod batch;
mod feed;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use callsheet::{Callsheet, Error, Result};
use futures_util::stream;
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{mpsc, oneshot, watch};

use super::error::ApiResult;
use super::extract::{Params, RunId};
use super::queue::Queue;
use super::routes::Route;
use super::{Shared, threads};
use feed::{Reader, Recent, Wish};

const MEDIA_TYPE: &str = "text/event-stream";
/// Proxies drop a connection that is silent for long.
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(15);

pub fn routes() -> Vec<Route> {
    let summary = "Follow a run's events until it stops. Each has its `seq` as its `id`";
    vec![
        Route::get("/api/runs/{run}/events", summary, events)
            .params::<Start>()
            .streams([MEDIA_TYPE]),
    ]
}

/// The way to the thread that reads journals.
pub struct Streams(mpsc::Sender<Wish>);

impl Streams {
    pub fn start(callsheet: Callsheet, queue: Arc<Queue>) -> Result<Self> {
        let (sender, wishes) = mpsc::channel(64);
        threads::spawn("streams", async move || {
            // Only Linux has a priority for each thread. Elsewhere, runs would inherit this one.
            if cfg!(target_os = "linux") {
                let _ = rustix::process::nice(10);
            }
            Reader { callsheet, queue }.serve(wishes).await;
        })?;
        Ok(Self(sender))
    }

    async fn ask<T>(&self, wish: impl FnOnce(oneshot::Sender<Result<T>>) -> Wish) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        self.0.send(wish(reply)).await.map_err(Error::system)?;
        answer.await.map_err(Error::system)?
    }
}

#[derive(Deserialize, JsonSchema)]
struct Start {
    /// Leave out the events up to the one with this `seq`. A `Last-Event-ID` header overrides it.
    #[serde(default)]
    after: u64,
}

async fn events(
    State(daemon): State<Shared>,
    RunId(run): RunId,
    Params(Start { after }): Params<Start>,
    headers: HeaderMap,
) -> ApiResult<Response> {
    let after = match headers.get("last-event-id").filter(|id| !id.is_empty()) {
        None => after,
        Some(id) => id.to_str().ok().and_then(|id| id.parse().ok()).ok_or_else(|| {
            Error::input("Last-Event-ID is not a number").next("send the last `id` that you got")
        })?,
    };
    let recent = daemon.streams.ask(|reply| Wish::Follow { run: run.clone(), reply }).await?;
    let pieces = stream::try_unfold(Client { daemon, run, after, recent }, async |mut client| {
        Ok::<_, Error>(client.next().await?.map(|bytes| (bytes, client)))
    });
    // The second asks nginx and its like not to hold events back.
    let headers = [("content-type", MEDIA_TYPE), ("x-accel-buffering", "no")];
    Ok((headers, Body::from_stream(pieces)).into_response())
}

struct Client {
    daemon: Shared,
    run: String,
    after: u64,
    recent: watch::Receiver<Recent>,
}

impl Client {
    async fn next(&mut self) -> Result<Option<Bytes>> {
        loop {
            let (since, mut ready, ending) = {
                let recent = self.recent.borrow_and_update();
                (recent.since, recent.after(self.after), recent.ending.clone())
            };
            if self.after < since {
                let (run, after) = (self.run.clone(), self.after);
                let page =
                    self.daemon.streams.ask(|reply| Wish::Page { run, after, reply }).await?;
                ready = page.after(after);
            }
            if let Some((bytes, last)) = ready {
                self.after = last;
                return Ok(Some(bytes));
            }
            if let Some(ending) = ending {
                return ending.map(|()| None);
            }
            match tokio::time::timeout(KEEP_ALIVE_EVERY, self.recent.changed()).await {
                Ok(changed) => changed.map_err(Error::system)?,
                Err(_) => return Ok(Some(Bytes::from_static(b": keep-alive\n\n"))),
            }
        }
    }
}
