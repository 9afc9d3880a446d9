//! Brings people's answers, once they are on disk, to the calls that wait for them.

use std::sync::Arc;

use super::Supervisor;
use crate::domain::agent::{CallRef, Msg};
use crate::domain::conversation::ToolResult;
use crate::domain::ids::AgentId;
use crate::domain::permissions::{CallKey, Decision};

impl Supervisor {
    pub(super) fn await_approval(&mut self, agent: &AgentId, call: CallRef) {
        let key = CallKey::new(agent, call.turn, &call.id);
        let decision = self.run.journal.approvals(|all| all.answer(&key, &call.name).cloned());
        match (decision, self.tree.get_mut(agent)) {
            (Some(decision), _) => self.tell(agent, answer(&call, decision)),
            (None, Some(member)) => member.asking.push(call),
            (None, None) => {}
        }
    }

    pub(super) fn pass_on_decisions(&mut self) {
        // A decision makes the pipeline forget which items were held, so it must be told again.
        (self.decisions, self.reported_held) = (self.decisions + 1, 0);
        let askers = self.tree.iter().filter(|(_, member)| !member.asking.is_empty());
        for agent in askers.map(|(agent, _)| agent.clone()).collect::<Vec<_>>() {
            let calls = self.tree.get_mut(&agent).map(|member| std::mem::take(&mut member.asking));
            calls.into_iter().flatten().for_each(|call| self.await_approval(&agent, call));
        }
    }
}

fn answer(call: &CallRef, Decision { allow, note, .. }: Decision) -> Msg {
    if allow {
        return Msg::Approved { turn: call.turn, call_id: call.id.clone(), note };
    }
    let note = note.map(|note| format!(" They wrote: {note}")).unwrap_or_default();
    let refusal = format!("The user denied this call, so it was not made.{note}");
    Msg::Denied { turn: call.turn, result: Arc::new(ToolResult::of(call, Err(refusal))) }
}
