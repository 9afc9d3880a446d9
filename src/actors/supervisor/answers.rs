//! Brings people's answers, once they are on disk, to the calls that wait for them.

use std::sync::Arc;

use super::Supervisor;
use crate::domain::agent::{Asking, Msg};
use crate::domain::conversation::ToolResult;
use crate::domain::ids::AgentId;
use crate::domain::permissions::{Approvals, Decision};
use crate::domain::text::Text;

impl Supervisor {
    pub(super) fn await_approval(&mut self, agent: &AgentId, call: Asking) {
        match (
            self.run.journal.approvals(|all| answer(all, agent, &call)),
            self.tree.get_mut(agent),
        ) {
            (Some(answer), _) => self.tell(agent, answer),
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

fn answer(approvals: &Approvals, agent: &AgentId, call: &Asking) -> Option<Msg> {
    let key = call.key(agent);
    let Decision { allow, note, .. } = approvals.answer(&key, &call.tool)?.clone();
    let Asking { turn, call_id, tool } = call.clone();
    if allow {
        return Some(Msg::Approved { turn, call_id, note, shown: approvals.shown(&key) });
    }
    let note = note.map(|note| format!(" They wrote: {note}")).unwrap_or_default();
    let text = Text::new(&format!("The user denied this call, so it was not made.{note}"));
    let result = ToolResult { call_id, name: tool, text, is_error: true, interrupted: false };
    Some(Msg::Denied { turn, result: Arc::new(result) })
}
