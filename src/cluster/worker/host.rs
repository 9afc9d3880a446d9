//! Stands in, on a worker, for the agent whose turn an outside program has.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};

use super::Bounds;
use crate::cluster::wire::News;
use crate::domain::conversation::{ToolCall, ToolResult};
use crate::domain::outside::{BackendSession, Permit};
use crate::domain::permissions::Permissions;
use crate::domain::tooling::Effect;
use crate::runners::outside::Host;

/// News for the run, and where the answer goes if it is a question.
pub(super) type Outgoing = (News, Option<oneshot::Sender<Permit>>);

pub(super) struct Relay {
    pub outbox: mpsc::UnboundedSender<Outgoing>,
    pub bounds: Arc<Bounds>,
    /// The run's own permissions.
    pub asked: Permissions,
    pub in_worktree: bool,
}

impl Host for Relay {
    fn session_is(&self, session: BackendSession) {
        let _ = self.outbox.send((News::SessionIs(session), None));
    }

    fn tool_started(&self, call: ToolCall) {
        let _ = self.outbox.send((News::ToolStarted(call), None));
    }

    fn tool_finished(&self, result: ToolResult) {
        let _ = self.outbox.send((News::ToolFinished(result), None));
    }

    fn permit(&self, tool: &str, effect: Effect, what: String) -> BoxFuture<'_, Permit> {
        if let Err(why) = self.bounds.allow(tool, effect, self.asked, self.in_worktree) {
            return Box::pin(async move { Permit::Deny(why.to_string()) });
        }
        let (answer, answered) = oneshot::channel();
        let _ = self.outbox.send((News::Asks { tool: tool.into(), effect, what }, Some(answer)));
        Box::pin(async { answered.await.unwrap_or(Permit::Later) })
    }
}
