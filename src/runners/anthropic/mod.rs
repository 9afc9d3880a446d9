//! Anthropic's Messages API.

mod reply;
mod request;

use std::time::Duration;

use futures_util::future::BoxFuture;
#[cfg(test)]
pub use reply::Blocks;
use reqwest::Url;
use reqwest::header::HeaderName;

use super::http::{Refused, Server};
use super::{Deltas, TurnRequest, TurnResult, TurnRunner};
use crate::domain::fault::Fault;
use crate::domain::plan::Model;
use crate::error::Result;

pub struct Runner {
    model: Model,
    server: Server,
    url: Url,
    /// Older models do not take a schema. The system prompt asks for the shape either way.
    schema: Refused,
}

impl Runner {
    pub fn new(model: &Model, idle: Duration) -> Result<Self> {
        let server =
            Server::new(model, idle, |key| (HeaderName::from_static("x-api-key"), key.into()))?;
        let server = server.with_header("anthropic-version", "2023-06-01");
        Ok(Self {
            model: model.clone(),
            url: api_url(&server, "messages"),
            server,
            schema: Refused::default(),
        })
    }

    async fn complete(&self, request: &TurnRequest, deltas: Deltas<'_>) -> TurnResult {
        loop {
            let shape =
                request.shape.as_deref().filter(|shape| shape.is_strict() && !self.schema.is_set());
            let (body, mut blocks) =
                (request::body(&self.model, request, shape), reply::Blocks::default());
            match self.server.call(&self.url, body, &mut blocks, deltas).await {
                Ok(()) => return Ok(blocks.into_reply(request.turn)),
                Err(fault)
                    if shape.is_some()
                        && self.schema.learn(&fault, &["output_config", "format", "schema"]) => {}
                Err(fault) => return Err(fault),
            }
        }
    }
}

/// The base URL is meant to have no version, but people often give it one.
fn api_url(server: &Server, path: &str) -> Url {
    let version = if server.base_url.path().ends_with("/v1") { "" } else { "v1/" };
    server.url(&format!("{version}{path}"))
}

impl TurnRunner for Runner {
    fn name(&self) -> &str {
        &self.model.name
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Fault>> {
        Box::pin(async { self.server.get(api_url(&self.server, "models")).await.map(drop) })
    }

    fn execute<'a>(
        &'a self,
        request: &'a TurnRequest,
        deltas: Deltas<'a>,
    ) -> BoxFuture<'a, TurnResult> {
        Box::pin(self.complete(request, deltas))
    }
}
