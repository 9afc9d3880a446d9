//! What can be done to a live run, from this process or over its socket.

use std::sync::Arc;

use tokio::sync::Mutex;

use super::engine::EngineHandle;
use crate::control::{Reply, Request};
use crate::domain::flow::Msg;
use crate::domain::permissions::Decision;
use crate::journal::Journal;

#[derive(Clone)]
pub struct Steering {
    pub engine: EngineHandle<Msg>,
    pub journal: Journal,
    /// Answers take turns, so that of two for one request only one is told that it counted.
    pub turn: Arc<Mutex<()>>,
}

impl Steering {
    /// Answers those of `ids` that still wait, and returns them once that is on disk. `None` means
    /// that the run ended first.
    pub async fn decide(&self, mut ids: Vec<String>, decision: Decision) -> Option<Vec<String>> {
        let _turn = self.turn.lock().await;
        self.journal.approvals(|all| all.keep_pending(&mut ids));
        if !ids.is_empty() {
            let _ = self.engine.send(Msg::Decided { ids: ids.clone(), decision }).await;
            let (mut committed, appended) = (self.journal.committed(), self.journal.appended());
            let _ = committed.wait_for(|&seq| seq >= appended).await;
        }
        let mut left = ids.clone();
        self.journal.approvals(|all| all.keep_pending(&mut left));
        left.is_empty().then_some(ids)
    }

    pub(super) async fn act_on(&self, request: Request) -> Reply {
        match request {
            Request::Decide { ids, decision } => self.decide(ids, decision).await,
        }
    }
}
