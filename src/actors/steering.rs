//! What can be done to a live run, from this process or over its socket.

use super::engine::EngineHandle;
use crate::control::Request;
use crate::domain::flow::Msg;
use crate::domain::permissions::Decision;
use crate::journal::Journal;

#[derive(Clone)]
pub struct Steering {
    pub engine: EngineHandle<Msg>,
    pub journal: Journal,
}

impl Steering {
    /// Returns once the decision is on disk, or false if the run ended without it.
    pub async fn decide(&self, ids: Vec<String>, decision: Decision) -> bool {
        let _ = self.engine.send(Msg::Decided { ids: ids.clone(), decision }).await;
        let (mut committed, appended) = (self.journal.committed(), self.journal.appended());
        let _ = committed.wait_for(|&seq| seq >= appended).await;
        !self.journal.approvals(|all| all.pending().iter().any(|open| ids.contains(&open.id)))
    }

    pub(super) async fn act_on(&self, request: Request) -> bool {
        match request {
            Request::Decide { ids, decision } => self.decide(ids, decision).await,
        }
    }
}
