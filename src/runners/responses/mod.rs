//! OpenAI's Responses API. Nothing is stored on the server: each request holds the whole history.

mod echo;
mod reply;
mod request;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
pub use reply::split_usage;
use request::Dialect;
use reqwest::Url;
use reqwest::header::AUTHORIZATION;

use super::http::{Refused, Server};
use super::{Deltas, TurnRequest, TurnResult, TurnRunner};
use crate::domain::fault::Fault;
use crate::domain::plan::Model;
use crate::error::Result;

struct Runner {
    model: Model,
    server: Server,
    url: Url,
    refused: Refusals,
}

#[derive(Default)]
struct Refusals {
    json_schema: Refused,
    json_object: Refused,
    encrypted_reasoning: Refused,
}

pub fn build(model: &Model, idle: Duration) -> Result<Arc<dyn TurnRunner>> {
    let server = Server::new(model, idle, |key| (AUTHORIZATION, format!("Bearer {key}")))?;
    let url = server.url("responses");
    Ok(Arc::new(Runner { model: model.clone(), server, url, refused: Refusals::default() }))
}

impl Runner {
    fn dialect(&self) -> Dialect {
        Dialect {
            json_schema: !self.refused.json_schema.is_set(),
            json_object: !self.refused.json_object.is_set(),
            encrypted_reasoning: !self.refused.encrypted_reasoning.is_set(),
        }
    }

    /// Whether `fault` refuses something of the request that can be put another way.
    fn adapt(&self, fault: &Fault, used: Dialect, request: &TurnRequest) -> bool {
        let refused = &self.refused;
        let format = if used.json_schema { &refused.json_schema } else { &refused.json_object };
        let format_words = ["text.format", "response_format", "json_object", "schema"];
        let learned = (request::shape_to_enforce(request).is_some()
            && format.learn(fault, &format_words))
            || refused.encrypted_reasoning.learn(fault, &["encrypted", "'include'"]);
        learned && self.dialect() != used
    }

    async fn complete(&self, request: &TurnRequest, deltas: Deltas<'_>) -> TurnResult {
        loop {
            let (dialect, mut output) = (self.dialect(), reply::Output::default());
            let body = request::body(&self.model, request, dialect);
            match self.server.call(&self.url, body, &mut output, deltas).await {
                Ok(()) => return Ok(output.into_reply(request.turn, deltas)),
                Err(fault) if self.adapt(&fault, dialect, request) => {}
                Err(fault) => return Err(fault),
            }
        }
    }
}

impl TurnRunner for Runner {
    fn name(&self) -> &str {
        &self.model.name
    }

    fn ping(&self) -> BoxFuture<'_, Result<(), Fault>> {
        Box::pin(async { self.server.get(self.server.url("models")).await.map(drop) })
    }

    fn execute<'a>(
        &'a self,
        request: &'a TurnRequest,
        deltas: Deltas<'a>,
    ) -> BoxFuture<'a, TurnResult> {
        Box::pin(self.complete(request, deltas))
    }
}
