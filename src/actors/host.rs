//! What an outside agent's runner can tell and ask of the agent whose turn it has.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use tokio::sync::watch;

use super::Run;
use super::engine::Inbox;
use crate::domain::agent::{Asking, Job, Msg};
use crate::domain::conversation::{ToolCall, ToolResult};
use crate::domain::ids::{AgentId, Digest, TurnId};
use crate::domain::outside::{Answered, BackendSession, Permit};
use crate::domain::permissions::Ruling;
use crate::domain::tooling::Effect;
use crate::runners::outside::Host;

pub(super) struct AgentHost {
    pub run: Arc<Run>,
    pub job: Arc<Job>,
    pub agent: AgentId,
    pub turn: TurnId,
    pub inbox: Inbox<Msg>,
    /// Answers that came before this turn.
    pub earlier: Mutex<Answered>,
    /// Those that come during it.
    pub answers: watch::Sender<Answered>,
    /// A request has been left for later.
    pub is_deferred: AtomicBool,
}

impl Host for AgentHost {
    fn session_is(&self, session: BackendSession) {
        self.inbox.post(Msg::SessionIs { turn: self.turn, session });
    }

    fn tool_started(&self, call: ToolCall) {
        self.inbox.post(Msg::OutsideCall { turn: self.turn, call });
    }

    fn tool_finished(&self, result: ToolResult) {
        self.inbox.post(Msg::OutsideResult { turn: self.turn, result: Arc::new(result) });
    }

    fn permit(&self, tool: &str, effect: Effect, what: String) -> BoxFuture<'_, Permit> {
        // The same request has the same name in every turn, so that its answer can find it.
        let call_id = Digest::of([tool, &what]).to_hex();
        let asking = Asking { turn: TurnId::default(), call_id, tool: tool.to_owned() };
        Box::pin(async move {
            match self.run.ruling(&self.job, effect, &asking.tool) {
                Ruling::Allow => Permit::Allow,
                Ruling::Refuse => Permit::Deny(Ruling::refusal(&asking.tool)),
                Ruling::Ask if let Some(permit) = self.earlier_answer(&asking.call_id) => permit,
                Ruling::Ask => self.ask(asking, what).await,
            }
        })
    }
}

impl AgentHost {
    /// An approval is good once, and a denial for the whole turn.
    fn earlier_answer(&self, call_id: &str) -> Option<Permit> {
        let mut earlier = self.earlier.lock().ok()?;
        match earlier.get(call_id)? {
            Permit::Allow => earlier.remove(call_id),
            denial => Some(denial.clone()),
        }
    }

    async fn ask(&self, asking: Asking, what: String) -> Permit {
        let (key, call_id) = (asking.key(&self.agent), asking.call_id.clone());
        let (is_known, answer) = self.run.journal.approvals(|all| {
            (all.knows(&key, &asking.tool), all.answer(&key, &asking.tool).cloned())
        });
        let is_live = self.run.options.attended || answer.is_some();
        let approval = (!is_known).then(|| Arc::new(asking.approval(&self.agent, what)));
        self.answers.send_modify(|answers| drop(answers.remove(&call_id)));
        self.inbox.post(Msg::Asked { asking, approval, is_live });
        if !is_live {
            self.is_deferred.store(true, Relaxed);
            return Permit::Later;
        }
        let mut answers = self.answers.subscribe();
        let answered = answers.wait_for(|answers| answers.contains_key(&call_id)).await;
        answered.map_or(Permit::Later, |answers| answers[&call_id].clone())
    }
}
